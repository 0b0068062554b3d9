"""The rule by which both pools use slots again and dismiss them."""

from orchestrator.node.slots.idle import IdleSlots


def test_the_newest_suitable_slot_is_used_again_so_that_the_older_ones_expire():
    idle = IdleSlots()
    for now, slot in enumerate(["old", "new", "unsuitable"]):
        idle.add(slot, now)
    assert idle.take(lambda slot: slot != "unsuitable") == "new"
    idle.add("new", 5)
    assert [idle.expired(now) for now in (9, 10, 14)] == [[], ["old"], ["old", "unsuitable"]]
    idle.discard("old")
    assert idle.next_expiry == 12
    assert idle.take(lambda slot: slot == "old") is None
