"""Keeps stored times true across a reboot, which restarts the monotonic clock, and across jumps of the wall clock."""

from orchestrator.core.state.world import World

_LEAST_JUMP = 1.0


def follow_reboot(world: World, boot: str) -> None:
    """Moves the start of each job's allocation onto this boot's monotonic clock, by way of the wall clock."""
    header = world.header
    if header.boot == boot:
        return
    for job in world.jobs.values():
        in_doubt = job.run_time.follow_reboot(world.now, header.clock_offset)
        world.use_table.refund(job, in_doubt, world.now)
    for quarantined in world.quarantined.values():
        quarantined.run_time.follow_reboot(world.now, header.clock_offset)
    world.header_state.set_clock(boot, _clock_offset(world))


def follow_wall_clock(world: World) -> None:
    """Notes a jump of the wall clock, and has schedules and timed holds reviewed after one."""
    known = world.header.clock_offset
    if known is None or abs(_clock_offset(world) - known) >= _LEAST_JUMP:
        world.schedules.note_clock_jump(is_ahead=known is not None and _clock_offset(world) > known)
        if known is not None:
            world.use_table.follow_clock_jump(_clock_offset(world) - known)
            _review_timed_holds(world)
        world.header_state.set_clock(world.header.boot, _clock_offset(world))


def _review_timed_holds(world: World) -> None:
    """Has each job with a `holdUntil` or a filter's hold reviewed."""
    # A hold that had ended has no timer any more, and is in force again if the clock goes back.
    for job in world.jobs.values():
        if job.spec.hold_until or job.record.held_by_filter:
            job.request_review()


def _clock_offset(world: World) -> float:
    return world.now.wall - world.now.monotonic
