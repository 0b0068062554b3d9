"""Joins square tiles of raw RGB, given row by row, into a PNG.

Usage: stitch.py COLUMNS SIZE OUTPUT TILE...
"""

import struct
import sys
import zlib
from pathlib import Path


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def main(columns: int, size: int, output: str, tile_paths: list[str]) -> None:
    tiles = [Path(path).read_bytes() for path in tile_paths]
    stride = 3 * size
    lines = [
        b"\0" + b"".join(tile[y * stride : (y + 1) * stride] for tile in tiles[first : first + columns])
        for first in range(0, len(tiles), columns)
        for y in range(size)
    ]
    header = struct.pack(">IIBBBBB", columns * size, len(lines), 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"".join(lines))) + chunk(b"IEND", b"")
    Path(output).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    print(f"{output}: {columns * size} x {len(lines)} pixels from {len(tiles)} tiles")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
