"""The names of this machine's code pages."""

import codecs
import ctypes


def python_name(encoding: str) -> str:
    """Returns the codec for an encoding. `oem` is the code page of consoles, and `ansi` that of other programs."""
    if encoding in ("oem", "ansi"):
        kernel = ctypes.windll.kernel32
        return f"cp{kernel.GetOEMCP() if encoding == 'oem' else kernel.GetACP()}"
    name = codecs.lookup(encoding).name
    # Their plain forms need a byte order mark, which the end of a log does not have.
    return f"{name}-le" if name in ("utf-16", "utf-32") else name
