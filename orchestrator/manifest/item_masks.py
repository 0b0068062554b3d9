"""Notes which values of a job's items are written as numbers, booleans or nulls. `item_types` describes the masks."""

from orchestrator.manifest.yaml_tree import Mapping, Node, Scalar, Sequence, locate
from orchestrator.model.spec.item_types import ITEM_TYPES, TEXT, TYPED, json_literal
from orchestrator.model.spec.specs import Document


def add_item_masks(job: Document, root: Node) -> None:
    for position, task in enumerate(job["spec"]["tasks"]):
        if "sweep" in task:
            add_masks_to_task(task, locate(root, ("spec", "tasks", position)).value)


def add_masks_to_task(task: Document, node: Node) -> None:
    """Gives a task the masks of its items, unless they are all text. The task need not have been checked."""
    sweep = node.get("sweep") if isinstance(node, Mapping) else None
    if not isinstance(sweep, Mapping):
        return
    masks = _masks_of(sweep.get("values"))
    matrix = sweep.get("matrix")
    if TYPED in "".join(masks):
        task[ITEM_TYPES] = {"values": masks}
    elif isinstance(matrix, Mapping):
        by_axis = {axis: _masks_of(matrix.get(axis)) for axis in matrix.entries}
        if any(TYPED in "".join(masks) for masks in by_axis.values()):
            task[ITEM_TYPES] = {"matrix": by_axis}


def _masks_of(items: Node | None) -> list[str]:
    return [_mask_of(item) for item in items.entries] if isinstance(items, Sequence) else []


def _mask_of(node: Node) -> str:
    if isinstance(node, Scalar):
        return TYPED if node.plain and json_literal(node.text) is not None else TEXT
    if isinstance(node, Mapping):
        return "".join([_mask_of(value) for _, (_, value) in sorted(node.entries.items())])
    return "".join([_mask_of(entry) for entry in node.entries])
