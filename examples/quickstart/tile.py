"""Writes one square tile of the Mandelbrot set to standard output, as raw RGB.

Usage: tile.py INDEX COLUMNS ROWS SIZE
"""

import math
import sys

MAX_STEPS = 250
CENTRE, WIDTH = complex(-0.6, 0), 3.6


def colour(point: complex) -> bytes:
    z = 0j
    for step in range(MAX_STEPS):
        z = z * z + point
        if abs(z) > 16:
            glow = math.sqrt(max(step + 1 - math.log2(math.log(abs(z))), 0) / 60)
            return bytes(round(255 * min(glow, 1) ** power) for power in (2.6, 1.6, 0.8))
    return bytes(3)


def main(index: int, columns: int, rows: int, size: int) -> None:
    row, column = divmod(index, columns)
    scale = WIDTH / (columns * size)
    left, top = (column - columns / 2) * size, (row - rows / 2) * size
    for y in range(size):
        sys.stdout.buffer.write(b"".join(colour(CENTRE + complex(left + x, top + y) * scale) for x in range(size)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
