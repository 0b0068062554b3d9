"""Lets held removals go ahead for someone who has read what they do, and only if they do no more than that."""

from orchestrator.core.reconciler.pruning import remove
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.folder import Step, object_key
from orchestrator.model.records.removals import Removal, awaiting_confirmation, effect_of, removal_of


def confirm_removals(world: World, agreed: list[Removal]) -> list[Step]:
    """Applies all the held removals. Raises UserError, having changed nothing, if one goes beyond what was agreed."""
    if world.folder.admission_blocked:  # passes then leave jobs alone, so the file of a held one may be back
        raise UserError(f"nothing was removed, as {world.folder.admission_blocked}", "correct that first")
    by_key = {object_key(removal.kind, removal.name): removal for removal in agreed}
    held = []
    for declaration in awaiting_confirmation(world.folder.declarations.values()):
        key = object_key(declaration.kind, declaration.name)
        removal = removal_of(declaration, world.newest_record)
        if key not in by_key or not removal.is_within(by_key[key]):
            news = f"{removal.kind} {removal.name}: {effect_of(declaration, removal)}"
            message = f"nothing was removed, as more would happen than was listed ({news})"
            raise UserError(message, "read the list as it is now, and confirm again")
        if declaration.removal_held:
            held.append(key)
    world.outbox.request_scan()  # only a pass brings the records of files up to date
    return [step for key in held if (step := remove(world, key))]
