"""Exit codes, and those among them that stand for a signal."""

ExitCodes = frozenset[tuple[int, int]]  # inclusive ranges

_SIGNAL_BASE = 128


def code_of_signal(number: int) -> int:
    """Returns the exit code that a shell gives a command which this signal has killed."""
    return _SIGNAL_BASE + number


def is_among(code: int, codes: ExitCodes) -> bool:
    return any(low <= code <= high for low, high in codes)
