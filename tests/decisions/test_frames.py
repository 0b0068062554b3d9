"""Frame lists, chunks and previews as they run and are edited."""

import random

import pytest

from orchestrator.model.spec.frame_lists import parse_frames
from orchestrator.model.spec.specs import job_spec, needs_current_runner
from orchestrator.model.targets import parse_target
from orchestrator.views.details import job_details
from tests.formats.test_frame_lists import a_frame_list
from tests.support.manifests import document_of, job, task

EACH = {"task": "t", "each": True}


def frames(frame_list, name="t", chunk=None, order=None, command="render {{ item }}", **fields):
    sweep = {"frames": frame_list, "chunk": chunk, "order": order}
    return task(name, command, sweep={field: value for field, value in sweep.items() if value}, **fields)


def shot(frame_list, chunk=8, **fields):
    return job("j", frames(frame_list, chunk=chunk, **fields))


def run_all(rig):
    """Ends all that runs, and returns the items that were given."""
    given = []
    rig.let_stops_happen()
    while rig.processes:
        given.append(rig.processes[0].grant.item)
        rig.end(rig.processes[0].label)
    return given


def outdated(rig):
    return [label for label, view in rig.subtasks().items() if view["outdated"]]


def test_an_edited_list_runs_only_its_new_frames(rig):
    rig.put(shot("1-3", chunk=None))
    assert run_all(rig) == [1, 2, 3]
    rig.put(shot("7,-2--1,2-3,3", chunk=None))
    rig.restart()
    assert run_all(rig) == [-2, -1, 7]
    rig.put(shot("1-4", chunk=None))
    assert (run_all(rig), outdated(rig)) == ([4], [])


@pytest.mark.parametrize(
    ("edits", "runs", "is_outdated"),
    [
        (["1-80"], ["57-64", "65-72", "73-80"], []),
        (["-2-60"], ["-2-0"], []),
        (["-9-61"], ["57-61", "-9--2", "-1-0"], []),
        (["1-58"], [], ["t/57"]),
        (["1-10,12-60"], [], ["t/9"]),
        (["1-40", "1-60"], [], []),
        (["1-40", "1-62"], ["57-62"], []),
    ],
)
def test_only_chunks_with_a_new_frame_run(rig, edits, runs, is_outdated):
    rig.put(shot("1-60"))
    assert run_all(rig) == [f"{first}-{min(first + 7, 60)}" for first in range(1, 60, 8)]
    for frame_list in edits:
        rig.put(shot(frame_list))
        rig.restart()
    assert (run_all(rig), outdated(rig)) == (runs, is_outdated)


def test_changing_adding_and_removing_chunk(rig):
    rig.put(shot("1-9", chunk=None))
    run_all(rig)
    rig.put(shot("1-9", chunk=4))
    assert run_all(rig) == ["1-4", "5-8"]
    rig.put(shot("1-9", chunk=2))
    assert (run_all(rig), outdated(rig)) == (["3-4", "7-8"], ["t/1", "t/5"])
    rig.put(shot("1-9", chunk=None))
    assert (run_all(rig), outdated(rig)) == ([], ["t/1", "t/3", "t/5", "t/7"])


def test_a_running_chunk_that_gains_a_frame_starts_again_and_its_history_is_kept(rig):
    command = "render {{ chunk.first }} {{ chunk.last }}"
    rig.put(shot("1-10", command=command))
    rig.put(shot("1-12", command=command))
    assert run_all(rig) == ["1-8", "9-12"]
    attempts = job_details(rig.store, parse_target("j/t/11")).attempts
    assert [(one.command, one.reason) for one in attempts] == [
        ("render 9 10", "Superseded"),
        ("render 9 12", "Succeeded"),
    ]


@pytest.mark.parametrize(("command", "target"), [("Cancel", "j"), ("Cancel", "j/t/1"), ("Finish", "j/t/1")])
def test_a_chunk_that_gains_a_frame_while_it_is_being_stopped_does_not_keep_a_late_success(rig, command, target):
    rig.put(shot("1-4"))
    rig.do(command, target)
    rig.put(shot("1-6"))
    rig.end("j/t/1")
    if target == "j":
        assert (rig.running, rig.outcomes()["t/1"][0]) == ([], "Canceled")
        rig.do("Requeue", "j")
    assert run_all(rig) == ["1-6"]


def test_a_changed_variable_outdates_only_the_chunks_that_it_reaches(rig):
    command = "render {{ chunk.first }} {{ [chunk.last, vars.cut] | min }}"
    rig.put(job("j", frames("1-24", chunk=8, command=command), vars={"cut": 20}))
    run_all(rig)
    rig.put(job("j", frames("1-24", chunk=8, command=command), vars={"cut": 22}))
    assert outdated(rig) == ["t/17"]


