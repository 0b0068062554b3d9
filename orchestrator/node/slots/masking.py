"""Replaces secrets in a stream of output, wherever the stream is cut into pieces."""

from collections.abc import Iterable, Iterator

MASK = b"***"
_SHORTEST_LINE = 4  # a shorter line of a secret, such as a brace, gives nothing away and is common in other output


class Masker:
    """Masks one stream. Secrets that overlap in it become one mask, so that no part of either shows."""

    def __init__(self, secrets: Iterable[bytes], encoding: str = "") -> None:
        self._mask = MASK.decode().encode(encoding) if encoding else MASK
        self._patterns = {pattern for secret in secrets for pattern in _patterns_of(secret)}
        self._held = b""  # the end of the stream so far, if it may be the start of a secret
        self._masked = 0  # how many of the held bytes a mask already stands for

    def feed(self, data: bytes) -> bytes:
        """Takes the next piece of the stream, and returns as much as can be shown now."""
        text = self._held + data
        return self._release(text, min(_start_of_unfinished(pattern, text) for pattern in self._patterns))

    def finish(self, data: bytes = b"") -> bytes:
        """Takes the last piece of the stream, and returns all that has not been shown."""
        text = self._held + data
        return self._release(text, len(text))

    def _release(self, text: bytes, cut: int) -> bytes:
        """Returns the text before `cut` with its masks, and holds the rest back."""
        pieces = []
        position = self._masked
        for start, end in sorted(span for pattern in self._patterns for span in _spans(pattern, text, cut)):
            if start >= position:
                pieces += [text[position:start], self._mask]
            position = max(position, end)
        pieces.append(text[position:cut])
        self._held = text[cut:]
        self._masked = max(position - cut, 0)
        return b"".join(pieces)


def _patterns_of(secret: bytes) -> list[bytes]:
    """Returns what is masked of a secret: the whole, and each line, since programs often print lines one by one."""
    lines = (line.strip() for line in secret.splitlines())
    return [secret.strip(), *(line for line in lines if len(line) >= _SHORTEST_LINE)]


def _spans(pattern: bytes, text: bytes, before: int) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each occurrence that starts before a position, even those that overlap."""
    start = text.find(pattern)
    while 0 <= start < before:
        yield start, start + len(pattern)
        start = text.find(pattern, start + 1)


def _start_of_unfinished(pattern: bytes, text: bytes) -> int:
    """Returns the first position from which the text could go on to be the pattern, or else the text's length."""
    start = text.find(pattern[0], max(len(text) - len(pattern) + 1, 0))
    while start >= 0 and not pattern.startswith(text[start:]):
        start = text.find(pattern[0], start + 1)
    return len(text) if start < 0 else start
