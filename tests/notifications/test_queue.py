"""When a channel sends what, on a virtual clock."""

from orchestrator.model.records.notices import Notice, Occurrence
from orchestrator.model.spec.notifications import NotifyEvent
from orchestrator.notify.queue import GIVE_UP_AFTER, ChannelQueue


def notice(number, *to, time=0.0):
    return Notice(Occurrence(str(number), NotifyEvent.FAILED, time, "Job", "j", ""), "c", list(to))


def ids(batch):
    return [int(one.occurrence.id) for one in batch.notices]


def combining():
    queue = ChannelQueue()
    queue.combines = True
    return queue


def test_a_thousand_failures_in_ten_minutes_make_a_few_messages_and_a_later_one_comes_at_once():
    queue = combining()
    sent = []
    for tenth in range(10_000):
        now = tenth / 10
        if tenth < 6000 and tenth % 6 == 0:
            queue.add(notice(tenth // 6, "ops"), now)
        if queue.next_due() <= now:
            sent.append(ids(batch := queue.take(now)))
            queue.note_sent(batch, now)
    assert (len(sent), [number for message in sent for number in message]) == (10, list(range(1000)))
    queue.add(notice(1000, "ops"), 5000)
    assert queue.next_due() == 5000.5


def test_recipients_never_share_a_message_or_a_pause():
    queue = combining()
    for number, to in enumerate(["ada", "bob", "ada"]):
        queue.add(notice(number, to), 0)
    queue.note_sent(first := queue.take(1), 1)
    assert (ids(first), ids(queue.take(1))) == ([0, 2], [1])


def test_a_dead_channel_is_tried_ever_less_often_for_a_day_and_keeps_its_order():
    queue = ChannelQueue()
    queue.add(notice(0), 0)
    queue.add(notice(1, time=GIVE_UP_AFTER), 0)
    tries = [0]
    while not (given_up := queue.note_unreachable("down", tries[-1], tries[-1])):
        assert queue.take(queue.next_due() - 0.1) is None
        tries.append(queue.next_due())
        assert ids(queue.take(tries[-1])) == [0]
    assert tries[:5] == [0, 1, 3, 7, 15] and tries[-1] - tries[-2] == 600
    assert tries[-2] < GIVE_UP_AFTER <= tries[-1]
    assert (given_up, len(queue), queue.error) == ([notice(0)], 1, "down")
    queue.retry_now()
    queue.note_sent(queue.take(tries[-1]), tries[-1])
    assert (len(queue), queue.error, queue.failing_since) == (0, "", None)


def test_a_rejected_message_holds_up_no_other():
    queue = ChannelQueue()
    queue.add(notice(0), 0)
    queue.add(notice(1), 0)
    queue.note_rejected(queue.take(0), "bad", [], 0, 0)
    queue.note_sent(second := queue.take(0), 0)
    assert (ids(second), queue.take(0), ids(queue.take(1)), queue.error) == ([1], None, [0], "bad")


def test_only_the_recipients_that_were_refused_are_tried_again():
    queue = combining()
    queue.add(notice(0, "ada", "bob"), 0)
    queue.note_rejected(queue.take(1), "no bob", ["ada"], 1, 1)
    assert queue.take(2).to == ("bob",)


def test_whoever_was_reached_is_not_told_again_by_the_next_controller():
    queue = combining()
    queue.add(notice(0, "ada", "bob"), 0)
    queue.note_rejected(batch := queue.take(1), "no bob", ["ada"], 1, 1)
    (saved,) = batch.notices
    after_restart = combining()
    after_restart.add(saved, 0)
    assert (saved.key, after_restart.take(1).to) == (notice(0, "ada", "bob").key, ("bob",))


def test_a_mail_that_was_rejected_is_not_combined_with_later_notices():
    queue = combining()
    queue.add(notice(0, "ops"), 0)
    queue.note_rejected(queue.take(1), "looks like spam", [], 1, 1)
    queue.add(notice(1, "ops"), 1)
    queue.note_rejected(retry := queue.take(2), "looks like spam", [], 2, 2)
    assert (ids(retry), ids(queue.take(2))) == ([0], [1])


def test_an_old_notice_outlasts_a_failure_just_after_a_start_but_not_for_ever():
    queue = ChannelQueue()
    queue.add(notice(0), 0)
    queue.add(recent := notice(1, time=5 * GIVE_UP_AFTER), 0)
    assert queue.note_unreachable("no network yet", 0, 8 * GIVE_UP_AFTER) == [notice(0)]
    assert queue.note_unreachable("down", 600, 8 * GIVE_UP_AFTER + 600) == [recent]
