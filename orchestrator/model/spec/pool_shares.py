"""How the pools' weights divide the cluster. The scheduler and the views both work it out from here."""

from collections.abc import Mapping


def guaranteed_cores(weights: Mapping[str, int], online_cores: int) -> dict[str, int]:
    """Returns each pool's share of the Online cores, rounded down. If all weights are 0, no pool has a share."""
    total = sum(weights.values())
    return {name: online_cores * weight // total for name, weight in weights.items()} if total else {}
