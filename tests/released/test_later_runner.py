"""What this controller makes of the messages of a runner from a later release."""

import pytest
from msgspec import DecodeError, to_builtins

from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import Answer, Ending, Evicted, Hello, Order, Ping, Reports, Up
from orchestrator.model.states import Reason
from tests.support.manifests import job, task

ENDED = {"type": "Ended", "id": 1, "ending": "failed", "started_at": 1.0, "ended_at": 2.0}
UP = {"type": "Up", "id": 1}
NEW_KIND = {"type": "Temperature", "degrees": 40}
IGNORABLE = NEW_KIND | {"may_be_ignored": True}


def read(*messages, kinds=Answer):
    return list(FrameReader(kinds).feed(encode_frames(messages)))


def batch(*reports):
    return {"type": "Reports", "number": 7, "reports": reports}


def hello(*reports):
    return to_builtins(Hello(1, 1, "spool", 0, [], [], Reports(0, []))) | {"backlog": batch(*reports)}


def test_new_fields_are_skipped():
    assert read(batch(UP | {"port": 80}) | {"epoch": 2}) == [Reports(7, [Up(1)])]


def test_a_new_kind_that_may_be_ignored_is_dropped_and_the_rest_is_read():
    known = UP | {"may_be_ignored": True}
    assert read(IGNORABLE, batch(UP, IGNORABLE, known), Ping()) == [Reports(7, [Up(1), Up(1)]), Ping()]
    assert read(hello(IGNORABLE, UP))[0].backlog == Reports(7, [Up(1)])
    assert read(IGNORABLE, Ping(), kinds=Order) == [Ping()]


@pytest.mark.parametrize(
    "message",
    [
        NEW_KIND,
        batch(UP, NEW_KIND),
        hello(NEW_KIND),
        batch(ENDED | {"ending": "skipped"}),
        batch(ENDED | {"reason": 5}),
        batch(None),
        [1],
    ],
)
def test_what_might_decide_an_attempt_is_never_guessed_at(message):
    with pytest.raises(DecodeError):
        read(message)


def test_a_new_reason_in_the_backlog_keeps_its_name_in_the_message():
    new = ENDED | {"reason": "OutOfInodes"}
    (greeting,) = read(hello(new, new | {"exit_code": 137}, new | {"ending": "lost"}, ENDED | {"reason": "Signal"}))
    found = [(report.reason, report.message) for report in greeting.backlog.reports]
    assert found == [
        (Reason.INTERNAL_ERROR, "OutOfInodes"),
        (Reason.EXIT_CODE, "OutOfInodes"),
        (None, "OutOfInodes"),
        (Reason.SIGNAL, ""),
    ]
    evicted = {"type": "Evicted", "stay_id": 3, "reason": "OnBattery"}
    assert read(batch(evicted)) == [Reports(7, [Evicted(3, Reason.NODE_OFFLINE)])]


def end_with_a_new_reason(rig, ending):
    (held,) = rig.processes
    held.runner.end(held, ending)
    sent = to_builtins(rig.runner.flush())
    for report in sent["reports"]:
        if report["type"] == "Ended":
            report |= {"reason": "OutOfInodes", "message": "it made 3,000 files", "exit_code": 137}
    rig.core.node_reported(rig.now, rig.runner.name, *read(sent))
    rig.exchange()


def test_a_failure_for_a_new_reason_uses_the_retries_and_then_stands(rig):
    rig.put(job("j", task(retries=1)))
    for _ in range(2):
        end_with_a_new_reason(rig, Ending.FAILED)
    assert rig.status("j")["state"] == "Failed"
    rows = rig.store.connection.execute("SELECT json_extract(record, '$.reason', '$.message') FROM attempts")
    assert rows.fetchall() == [('["ExitCode","OutOfInodes: it made 3,000 files"]',)] * 2


def test_an_eviction_for_a_new_reason_requeues_the_work(rig):
    rig.put(job())
    end_with_a_new_reason(rig, Ending.EVICTED)
    assert rig.drain() == ["j/t"]
    assert rig.status("j")["state"] == "Finished"
