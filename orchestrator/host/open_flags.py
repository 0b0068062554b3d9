"""Flags of open(2) that not every build of Python names."""

import os

# A Python that was built against an old glibc lacks it, as conda-forge's 3.11.9 and 3.12.3 do.
O_PATH: int = getattr(os, "O_PATH", 0o10000000)
# Windows has neither, and needs neither.
O_NOCTTY: int = getattr(os, "O_NOCTTY", 0)
O_NONBLOCK: int = getattr(os, "O_NONBLOCK", 0)
