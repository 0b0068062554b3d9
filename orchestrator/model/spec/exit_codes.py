"""Exit codes, and those among them that stand for a signal."""

ExitCodes = frozenset[tuple[int, int]]  # inclusive ranges

_SIGNAL_BASE = 128


def code_of_signal(number: int) -> int:
    """Returns the exit code that a shell gives a command which this signal has killed."""
    return _SIGNAL_BASE + number


def is_among(code: int, codes: ExitCodes) -> bool:
    return (code, code) in codes or any(low <= code <= high for low, high in codes)


def as_signed(windows_code: int) -> int:
    """Returns an exit code of Windows as `cmd` shows it, where 4294967295 is -1."""
    return windows_code - 2**32 if windows_code >= 2**31 else windows_code


def is_among_on_windows(code: int, codes: ExitCodes) -> bool:
    """Says whether a signed exit code is among some codes, which may be written with or without a sign."""
    return is_among(code, codes) or is_among(code % 2**32, codes)
