"""Carries out `node online` and `node offline`."""

from orchestrator.core.nodes import availability, inventory
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.errors import NotFound, UserError, suggest
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.model.records.jobs import Override
from orchestrator.model.records.nodes import TimedOffline
from orchestrator.model.spec.node_specs import by_hand_refusal
from orchestrator.model.spec.windows import parse_time_offline


def set_state(world: World, command: SetNodeState, user: str) -> list[str]:
    """Sets the state of all the named nodes, or of none. Returns a message about each."""
    inventory.rebuild_inventory(world)
    timed = _timed_offline(world, command, user)
    nodes = _named_nodes(world, command.names)
    if timed is None:
        for node in nodes:
            _refuse_under_policy(node, command)
    declared_states = inventory.declared_states(world)
    messages = []
    for node in nodes:
        declared = declared_states.get(node.key)
        world.node_table.set_timed_offline(node, timed)
        if timed:
            effect = _keep_offline(world, node, timed, declared)
        elif node.record.availability:
            effect = "follows its availability policy again"
        else:
            effect = _override(world, node, Override(command.state, declared, user))
        message = f"{node.name} {effect}"
        world.note_about("Node", node.name, EventReason.SET_BY_HAND, message)
        messages.append(message)
    return messages


def _timed_offline(world: World, command: SetNodeState, user: str) -> TimedOffline | None:
    if command.duration is None:
        return None
    if command.state == "Online":
        raise UserError("a node can only be taken offline for a set time", 'leave out "for"')
    return TimedOffline(world.now.wall + parse_time_offline(command.duration), user, command.state == "Forced")


def _named_nodes(world: World, names: list[str]) -> list[Node]:
    known = {node.key: node for node in world.nodes.values()}
    for name in names:
        if name.lower() not in known:
            raise NotFound(f'there is no node "{name}"', suggest(name, world.nodes))
    return [known[name.lower()] for name in names]


def _refuse_under_policy(node: Node, command: SetNodeState) -> None:
    """Refuses a command that would overrule an availability policy for good."""
    record = node.record
    if record.availability is None or (command.state == "Online" and record.timed_offline):
        return
    message, remedy = by_hand_refusal(record.name, record.template or "")
    if command.state != "Online":
        message += ", except for a set time"
        remedy = f"run: orchestrator node offline {record.name} --for 2h; or {remedy}"
    raise UserError(message, remedy)


def _keep_offline(world: World, node: Node, timed: TimedOffline, declared: str | None) -> str:
    """Lets a set time replace an earlier `node offline`. Returns what that means for the node."""
    if node.record.by_hand and node.record.by_hand.value != "Online":
        world.node_table.set_by_hand(node, None)
    until = availability.time_text(world, node, timed.until)
    if node.is_in_use and not timed.is_forced:
        effect = f"goes offline once its tasks end, and takes no work until {until}"
    else:
        effect = f"is offline until {until}"
    if declared == "Offline" and not node.record.by_hand and not node.record.availability:
        effect += "; after that, its desiredState keeps it offline"
    return effect


def _override(world: World, node: Node, override: Override) -> str:
    """Sets a node's state until further notice. Returns what that means for the node."""
    is_as_declared = override.value == (override.masked or "Online")
    world.node_table.set_by_hand(node, None if is_as_declared else override)
    if override.value == "Online":
        return "is online"
    return "goes offline once its tasks end" if override.value == "Offline" and node.is_in_use else "is offline"
