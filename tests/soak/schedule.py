"""Draws from a seed what one part of a soak does, and in which order."""

from typing import NamedTuple

# Out of 100 kills. A slot is replaced by a fork, and a controller by three new Pythons, so it costs far more to kill.
VICTIMS = {"slot": 60, "runner": 16, "runner and slots": 9, "controller": 5, "agent": 5, "scheduler": 3, "gateway": 2}
# For each 100 kills. A restore kills the controller too.
OTHER_STEPS = {"edit": 50, "cancel": 8, "backup": 3, "restore": 1, "fill controller's disk": 1, "fill node's disk": 1}
_HASTY_SHARE = 0.15
_LATE_SHARE = 0.4


class Step(NamedTuple):
    what: str
    is_hasty: bool = False  # a kill that does not wait for its victim to get over the last fault


class Schedule(NamedTuple):
    """Only a process that has lived through many faults can show a leak, so the late steps spare some."""

    early: list[Step]
    late: list[Step]
    spared: tuple[str, ...]


def draw(random, kills, has_disks):
    """Returns a schedule with this many kills. Each kind of step is in it, if there are enough kills for that."""
    # Either the agents outlive schedulers, or the scheduler outlives agents.
    spared = ("controller", *random.choice([("agent",), ("scheduler", "gateway")]))
    numbers = {what: max(1, round(kills * share / 100)) for what, share in (VICTIMS | OTHER_STEPS).items()}
    names = [what for what in VICTIMS if what != "slot" for _ in range(numbers[what])]
    names = [*["restore"] * numbers["restore"], *names, *["slot"] * kills][:kills]
    for what in OTHER_STEPS:
        if what != "restore" and (has_disks or not what.startswith("fill")):
            names += [what] * numbers[what]
    early, late = [], []
    for what in names:
        is_late = what not in (*spared, "restore") and random.random() < _LATE_SHARE
        (late if is_late else early).append(Step(what, random.random() < _HASTY_SHARE))
    random.shuffle(early)
    random.shuffle(late)
    return Schedule([Step("backup"), *early], late, spared)
