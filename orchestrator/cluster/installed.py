"""Says whether the libraries for a cluster are installed, without importing them."""

import importlib.util

from orchestrator.model.errors import UserError


def require_dask() -> None:
    if not all(map(importlib.util.find_spec, ("distributed", "cryptography"))):
        raise UserError(
            "this needs Dask, which is not installed", "in a clone of orchestrator: pip install '.[cluster]'"
        )