def test_a_follower_that_is_added_later_gets_its_parents_chunks(rig):
    rig.put(shot("3-10"))
    rig.put(shot("1-10"))
    run_all(rig)
    rig.put(job("j", frames("1-10", "u", 8, dependsOn=EACH), frames("1-10", chunk=8)))
    rig.restart()
    assert run_all(rig) == ["1-2", "3-10"]
    rig.put(job("j", frames("0-10", "u", 8, dependsOn=EACH), frames("0-10", chunk=8)))
    assert rig.drain() == ["j/t/0", "j/u/0"]


def test_a_follower_waits_for_its_parents_chunk_when_both_gain_a_frame(rig):
    def pipeline(frame_list):
        return job("j", frames(frame_list, "u", 8, dependsOn=EACH), frames(frame_list, chunk=8))

    rig.put(pipeline("1-10"))
    run_all(rig)
    rig.put(pipeline("1-12"))
    assert [process.label for process in rig.processes] == ["j/t/9"]
    assert (run_all(rig), outdated(rig)) == (["9-12", "9-12"], [])


def test_a_merge_is_outdated_when_a_chunk_loses_a_frame(rig):
    def with_merge(frame_list):
        merge = task("merge", "cat {{ tasks.t.outputs }}", dependsOn="t")
        return job("j", frames(frame_list, chunk=8, outputs="f.*"), merge)

    rig.put(with_merge("1-10"))
    run_all(rig)
    rig.put(with_merge("1-9"))
    assert outdated(rig) == ["t/9", "merge"]


@pytest.mark.parametrize("seed", range(8))
def test_after_any_edits_each_frame_has_been_rendered_and_no_unchanged_chunk_runs_again(rig, seed):
    chance = random.Random(seed)
    size = 4
    chunks = []
    rendered = set()
    for _ in range(7):
        frame_list = a_frame_list(chance, longest=25) if chance.random() < 0.3 else f"{chance.randint(-6, 6)}-30,40"
        size = chance.choice([None, 3, 4]) if chance.random() < 0.3 else size
        rig.put(shot(frame_list, chunk=size))
        if chance.random() < 0.3:
            rig.restart()
        ran = [set(parse_frames(str(item))) for item in run_all(rig)]
        assert not any(frames in chunks for frames in ran)
        rendered.update(*ran)
        numbering = rig.store.tasks(1)[0].numbering
        items = [numbering.item(numbering.number(view["index"])) for view in rig.subtasks().values()]
        chunks = [set(parse_frames(str(item))) for item in items]
        assert sorted(frame for chunk in chunks for frame in chunk) == list(parse_frames(frame_list))
        assert rendered >= set(parse_frames(frame_list))
        assert max(map(len, chunks)) <= (size or 1)


def test_only_chunks_need_a_current_runner():
    assert needs_current_runner(job_spec(document_of(shot("1-9"))))
    assert not needs_current_runner(job_spec(document_of(shot("-2-9,12", chunk=None, order="Preview"))))


def test_a_preview_starts_the_ends_and_the_middle_each_time_that_it_runs(rig):
    rig.put(shot("1-9", chunk=None, order="Preview"))
    assert run_all(rig) == [1, 9, 5, 3, 7, 2, 4, 6, 8]
    rig.put(shot("-1-9", chunk=None, order="Preview"))
    run_all(rig)
    rig.do("Rerun", "j/t")
    rig.restart()
    assert run_all(rig)[:3] == [-1, 9, 4]


def test_a_preview_goes_on_after_a_restart(rig):
    rig.put(shot("1-9", chunk=None, order="Preview"))
    rig.end("j/t/1")
    rig.restart()
    assert run_all(rig) == [9, 5, 3, 7, 2, 4, 6, 8]


def test_a_preview_of_chunks_and_of_values(rig):
    rig.put(shot("1-40", order="Preview"))
    assert run_all(rig) == ["1-8", "33-40", "17-24", "9-16", "25-32"]
    rig.put(job("k", task(sweep={"values": list("abc"), "order": "Preview"})))
    assert run_all(rig) == ["a", "c", "b"]


def test_changing_the_order_reorders_what_waits_and_repeats_nothing(rig):
    rig.put(shot("1-9", chunk=None))
    rig.fail("j/t/1")
    rig.end("j/t/2")
    rig.put(shot("1-9", chunk=None, order="Preview"))
    assert (run_all(rig), outdated(rig)) == ([3, 4, 9, 5, 7, 6, 8], [])
