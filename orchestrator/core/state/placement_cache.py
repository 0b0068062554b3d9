"""Answers about which nodes suit a job. `placement` fills the cache, and `nodes` empties it when the nodes change."""

from orchestrator.core.state.node import Node
from orchestrator.model.spec.resources import Resources


class PlacementCache:
    def __init__(self) -> None:
        self.node_classes: dict[str, dict[Node, int]] = {}  # the rank of each node that passes a job's filters
        self.empty_fits: dict[object, int | None] = {}  # the units that a job would get on empty nodes
        self.start_sizes: dict[object, Resources | None] = {}  # the cores and GPUs that it would hold there

    def forget_node_classes(self) -> None:
        self.node_classes.clear()

    def forget_fits(self) -> None:
        self.empty_fits.clear()
        self.start_sizes.clear()
