"""What changed inputs and missing outputs do to finished work, and when temporary outputs are made again."""

import pytest
from msgspec.structs import astuple, replace

from orchestrator.controller import planning
from orchestrator.controller.files.gone_temporaries import GoneTemporaries
from orchestrator.model.errors import NotPermitted
from orchestrator.model.protocol.commands import Rerun
from orchestrator.model.targets import parse_target
from tests.support.manifests import job, task

FRAMES = task("frames", sweep="1-3", inputs=["scene"], outputs=["f*"])
ENCODE = task("encode", dependsOn="frames", outputs=["film"])


def temporary(path):
    return [{"path": path, "temporary": True}]


def each(name):
    return [{"task": name, "each": True}]


# Each sample is trimmed and aligned through temporary files. Two tasks read the alignment, and one reads only a count.
CHAIN = [
    task("trim", sweep="1-2", outputs=temporary("t*")),
    task("align", sweep="1-2", dependsOn=each("trim"), inputs=["t*"], outputs=temporary("a*")),
    task("count", sweep="1-2", dependsOn=each("align"), inputs=["a*"], outputs=["c*"]),
    task("call", sweep="1-2", dependsOn=each("align"), inputs=["a*"]),
    task("plot", sweep="1-2", dependsOn=each("count"), inputs=["c*"]),
]


def finish(rig, *tasks, failing=(), **spec):
    rig.put(job("j", *tasks, **spec))
    rig.drain(failing)


def ran(rig):
    return [label.removeprefix("j/") for label in rig.drain()]


def outdated(rig):
    rows = rig.subtasks().items()
    return {label: [cause["reason"] for cause in row["outdated"]] for label, row in rows if row["outdated"]}


def preview(rig, target, **fields):
    command = Rerun(parse_target(target), dry_run=True, **fields)
    reply = planning.preview_rerun(rig.store, rig.machine, command, "ada", rig.disk.look())
    return [astuple(group) for group in reply.would_run]


def test_a_missing_output_outdates_just_its_subtask_until_it_is_put_back(rig):
    finish(rig, FRAMES, ENCODE)
    rig.disk.gone = {"f2"}
    report = rig.disk.check()
    assert (report.checked, report.differing, report.outdated) == (4, 1, 1)
    rig.restart()
    assert rig.subtasks()["frames/2"]["outdated"] == [{"reason": "OutputGone", "message": "its output f2 is gone"}]
    assert (rig.state()[0], rig.conditions(), list(outdated(rig))) == ("Finished", ["Outdated"], ["frames/2"])
    rig.disk.gone = set()
    assert (rig.disk.check().current_again, rig.conditions()) == (1, [])


def test_with_on_change_rerun_a_check_queues_that_work_and_what_is_downstream(rig):
    finish(rig, FRAMES, ENCODE, task("other", outputs=["other"]), onChange="Rerun")
    rig.disk.gone = {"f2"}
    rig.disk.check()
    assert (ran(rig), rig.conditions()) == (["frames/2", "encode"], [])


def test_run_starts_nothing_until_its_check_has_been_answered(rig):
    document = job("j", FRAMES, ENCODE, onChange="Rerun")
    rig.put(document)
    rig.drain(failing=["j/encode"])
    rig.disk.gone = {"f2"}
    rig.disk.is_slow = True
    rig.run(document)
    assert (rig.running, rig.status()["message"]) == ([], "waits while its files are checked")
    rig.disk.is_slow = False
    rig.exchange()
    assert ran(rig) == ["frames/2", "encode"]


