"""Arranges nodes into the sections of the heat map."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from orchestrator.views.nodes import NodeStatus, NodeView

SHADES = 4
# How each grouping names a node's sections. An empty name is that of the nodes with no group or template.
GROUPINGS: dict[str, Callable[[NodeStatus], list[str]]] = {
    "state": lambda status: [status.state],
    "group": lambda status: status.groups or [""],
    "template": lambda status: [status.template or ""],
    "system": lambda status: [status.os or ""],
}
_WORST_FIRST = ["Unreachable", "Offline", "Draining", "Online"]
_NAME_WIDTHS = (6, 10, 14, 20, 28)  # in characters; the style sheet has a class for each


class Tile(NamedTuple):
    name: str
    state: str
    message: str
    held_cores: int
    cores: int
    shade: int  # from 0 for an idle node to SHADES for a full one


class Section(NamedTuple):
    name: str
    tiles: list[Tile]  # those on this page
    nodes: int  # on all pages, as are the cores
    held_cores: int
    cores: int
    name_width: int


def sections(nodes: list[NodeView], by: str, shown: slice) -> list[Section]:
    """Returns the sections that hold the `shown` part of the nodes. A node is in the section of each of its groups."""
    ordered = sorted(nodes, key=lambda node: _natural(node.name))
    on_page = {node.name for node in ordered[shown]}
    members: defaultdict[str, list[Tile]] = defaultdict(list)
    for node in ordered:
        for name in GROUPINGS[by](node.status):
            members[name].append(_tile(node))
    names = sorted(members, key=lambda name: _WORST_FIRST.index(name) if by == "state" else (not name, _natural(name)))
    found = (_section(name, members[name], on_page) for name in names)
    return [section for section in found if section.tiles]


def _tile(node: NodeView) -> Tile:
    status = node.status
    is_full = 0 < status.cores <= status.held_cores
    shade = SHADES if is_full else math.ceil((SHADES - 1) * status.held_cores / (status.cores or 1))
    return Tile(node.name, status.state, status.message, status.held_cores, status.cores, shade)


def _section(name: str, tiles: list[Tile], on_page: set[str]) -> Section:
    # One long name among a thousand takes a second line, so that it does not widen every tile.
    usual_length = sorted(len(tile.name) for tile in tiles)[len(tiles) * 9 // 10]
    return Section(
        name=name,
        tiles=[tile for tile in tiles if tile.name in on_page],
        nodes=len(tiles),
        held_cores=sum(tile.held_cores for tile in tiles),
        cores=sum(tile.cores for tile in tiles),
        name_width=next((width for width in _NAME_WIDTHS if usual_length <= width), _NAME_WIDTHS[-1]),
    )


def _natural(name: str) -> str:
    """Returns a sort key that puts node2 before node10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name.lower())
