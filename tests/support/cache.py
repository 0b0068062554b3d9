"""A cache outside the repository, for what takes minutes to build. Several checkouts can share it."""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("SYSTEM_TEST_CACHE") or Path.home() / ".cache/orchestrator-tests").resolve()


def cached(name, ingredients, fill):
    """Returns the cache's folder for these ingredients. If there is none, `fill` makes it while other runs wait."""
    digest = hashlib.sha256("\0".join(ingredients).encode()).hexdigest()[:12]
    target = CACHE / f"{name}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{target}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            draft = target.with_suffix(".draft")
            subprocess.run(["rm", "-rf", "--one-file-system", draft], check=True)
            draft.mkdir()
            fill(draft)
            draft.rename(target)
    return target
