"""Runs the simulation, puts back a database from part of the way through, and lets the nodes tell what has run.

To try more seeds: make simulate SIMULATION=restore COUNT=2000
"""

import json
from collections import Counter

import pytest

from orchestrator.core.state.timers import Now
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.records.subtasks import SubTasks
from tests.decisions.test_simulation import Simulation
from tests.support.manifests import node, text_of
from tests.support.seeds import seed_count, seeds

FIRST_ID_AFTER_RESTORE = 100_000


def is_row(item):
    return isinstance(item, dict) and "value" in item


class RestoreSimulation(Simulation):
    """Nobody asks for finished work to run again, so none may, on either side of the restore."""

    def __init__(self, rig, seed):
        self.has_been_restored = False
        self.lost_ids = {}
        self.former_ids = {}
        self.done = set()
        self.may_repeat = set()
        super().__init__(rig, 2 * seed)

    def work_of(self, held):
        """Names a sub-task by its item, and a job that was made again by the id that it had before the restore."""
        version = held.definition.version
        item = held.grant.item
        key = item["id"] if is_row(item) else json.dumps(item, sort_keys=True)
        job_id = version.job_id
        if job_id >= FIRST_ID_AFTER_RESTORE:
            job_id = self.lost_ids.pop((version.job, version.scheduled_time), job_id)
        # If the clock went back, a run that had yet to start at the backup may be given another time.
        return self.former_ids.setdefault(version.job_id, job_id), version.scheduled_time, version.task, key

    def end(self, held, ending):
        super().end(held, ending)
        # Its success is refused if its sheet is bad, or if the backup has a sweep that wants a sheet which it lacks.
        is_sheet_writer = held.definition.task == "v"
        if ending is Ending.SUCCEEDED and held.is_work and not is_sheet_writer:
            self.done.add(self.work_of(held))

    def restore(self, backup):
        rig = self.rig
        self.check_starts()
        self.may_repeat = {self.work_of(held) for held in rig.starts if self.identity(held) in self.given_up}
        self.may_repeat |= self.work_with_shared_keys()
        self.has_been_restored = True
        self.old_reports.clear()
        self.old_orders.clear()
        rig.cut.clear()
        if self.has_nodes:  # a local node is back only if it is declared, since the backup may not have it
            rig.files["bad.yaml"] = text_of(node("bad", cores=2))
        rig.now = Now(
            max(rig.now.wall, *(held.definition.version.submitted_at for held in rig.starts)) + 1, rig.now.monotonic
        )
        lost_runs = rig.store.jobs()
        known = {job_id for (job_id,) in backup.execute("SELECT id FROM jobs")}
        self.lost_ids = {(run.name, run.scheduled_time): run.id for run in lost_runs if run.id not in known}
        rig.restore(backup, is_marked=True, connects=False)
        for _ in range(self.random.randint(0, 30)):
            self.random.choice([self.deliver_orders, self.deliver_answers, self.end_attempt, self.restart])()
            rig.commit()
        self.is_calm = True
        rig.scan()
        assert not rig.world.header.recovery_hold.has_gaps
        self.may_repeat |= self.work_taken_for_rows()
        rig.command(commands.Recover(), "root")
        rig.let_stops_happen()
        if self.chance(0.5):
            rig.restart()

    def work_with_shared_keys(self):
        """After a change from a sheet to a matrix and back, the key of a removed row may go to another sub-task."""
        stored = {
            (run.id, task.record.id): task for run in self.rig.store.jobs() for task in self.rig.store.tasks(run.id)
        }
        shared = set()
        for held in self.rig.starts:
            task, item = stored.get((held.definition.job_id, held.grant.task_id)), held.grant.item
            if task and is_row(item) and SubTasks(task.ranges)[held.grant.subtask].removed:
                others = (task.numbering.item(number) for number in range(1, task.numbering.size + 1))
                if sum(isinstance(other, dict) and other.get("id") == item["id"] for other in others) > 1:
                    shared.add(self.work_of(held))
        return shared

    def work_taken_for_rows(self):
        """While a manifest is unreadable or missing, an item of its matrix passes for a row of the backup's sheet."""
        rig = self.rig
        declarations = rig.world.folder.declarations
        missing = rig.world.folder.missing_since
        unusable = {declared.name for key, declared in declarations.items() if declared.file_error or key in missing}
        with_rows = {
            (run.name, task.record.name)
            for run in rig.store.jobs()
            for task in rig.store.tasks(run.id)
            if run.name in unusable and task.numbering.size and is_row(task.numbering.item(task.numbering.size))
        }
        of_matrices = (held for held in rig.starts if not is_row(held.grant.item))
        return {self.work_of(held) for held in of_matrices if (held.definition.job, held.definition.task) in with_rows}

    def deliver_answers(self):
        runner = self.any_runner()
        if runner.answers:
            self.rig.core.node_reported(self.rig.now, runner.name, runner.answers.popleft())
        elif runner.is_connected:
            self.rig.core.node_reported(self.rig.now, runner.name, runner.flush())

    def restart(self):
        if self.chance(0.2):
            self.rig.load()
            self.scan()

    def check_starts(self):
        if not self.has_been_restored:
            super().check_starts()
            return
        for held in self.rig.starts[self.checked_starts :]:
            if held.is_work:
                assert self.work_of(held) not in self.done - self.may_repeat, f"{held.label} ran twice"
        self.checked_starts = len(self.rig.starts)
        running = Counter(self.work_of(held) for held in self.rig.processes if held.is_work and held.stop_grace is None)
        assert {work for work, times in running.items() if times > 1} <= self.may_repeat, (
            "a sub-task runs twice at once"
        )

    def check(self):
        if not self.has_been_restored:
            super().check()
            return
        self.check_starts()
        self.rig.check_invariants()
        self.check_chains()
        assert self.rig.world.header.recovery_hold is None, "the hold began again"

    def check_results(self, record):
        """Only a sub-task that was stopped part of the way through, and is not rerunnable, may fail as in doubt."""
        stopped = {held.grant.id for held in self.rig.starts if held.stop_grace is not None}
        started = {(held.definition.job, held.definition.task) for held in self.rig.starts}
        for stored in self.rig.store.tasks(record.id):
            reasons = {status.reason for _, _, status in SubTasks(stored.ranges).ranges()}
            assert "Succeeded" not in reasons or (record.name, stored.record.name) in started, "a success was made up"
            for first, last, status in SubTasks(stored.ranges).ranges():
                if status.reason == "InDoubt":
                    attempts = self.rig.store.ended_attempts(record.id, stored.record.id, first, last)
                    cut_short = {attempt.subtask for attempt in attempts if attempt.id in stopped}
                    assert len(cut_short) == last - first + 1, "work is in doubt although every node has reported"


@pytest.mark.parametrize(
    "seed",
    seeds(seed_count(40), quick=8, once_failed=[2854, 2989, 7928, 9752, 10841, 12189, 16179, 18237, 20094, 23182]),
)
def test_with_every_node_back_nothing_that_has_succeeded_runs_again(make_rig, seed):
    simulation = RestoreSimulation(make_rig(cores=3, gpus=1), seed)
    for _ in range(simulation.random.randint(1, 100)):
        simulation.step()
    backup = simulation.rig.back_up()
    steps_left = simulation.random.randint(1, 80)
    while steps_left > 0 or not simulation.rig.starts:
        simulation.step()
        steps_left -= 1
    simulation.restore(backup)
    simulation.calm_down()