def test_a_restart_does_not_forget_the_check_that_run_asked_for(rig):
    document = job(
        "j", task("frames", sweep="1-3", inputs=["s*"]), task("encode", dependsOn="frames"), onChange="Rerun"
    )
    rig.put(document)
    rig.drain(failing=["j/encode"])
    rig.disk.changed = {"s2"}
    rig.disk.is_slow = True
    rig.run(document)
    rig.disk.questions.clear()
    rig.disk.is_slow = False
    rig.restart()
    assert ran(rig) == ["frames/2", "encode"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_child_job_waits_while_its_parents_files_are_checked(rig, restarts):
    document = job("j", FRAMES, onChange="Rerun")
    rig.put(document)
    rig.drain()
    rig.disk.gone = {"f2"}
    rig.disk.is_slow = True
    rig.run(document)
    rig.put(job("child", dependsOn=["j"]))
    assert (rig.running, rig.status("child")["message"]) == ([], 'waits while the files of the job "j" are checked')
    rig.disk.is_slow = False
    if restarts:
        rig.disk.questions.clear()
        rig.restart()
    rig.exchange()
    assert ran(rig) == ["frames/2", "child/t"]


def test_lengthening_a_shot_also_makes_a_frame_that_is_gone(rig):
    finish(rig, FRAMES, ENCODE, onChange="Rerun")
    rig.disk.gone = {"f2"}
    rig.put(job("j", FRAMES | {"sweep": "1-4"}, ENCODE, onChange="Rerun"))
    assert sorted(ran(rig)) == ["encode", "frames/2", "frames/4"]


@pytest.mark.parametrize("remedy", ["rerun", "put it back"])
def test_work_does_not_run_without_an_output_that_it_depends_on(rig, remedy):
    finish(rig, FRAMES, ENCODE, failing=["j/encode"])
    rig.disk.gone = {"f2"}
    rig.do("Requeue", "j")
    assert (ran(rig), rig.state()[0], outdated(rig)) == ([], "Failed", {"frames/2": ["OutputGone"]})
    assert rig.subtasks()["encode"]["reason"] == "DependencyOutputGone"
    if remedy == "rerun":
        rig.do("Rerun", "j", outdated=True)
        assert ran(rig) == ["frames/2", "encode"]
    else:
        rig.disk.gone = set()
        rig.do("Requeue", "j")
        assert ran(rig) == ["encode"]
    assert (rig.state()[0], rig.conditions()) == ("Finished", [])


def test_a_gone_output_fails_only_the_item_that_depends_on_it(rig):
    finish(rig, FRAMES, task("grade", sweep="1-3", dependsOn=each("frames")), failing=["j/grade/1", "j/grade/2"])
    rig.disk.gone = {"f2", "f3"}
    rig.do("Requeue", "j")
    assert (ran(rig), list(outdated(rig))) == (["grade/1"], ["frames/2"])


def test_an_old_finding_fails_no_work_whose_file_is_back(rig):
    finish(rig, FRAMES, task("grade", sweep="1-3", dependsOn=each("frames")))
    rig.disk.gone = {"f1", "f2"}
    rig.do("Rerun", "j/grade")
    rig.drain()
    rig.disk.gone = set()
    rig.disk.is_slow = True
    rig.do("Requeue", "j/grade/1")
    rig.do("Requeue", "j/grade/2")
    rig.disk.is_slow = False
    rig.exchange()
    assert (sorted(ran(rig)), rig.state()[0]) == (["grade/1", "grade/2"], "Finished")


def test_a_new_priority_or_a_retry_asks_only_after_temporary_outputs(rig):
    moving = task("a", outputs=["x"]), task("b", dependsOn="a"), task("c", dependsOn=["a", "b", "t"], retries=1)
    rig.put(job("j", *moving, task("t", outputs=temporary("t")), onChange="Rerun"))
    rig.end("j/a")
    rig.end("j/t")
    rig.disk.gone = {"x"}
    rig.do("Modify", "j", fields={"priority": "Highest"})
    assert rig.drain(failing=["j/c"]) == ["j/b", "j/c", "j/c"]


def test_a_retry_asks_only_after_its_own_items_temporary_outputs(rig):
    reader = task("read", sweep="1-600", dependsOn=[*each("make"), "gate"], retries=1)
    rig.put(job("j", task("make", sweep="1-600", outputs=temporary("t*")), task("gate", dependsOn="make"), reader))
    while "j/read/1" not in rig.running:
        rig.end(rig.running[0])
    rig.disk.gone = {"t600"}
    rig.fail("j/read/1")
    assert (rig.disk.asked, rig.subtasks()["make/600"]["state"]) == ([("node", "make")], "Finished")


def test_a_temporary_output_is_made_again_although_another_node_cannot_be_asked(rig):
    rig.join("far")
    near = task("a", inputs=["in"], outputs=temporary("a"), requiredNodes="node")
    far = task("u", outputs=temporary("u"), requiredNodes="far")
    finish(rig, near, far, task("b", dependsOn=["a", "u"], requiredNodes="node"))
    rig.cut_off("far")
    rig.disk.gone = {"a"}
    rig.disk.changed = {"in"}
    rig.do("Rerun", "j/b")
    assert ran(rig) == ["a", "b"]


def test_a_restart_alone_checks_nothing(rig):
    rig.put(job("j", task("make", outputs=temporary("t")), task("read", sweep="1-5", dependsOn="make")))
    rig.end("j/make")
    rig.disk.gone = {"t"}
    rig.restart()
    assert (ran(rig), rig.disk.asked) == ([f"read/{index}" for index in range(1, 6)], [])


def test_each_cause_is_told_apart(rig):
    def tasks(command, cell):
        return [
            task("edited", command),
            task("row", "use {{ item.v }}", sweep={"values": [{"k": "a", "v": cell}], "key": "k"}),
            task("parent", sweep=f"1-{cell}"),
            task("child", dependsOn="parent"),
            task("reads", inputs=["in"]),
            task("makes", command, outputs=["out"]),
        ]

    finish(rig, *tasks("one", "1"))
    finish(rig, *tasks("two", "2"))
    rig.disk.changed = {"in"}
    rig.disk.gone = {"out"}
    rig.disk.check()
    assert outdated(rig) == {
        "edited": ["Edited"],
        "row/1": ["RowCorrected"],
        "child": ["UpstreamRan"],
        "reads": ["InputChanged"],
        "makes": ["Edited", "OutputGone"],
    }


@pytest.mark.parametrize("meanwhile", ["runs again", "is edited", "gets a new run"])
def test_a_verdict_that_has_been_overtaken_is_dropped(rig, meanwhile):
    finish(rig, FRAMES)
    rig.disk.gone = {"f2"}
    findings = rig.disk.look()
    if meanwhile == "is edited":
        rig.put(job("j", FRAMES | {"outputs": ["g*"]}))
    else:
        rig.do("Rerun", "j/frames/2" if meanwhile == "runs again" else "j")
    rig.drain()
    assert (rig.disk.tell(findings).differing, rig.store.record(1).counts.outdated) == (0, 0)
    assert rig.store.result_files(1, 1, 2, 2)[2].finding == ""


def test_declaring_files_outdates_nothing_and_withdrawing_them_takes_a_finding_back(rig):
    plain = task("frames", sweep="1-3")
    finish(rig, plain)
    rig.put(job("j", FRAMES))
    assert (rig.conditions(), rig.disk.check().without_fingerprints) == ([], 3)
    rig.disk.gone = {"f1"}
    assert rig.disk.check().differing == 1
    rig.put(job("j", plain))
    assert rig.conditions() == []


def test_work_that_was_told_to_finish_is_not_checked(rig):
    rig.put(job("j", FRAMES))
    rig.do("Finish", "j/frames/1")
    rig.drain()
    rig.disk.gone = {"f1"}
    assert (rig.disk.check().checked, rig.conditions()) == (2, [])


def test_files_are_looked_at_where_they_were_made_even_after_a_purge(rig):
    rig.join("far")
    finish(rig, task("here", outputs=["a"], requiredNodes="node"), task("there", outputs=["b"], requiredNodes="far"))
    rig.store.purge(rig.now.wall + 1)
    rig.disk.gone = {"a", "b"}
    rig.cut_off("far")
    report = rig.disk.check()
    assert report.problems == ["1 sub-task of there could not be checked: the node far is unreachable"]
    assert list(outdated(rig)) == ["here"]
    rig.bring_back("far")
    rig.disk.check()
    assert (list(outdated(rig)), rig.disk.asked[-1]) == (["here", "there"], ("far", "there"))


def test_only_its_owner_may_check_a_job(rig):
    finish(rig, FRAMES)
    with pytest.raises(NotPermitted):
        rig.disk.look(user="bob")
    rig.commit()


def test_a_large_sweep_is_checked_in_batches_and_stays_ranges(rig):
    rig.put(job("j", task(sweep="1-1200", outputs=["f*"]), desiredState="Held"))
    rig.core.assume_finished()
    rig.exchange()
    rig.disk.gone = {f"f{index}" for index in range(400, 1101)}
    assert (rig.disk.check().differing, len(rig.disk.asked)) == (701, 3)
    assert [(first, last) for first, last, _ in rig.store.tasks(1)[0].ranges] == [(1, 399), (400, 1100), (1101, 1200)]


def test_deleting_temporary_outputs_outdates_nothing(rig):
    finish(rig, *CHAIN, onChange="Rerun")
    rig.disk.gone = {"t1", "t2", "a1", "a2"}
    assert (rig.disk.check().differing, rig.running) == (0, [])
    rig.do("Rerun", "j/plot/1")
    assert ran(rig) == ["plot/1"]


@pytest.mark.parametrize("route", ["edit", "requeue", "rerun", "check", "restart"])
def test_temporary_outputs_are_made_again_for_whatever_has_to_run(rig, route):
    finish(rig, *CHAIN, failing=["j/count/1"] if route in ("edit", "requeue") else [], onChange="Rerun")
    rig.disk.gone = {"t1", "t2", "a1", "a2"}
    expected = ["trim/1", "align/1", "count/1", "plot/1"]
    if route == "edit":
        rig.put(job("j", *CHAIN[:2], CHAIN[2] | {"retries": 1}, *CHAIN[3:], onChange="Rerun"))
    elif route == "requeue":
        rig.do("Requeue", "j")
    elif route == "check":
        rig.disk.gone.add("c1")
        rig.disk.check()
    else:
        rig.disk.is_slow = route == "restart"
        rig.do("Rerun", "j/count/1")
        rig.disk.is_slow = False
        if route == "restart":
            rig.restart()
    assert (ran(rig), rig.state()[0], rig.conditions()) == (expected, "Finished", [])


def test_a_temporary_output_that_is_still_there_is_not_made_again(rig):
    finish(rig, *CHAIN)
    rig.disk.gone = {"t1"}
    rig.do("Rerun", "j/call/1")
    assert ran(rig) == ["call/1"]


def test_a_temporary_output_that_is_made_from_changed_inputs_outdates_its_other_readers(rig):
    maker = task("maker", inputs=["script"], outputs=temporary("t"))
    finish(rig, maker, task("one", dependsOn="maker"), task("other", dependsOn="maker"))
    rig.disk.gone = {"t"}
    rig.disk.changed = {"script"}
    rig.do("Rerun", "j/one")
    assert (ran(rig), outdated(rig)) == (["maker", "one"], {"other": ["UpstreamRan"]})


def test_a_temporary_output_is_not_written_again_while_a_reader_runs(rig):
    split = task("split", outputs=temporary("one") + temporary("other"))
    rig.put(job("j", split, task("a", dependsOn="split"), task("b", dependsOn="split")))
    rig.end("j/split")
    rig.end("j/a")
    rig.disk.gone = {"one"}
    rig.do("Rerun", "j/a")
    rig.restart()
    assert (rig.running, rig.subtasks()["split"]["reason"]) == (["j/b"], "WaitingForReaders")
    assert (ran(rig), rig.conditions()) == (["b", "split", "a"], [])


def test_a_reader_that_is_started_again_gets_back_the_temporary_output_that_it_used_up(rig):
    rig.put(job("j", task("make", outputs=temporary("t")), task("read", dependsOn="make")))
    rig.end("j/make")
    rig.disk.gone = {"t"}
    rig.do("Rerun", "j/read")
    rig.end("j/read")
    assert ran(rig) == ["make", "read"]


def test_a_remade_temporary_output_outdates_no_reader_although_it_differs(rig):
    finish(rig, *CHAIN)
    rig.disk.gone = {"a1"}
    rig.do("Rerun", "j/call/1")
    rig.drain(failing=["j/align/1"])
    rig.do("Requeue", "j")
    assert ran(rig) == ["align/1", "call/1"]
    rig.disk.gone = set()
    rig.disk.changed = {"a1", "a2"}
    rig.disk.check()
    assert list(outdated(rig)) == ["count/2", "call/2"]


def test_a_temporary_output_that_is_deleted_during_a_check_outdates_nothing(rig):
    finish(rig, *CHAIN)
    rig.disk.gone_by_then = {"count": {"a1"}}
    report = rig.disk.check()
    assert (report.checked, report.differing, report.problems) == (10, 0, [])


def test_an_input_that_cannot_be_compared_takes_no_finding_back(rig):
    finish(rig, *CHAIN)
    rig.disk.changed = {"a1"}
    rig.disk.check()
    rig.disk.gone = {"a1"}
    assert (rig.disk.check().current_again, list(outdated(rig))) == (0, ["count/1", "call/1"])


def test_a_dry_run_lists_what_the_rerun_then_does(rig):
    finish(rig, *CHAIN)
    rig.disk.gone = {"t1", "a1", "a2", "c1"}
    assert preview(rig, "j/call/2") == [("align", "2", 1, "TemporaryNeeded"), ("call", "2", 1, "Requested")]
    assert preview(rig, "j", outdated=True) == [
        ("trim", "1", 1, "TemporaryNeeded"),
        ("align", "1", 1, "TemporaryNeeded"),
        ("count", "1", 1, "OutputGone"),
        ("plot", "1", 1, "InputChanged"),
    ]
    assert [count for _, _, count, _ in preview(rig, "j")] == [2] * 5
    assert (rig.status()["id"], rig.conditions()) == (1, [])
    rig.disk.check()
    rig.do("Rerun", "j", outdated=True)
    assert ran(rig) == ["trim/1", "align/1", "count/1", "plot/1"]


@pytest.mark.parametrize(
    ("glob", "is_touched"),
    [
        ("/w/tmp/a[[]1].sam", True),
        ("/w/tmp", True),
        ("/w/./tmp/*.sam", True),
        ("/w/**/*.sam", True),
        ("/w/scratch/inner/file", True),
        ("/w/tmp/*[[]1].sam", True),
        ("/w/tmp/*.sa[lm]", True),
        ("/w/tmp/*.bam", False),
        ("/w/tmp/b*", False),
        ("/w/other", False),
        ("", False),
    ],
)
def test_which_inputs_a_gone_temporary_output_explains(glob, is_touched):
    gone = GoneTemporaries()
    gone.add("/w/tmp/a[1].sam")
    gone.add("/w/scratch/" if "**" not in glob else "/elsewhere")
    assert gone.touches(glob) == is_touched


def test_a_job_with_files_keeps_off_a_runner_that_would_ignore_them(rig):
    rig.core.node_reported(rig.now, "node", replace(rig.runner.hello(), revision=0))
    rig.put(job("j", FRAMES), job("plain"), path="both.yaml")
    assert (rig.running, rig.state()) == (["plain/t"], ("Queued", "NeverFits"))
    explanation = rig.explain()
    assert [node["reason"] for node in explanation["nodes"]] == ["OldRunner"]
    assert explanation["help"].startswith("upgrade its nodes")
    rig.drain()
    rig.core.node_reported(rig.now, "node", rig.runner.hello())
    rig.exchange()
    assert rig.running == ["j/frames/1", "j/frames/2"]
