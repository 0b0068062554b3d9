"""Drives the shipped core and the real store through random edits, commands, results and faults.

To try more seeds: make simulate COUNT=2000
"""

import copy
import posixpath
import random
from collections import Counter
from contextlib import suppress

import pytest

from orchestrator.core.state.timers import Now
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.protocol.filter_calls import FilterResult
from orchestrator.model.protocol.messages import Ending, Grant, Reports
from orchestrator.model.records.subtasks import SubTasks
from orchestrator.model.records.transfers import Changes
from orchestrator.model.spec.dependencies import parent_name
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.model.targets import Target
from orchestrator.node.slots.supervision import ANNOUNCE_AFTER
from orchestrator.views.jobs import is_stuck
from tests.support.manifests import cluster, document_of, job, job_template, node, task, template, text_of
from tests.support.owed_releases import OwedReleases
from tests.support.rig import ROOT
from tests.support.seeds import seed_count, seeds

STEPS = 200
WITH_EXPRESSIONS = 1_000_000  # from this seed on, requests may be expressions
JOBS = ["a", "b", "c", "d"]
TASKS = ["w", "x", "y", "z"]
LOOSE_JOB = document_of(job("loose", task(sweep="1-3")))


def by_item(task):
    numbers = (number for number in range(1, task.subtasks.size + 1) if not task.subtasks[number].removed)
    return [(task.numbering.item(number), task.subtasks[number]) for number in numbers]


def agree(item, other):
    """Says whether two items are linked. A sheet's "value" is not in its key, and a task may have an older sheet."""
    if isinstance(item, dict) and isinstance(other, dict):
        return all(item[field] == other[field] for field in item.keys() & other.keys() - {"value"})
    return item == other


def may_follow(child, parent):
    """Says whether two tasks have one sweep, or the parent's is a matrix with every id that the child's can have."""
    sweeps = [entry.get("sweep") for entry in (child, parent)]
    if not all(sweeps):
        return False
    has_ids = ["'id'" in str(sweep) for sweep in sweeps]
    return sweeps[0] == sweeps[1] or (all(has_ids) and "matrix" in sweeps[1])


class Simulation:
    """With `asks_for_repeats` off, nobody ever asks for finished work to run again, so none may."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.asks_for_repeats = seed % 2 == 1
        self.has_expressions = seed >= WITH_EXPRESSIONS
        self.documents = {}
        self.old_reports, self.old_orders = [], []
        self.succeeded = Counter()
        self.succeeded_as = {}  # the command hash of each sub-task's last success
        self.wrote_broken_sheet = set()  # the ids of attempts
        self.deleted_tasks = set()
        self.commands_at_deletion = {}  # of the tasks that have not come back since
        self.reset_subtasks = set()  # their tasks came back with another command, which a later edit may have undone
        self.checked_starts = 0
        self.checked_events = 0
        self.scheduled_runs = set()
        self.releases = OwedReleases(rig)
        rig.cache_checks()
        rig.task_duration = self.random.choice([0.005, 1.0])
        self.has_policy = seed % 8 >= 4
        self.comes_to_rest = seed % 7 < 2  # the others keep more messages in flight
        self.is_calm = False
        rig.filters = {"submission": self.submission_filter, "activation": self.activation_filter}
        rig.put(cluster(pruneDelay="2s", taskRetryCount=1))
        if self.has_policy:
            rig.put(job_template("tight", pool="b", constraints={"runTime": {"max": "1h"}, "priority": {"max": 3000}}))
            self.edit_policy()
            rig.commit()
        self.has_nodes = seed % 4 >= 2
        self.unknown = set()  # allocations in which something was running at a reboot
        if self.has_nodes:
            hours = {
                "timezone": "UTC",
                "windows": [{"to": "00:00:08"}, {"from": "00:00:14", "to": "01:00"}],
                "drain": "3s",
            }
            rig.put(node("big", cores=4, sockets=2, gpus=1, groups="x"), node("desk", cores=2, groups=["x", "y"]))
            rig.put(template(nodes="desk", availability=hours))
            rig.put(node("bad", cores=2))
        self.has_pipelines = seed % 5 >= 3
        self.has_groups = seed % 5 == 4
        self.has_writer = self.has_pipelines and seed % 15 < 10  # the task "v" writes the sheet for some sweeps
        self.edit_sheet()
        self.has_network = seed % 3 == 0
        self.given_up = set()  # sub-tasks that were on a node when it was lost, or whose result a reboot lost
        if self.has_network:
            rig.join("far", cores=2)

    def step(self):
        actions = {
            self.edit: 8,
            self.disturb_file: 2,
            self.edit_sheet: 3 * self.has_pipelines,
            self.command: 8,
            self.deliver_orders: 20,
            self.deliver_reports: 20,
            self.end_attempt: 25,
            self.repeat_message: 3,
            self.disturb_node: 2,
            self.pass_time: 5,
            self.fault: 3,
            self.disturb_network: 5 * self.has_network,
            self.edit_policy: 1 * self.has_policy,
            self.rig.answer_filters: 40 * self.has_policy,
        }
        # Like the controller, it may take several inputs in one commit.
        batch = self.random.choices(list(actions), list(actions.values()), k=self.random.choice([1, 1, 2, 4]))
        self.is_lone_input = len(batch) == 1
        for action in batch:
            action()
        self.rig.commit()
        self.check()
        if self.comes_to_rest and self.chance(0.3):
            self.check_nothing_is_overdue()

    def chance(self, probability):
        return self.random.random() < probability

    # Policy

    def edit_policy(self):
        pick = self.random.choice
        scheduling = {
            "mode": pick(["Queued", "Balanced"]),
            "preemption": pick(["Graceful", "Immediate", "TaskLevel", "None"]),
            "backfill": pick(["Easy", "Predictive", "None"]),
            "pools": pick([{}, {"default": 1, "b": 2}]),
            **{setting: self.chance(0.8) for setting in ("grow", "shrink")},
            "order": pick(["Submitted", "FairShare", "Responsive"]),
            "limits": {"default": pick([{}, {}, {"runningJobs": 2}, {"cores": 8, "gpus": 4}, {"queuedJobs": 30}])},
        }
        filters = {f"{kind}Filter": {"command": kind} for kind in self.rig.filters if self.chance(0.5)}
        settings = {"pruneDelay": "2s", "taskRetryCount": 1, "licenses": {"x": 3}, "defaultHoldDuration": "1m"}
        self.rig.files["cluster.yaml"] = text_of(cluster(scheduling=scheduling, **settings, **filters))
        self.scan()

    def submission_filter(self, call):
        rewrite = FilterResult(call.id, 1, rewritten=call.job | {"spec": call.job["spec"] | {"priority": 5}})
        return 0 if self.is_calm else self.random.choice([0, 0, 0, 0, rewrite, rewrite, 2, None])

    def activation_filter(self, call):
        return 0 if self.is_calm or self.chance(0.85) else self.random.choice([1, 2, 3, 4, None])

    # Edits

    def edit_sheet(self):
        rows = [f"{key},{self.random.choice('112')}" for key in self.random.sample("pqrst", self.random.randint(2, 5))]
        is_broken = self.rig.sheets and self.chance(0.15)
        if self.has_writer and self.rig.sheets and self.chance(0.15):
            rows = []
        self.rig.sheets["s.csv"] = "\n".join(["id,value", *rows]) + '\n"' * bool(is_broken)
        self.scan()

    def random_sweep(self, name):
        if self.has_writer and self.chance(0.5):
            return {"file": "s.csv", "from": "v", "key": "id"}
        if self.has_groups and self.chance(0.5):
            return {"matrix": {"id": list("pqrst"), self.random.choice("mn"): self.random.sample("123", 2)}}
        if self.has_pipelines and self.chance(0.9):
            return {"file": "s.csv", "key": "id"}
        if name == "x":
            start = self.random.randint(0, 3)
            return f"{start}-{start + self.random.randint(0, 8)}:{self.random.randint(1, 2)}"
        if self.chance(0.5):
            return {"values": self.random.sample("pqrst", self.random.randint(1, 4))}
        return {"matrix": {axis: self.random.sample("123", self.random.randint(1, 2)) for axis in "mn"}}

    def edit_task(self, name, tasks):
        pick = self.random.choice
        entry = tasks.setdefault(
            name,
            task(
                name, **({"sweep": self.random_sweep(name)} if name in ("xyz" if self.has_pipelines else "xy") else {})
            ),
        )
        options = {
            "cores": [1, 1, 2, 3, {"min": 1, "max": 3}],
            "gpus": [0, 0, 1],
            "memory": [None, None, "1Gi"],
            "retries": [0, 1, 2],
            "retryDelay": ["0s", "3s"],
            "maxParallel": [None, 1, 2],
            "rerunnable": [True, True, False],
            "failJobAfter": [None, None, 2],
            "dependsOn": [[other for other in tasks if other < name and self.chance(0.6)]],
        }
        if self.has_expressions and self.chance(0.6):
            entry["cores"] = pick(["{{ 1 + index % 3 }}", "{{ attempt }}", "{{ index % 5 }}", 1])
            entry["gpus"] = pick([0, "{{ index % 2 }}"])
            entry["memory"] = pick([None, "{{ (index % 4) * attempt }}Gi"])
            entry["runTime"] = pick([None, "{{ attempt }}d"])
        if self.has_nodes:
            options |= {"spread": [True, False], "exclusive": [False, False, True], "requiredNodes": [None, "desk"]}
        if self.asks_for_repeats:
            options |= {"run": [1, 2], "command": ["true", "other"]}
        if "sweep" in entry and self.chance(0.4):
            entry["sweep"] = self.random_sweep(name)
        elif self.chance(0.8):
            field = pick([*options, "dependsOn"])
            entry[field] = pick(options[field])
        if self.has_pipelines and self.chance(0.7):
            alike = [other for other in tasks if other < name and may_follow(entry, tasks[other])]
            entry["dependsOn"] = [{"task": other, "each": True} for other in alike] + ["w"] * (
                "w" in tasks and name != "w" and self.chance(0.3)
            )

    def edit(self):
        name, pick = self.random.choice(JOBS), self.random.choice
        spec = copy.deepcopy(self.documents[name]["spec"]) if name in self.documents else {"tasks": []}
        tasks = {entry["name"]: entry for entry in spec["tasks"] if "type" not in entry}
        kinds = {entry["type"] for entry in spec["tasks"] if "type" in entry}
        kinds ^= {kind for kind in ("NodePrep", "NodeRelease", "Service") if self.chance(0.05 if tasks else 0.4)}
        options = {
            "priority": ["Lowest", "Normal", "Highest"],
            "desiredState": [None, None, "Running", "Held", "Canceled", "ForceCanceled", "Finished"],
            "failOnTaskFailure": [False, True],
            "failDependentTasks": [False, True],
            "runTime": [None, None, "8s"],
            "holdUntil": [None, "2027-01-01T00:00:15Z"],
            "dependsOn": [[other for other in JOBS if other < name and self.chance(0.3)]],
        }
        if self.has_nodes:
            options |= {
                "resources": [None, {"min": 3}, {"max": 3}, {"unit": "Node"}, {"unit": "Socket", "min": 2, "max": 3}],
                "excludedNodes": [None, "big", ["bad", "desk"]],
                "nodeGroups": [None, ["y", "x"]],
                "nodeGroupOp": ["Union", "Uniform"],
                **{flag: [False, True] for flag in ("exclusive", "singleNode", "runUntilCanceled")},
            }
        if self.has_policy:
            licenses = [None, {"x": 1}, {"x": 2}, {"x": "PerUnit"}]
            options |= {"template": [None, "tight"], "preemptable": [True, True, False], "licenses": licenses}
        if self.has_pipelines:
            schedules = [{"cron": "* * * * *", "overlap": overlap} for overlap in ("Skip", "Queue", "Replace")]
            options["dependsOn"].append([{"job": other, "sameRun": True} for other in JOBS if other < name][-1:])
            if self.chance(0.3):
                spec["schedule"] = pick([*schedules, None])
        if self.asks_for_repeats:
            options |= {"run": [1, 2], "onChange": ["Keep", "Rerun", "Rerun"]}
        if not tasks:
            spec |= {
                field: pick(values)
                for field, values in options.items()
                if field != "desiredState" and self.chance(0.15)
            }
        if tasks and self.chance(0.3):
            field = pick(list(options))
            spec[field] = pick(options[field])
        elif len(tasks) > 1 and self.chance(0.15):
            deleted = pick(sorted(tasks))
            self.commands_at_deletion[name, deleted] = tasks.pop(deleted)["command"]
            self.deleted_tasks.add((name, deleted))
            for entry in tasks.values():
                entry["dependsOn"] = [one for one in entry.get("dependsOn", []) if parent_name(one) in tasks]
        else:
            for task_name in self.random.sample(TASKS, 1 if tasks else 3):
                self.edit_task(task_name, tasks)
        if self.has_writer:
            tasks.setdefault("v", task("v"))
            for entry in tasks.values():
                swept = [one for one in map(parent_name, entry.get("dependsOn") or []) if "sweep" in tasks[one]]
                lists = [f"{{{{ tasks.{one}.items }}}}" for one in swept]
                entry["command"] = " ".join([entry["command"].split()[0], *lists])
        self.note_returned_tasks(name, tasks)
        del spec["tasks"]
        # The NodePrep takes the name "w" whenever that is free, so that a task changes type, even under an added one.
        names = {} if "w" in tasks else {"NodePrep": "w"}
        node_tasks = [task(names.get(kind, kind), type=kind) for kind in sorted(kinds)]
        self.documents[name] = job(name, *tasks.values(), *node_tasks, **spec)
        self.rig.files.pop(f"moved/{name}.yaml", None)
        self.rig.files[f"{name}.yaml"] = text_of(self.documents[name])
        self.scan()

    def note_returned_tasks(self, job_name, tasks):
        """A task that comes back keeps only the results of the command that it now has."""
        for name, entry in tasks.items():
            if (job_name, name) not in self.commands_at_deletion:
                continue
            at_deletion = self.commands_at_deletion.pop((job_name, name))
            for held in self.rig.starts:
                is_changed = {at_deletion, held.definition.program.command} != {entry["command"]}
                if is_changed and held.label.split("/")[:2] == [job_name, name]:
                    self.reset_subtasks.add(self.identity(held))

    def disturb_file(self):
        name = self.random.choice(JOBS)
        files = self.rig.files
        match self.random.randrange(5):
            case 0:
                files.pop(f"{name}.yaml", None)
            case 1:
                files[f"{name}.yaml"] = self.random.choice(["", "spec: [", "other: tool"])
            case 2 if name in self.documents:
                files[f"moved/{name}.yaml"] = text_of(self.documents[name])
                if self.chance(0.7):
                    files.pop(f"{name}.yaml", None)
            case 3 if name in self.documents:
                files[f"{name}.yaml"] = text_of(self.documents[name])
        self.scan(confirm=self.chance(0.1))

    def manifests_of(self, name, document):
        return self.rig.read_file(f"{name}.yaml", text_of(document)).manifests

    def scan(self, confirm=False):
        self.rig.core.folder_seen(self.rig.now, self.rig.view(), confirm)

    # Commands

    def command(self):
        pick = self.random.choice
        name = pick([*JOBS, str(self.random.randint(1, 6))])
        whole = Target(name)
        target = pick([whole, whole, Target(name, pick(TASKS)), Target(name, pick("xy"), self.random.randint(0, 4))])
        options = [
            commands.Cancel(target, pick(["plain", "force", "graceful"])),
            commands.Finish(target),
            commands.Requeue(target),
            commands.Requeue(whole),
            commands.Hold(whole, pick([None, "2027-01-01T00:00:25Z"])),
            commands.Resume(whole),
            commands.Resume(whole),
            commands.Modify(whole, {"priority": pick(["1", "3999"])}),
            commands.Modify(whole, tasks=[task(pick(["extra", "z"]), dependsOn=[pick("wx")])]),
            commands.Modify(whole, add_excluded=[self.any_runner().name] * self.has_nodes, clear_excluded=True),
            commands.Submit([SubmittedManifest(LOOSE_JOB, ROOT)]),
        ]
        if self.asks_for_repeats:
            options += [commands.Rerun(target), commands.Rerun(target, outdated=True)]
        if name in self.documents and (found := self.manifests_of(name, self.documents[name])):
            offer = SubmittedManifest(found[0].document, ROOT, f"{ROOT}/{name}.yaml")
            options.append(commands.RunJobs([offer], self.asks_for_repeats and self.chance(0.3)))
        try:
            command = pick(options)
            while self.rig.core.command(self.rig.now, command, "ada") is None:
                self.rig.commit()
                self.rig.answer_filters()
                self.is_lone_input = False
        except UserError:
            if self.is_lone_input:
                changes, _ = self.rig.commit()
                refusals = [event for event in changes.events if event.reason == "EditRefused"]
                assert changes == Changes(events=refusals), "a refused command changed something"

    # The runner, and the line to it

    def any_runner(self):
        return self.random.choice(list(self.rig.runners.values()))

    def deliver_orders(self):
        if self.chance(0.5):
            self.rig.connect()
        for runner in self.rig.runners.values():
            runner.executor.runs_series = self.rig.task_duration < ANNOUNCE_AFTER
            for _ in range(self.random.randint(0, len(runner.orders) * 3)):
                if runner.orders:
                    self.old_orders.append((runner, runner.orders.popleft()))
                    runner.obey(self.old_orders[-1][1])
            if self.chance(0.8):
                runner.start_what_fits()

    def deliver_reports(self):
        for runner in self.rig.runners.values():
            if runner.is_connected and self.chance(0.7):
                self.old_reports.append((runner.name, runner.flush()))
                self.rig.core.node_reported(self.rig.now, *self.old_reports[-1])

    def repeat_message(self):
        if grants := [(runner, order) for runner, order in self.old_orders if isinstance(order, Grant)]:
            runner, grant = self.random.choice(grants)
            runner.obey(grant)
        if self.old_reports:
            name, old = self.random.choice(self.old_reports)
            self.rig.core.node_reported(self.rig.now, name, Reports(0, old.reports))

    def end_attempt(self):
        if self.rig.processes:
            held = self.random.choice(self.rig.processes)
            weights = [30, 67, 3] if held.runner.name == "bad" and held.is_work else [82, 15, 3]
            ending = self.random.choices([Ending.SUCCEEDED, Ending.FAILED, Ending.LOST], weights)[0]
            self.end(held, Ending.STOPPED if held.stop_grace is not None and self.chance(0.8) else ending)
            held.runner.start_what_fits()

    def disturb_node(self):
        runner = self.any_runner()
        if runner.allocations and self.chance(0.4):
            allocation = self.random.choice(list(runner.allocations.values()))
            runner.evict(
                allocation.id, Reason.USER_ACTIVE if allocation.time_left is None else Reason.RUN_TIME_EXCEEDED
            )
        elif self.has_nodes and self.chance(0.3):
            if self.rig.files.pop("bad.yaml", None) is None:
                self.rig.files["bad.yaml"] = text_of(node("bad", cores=2))
            self.scan()
        else:
            with suppress(UserError):
                state = self.random.choice(["Online", "Online", "Offline", "Forced"])
                self.rig.core.command(self.rig.now, commands.SetNodeState([runner.name], state), "root")

    def disturb_network(self):
        rig = self.rig
        if "far" not in rig.cut:
            rig.cut_off("far")
        elif self.chance(0.6):
            attempts = (attempt for attempt in rig.world.attempts.values() if attempt.node == "far")
            tasks = ((attempt, rig.world.jobs[attempt.job_id].tasks[attempt.task_id]) for attempt in attempts)
            self.given_up |= {(a.job_id, a.task_id, task.numbering.index(a.subtask)) for a, task in tasks}
            rig.core.node_lost(rig.now, "far")
        else:
            rig.cut.clear()

    def end(self, held, ending):
        self.check_starts()
        self.succeeded[self.identity(held)] += ending is Ending.SUCCEEDED
        if ending is Ending.SUCCEEDED:
            self.succeeded_as[self.identity(held)] = held.definition.version.command_hash
            if held.definition.program.sheets and self.rig.sheets["s.csv"].endswith('"'):
                self.wrote_broken_sheet.add(held.grant.id)
        is_prep = held.kind is TaskKind.PREP and held.stop_grace is None and ending is not Ending.LOST
        held.runner.end(held, ending, leaves_processes=is_prep and held.grant.id % 2 == 0)

    def pass_time(self):
        seconds, now = self.random.uniform(0, 50 if self.has_pipelines else 4), self.rig.now
        self.rig.now = Now(now.wall + (seconds if self.chance(0.9) else -seconds), now.monotonic + seconds)
        self.scan()

    def fault(self):
        rig, runner = self.rig, self.any_runner()
        kind = self.random.choice(["controller", "commit", "line", "runner", "machine"])
        if kind == "commit":
            self.deliver_reports()
            rig.core.decide(rig.now)
        elif kind == "runner":
            runner.crash()
        elif kind == "machine":
            spared = set(rig.remote) if self.has_network and self.chance(0.5) else set()
            self.unknown |= {held.grant.allocation_id for held in rig.processes if held.runner.name not in spared}
            for name in rig.runners.keys() - spared:
                self.given_up |= {self.identity(held) for held in rig.runners[name].executor.unreported}
            rig.reboot(spared)
            rig.now = Now(rig.now.wall + 1, 5.0)
        runner.hang_up()
        rig.core.node_disconnected(runner.name)
        if kind in ("controller", "commit", "machine"):
            rig.load()
            self.scan()

    # Checks

    @staticmethod
    def identity(held):
        return held.definition.job_id, held.grant.task_id, held.grant.index

    def successes(self, identity):
        """Counts a sub-task's commands that succeeded, other than those whose sheet was then refused."""
        job_id, task_id, _ = identity
        if not self.has_writer or not self.succeeded[identity]:
            return self.succeeded[identity]
        attempts = self.rig.store.ended_attempts(job_id, task_id, 1, 1)
        # An attempt that was being stopped is recorded with the reason for the stop, whatever it wrote.
        unfinished = (one for one in attempts if one.state is not State.FINISHED)
        refused = [one for one in unfinished if one.reason is Reason.INVALID_SHEET or one.id in self.wrote_broken_sheet]
        return self.succeeded[identity] - len(refused)

    def is_new_work(self, held):
        """A task that was deleted, and comes back with another command, starts afresh."""
        version = held.definition.version
        earlier = self.succeeded_as.get(self.identity(held), version.command_hash)
        return (version.job, version.task) in self.deleted_tasks and earlier != version.command_hash

    def check_starts(self):
        starts = self.rig.starts
        for held in starts[self.checked_starts :]:
            if self.is_new_work(held) or self.identity(held) in self.reset_subtasks:
                self.reset_subtasks.discard(self.identity(held))
                del self.succeeded[self.identity(held)]
            may_repeat = self.asks_for_repeats or self.identity(held) in self.given_up
            assert may_repeat or not self.successes(self.identity(held)), f"{held.label} ran twice"
        self.checked_starts = len(starts)
        for kind in (TaskKind.PREP, TaskKind.RELEASE):
            allocations = Counter(held.grant.allocation_id for held in starts if held.kind is kind)
            assert all(number == 1 or allocation in self.unknown for allocation, number in allocations.items()), (
                f"a {kind} ran twice"
            )
        known = (
            held for held in starts if held.kind is not TaskKind.RELEASE or held.grant.allocation_id not in self.unknown
        )
        numbered = Counter((*self.identity(held), held.grant.attempt) for held in known)
        assert set(numbered.values()) <= {1}, "one attempt started twice"

    def check(self):
        self.check_starts()
        self.rig.check_invariants()
        self.releases.check()
        self.check_chains()
        self.check_schedules()
        assert self.rig.world.header.recovery_hold is None, "a database that is up to date was suspected"
        assert self.rig.world.licenses.in_use["x"] <= 3, "a licence is given twice"
        self.scan()
        self.rig.commit()
        steps = self.rig.core.folder_seen(self.rig.now, self.rig.view())
        assert [step for step in steps if step.action not in ("hold", "filter")] == [], "a second pass did something"
        assert self.rig.commit() == (Changes(), {}), "a second pass changed something"

    def check_nothing_is_overdue(self):
        """Once all messages have passed, a needless look at every job must not start anything."""
        rig = self.rig
        for runner in rig.runners.values():
            runner.start_what_fits()
        rig.exchange()
        self.check()
        if not rig.unanswered and not any(runner.orders for runner in rig.runners.values()):
            started = len(rig.starts)
            # A series that has yet to be announced will be in a moment, and that message wakes the scheduler.
            slots = (slot for runner in rig.runners.values() for slot in runner.executor.slots)
            is_news_due = any(slot.attempts and not slot.is_announced for slot in slots)
            rig.world.request_review_of_all()
            rig.exchange()
            assert is_news_due or rig.starts[started:] == [], "nothing woke the scheduler for work that could start"

    def check_chains(self):
        """Each waiting sub-task's mark agrees with its own predecessors, found here by their items."""
        for loaded in self.rig.world.jobs.values():
            for child in (one for one in loaded.work_tasks.values() if one.spec.follows):
                parents = [by_item(loaded.work_tasks[name]) for name in child.spec.follows]
                for item, status in by_item(child):
                    states = {theirs.state for parent in parents for other, theirs in parent if agree(item, other)}
                    has_failed = states & {State.FAILED, State.CANCELED} and loaded.spec.fail_dependent_tasks
                    if status.reason in (Reason.WAITING_FOR_RESOURCES, Reason.WAITING_FOR_DEPENDENCY):
                        assert not has_failed and status.ready == (states <= ENDED)
                    elif status.reason is Reason.DEPENDENCY_FAILED and not child.failed_parents:
                        assert states & {State.FAILED, State.CANCELED}, "a sub-task is blocked for no reason"

    def check_schedules(self):
        for event_id, event in self.rig.store.events(after=self.checked_events):
            self.checked_events = event_id
            if event.cause == "schedule" and event.reason in ("Due", "Submitted"):
                self.scheduled_runs.add(event.job_id)
        times = Counter((run.name, run.scheduled_time) for run in map(self.rig.saved.record, self.scheduled_runs))
        assert set(times.values()) <= {1}, "one time had two runs"
        tables = Counter(run.name for run in self.rig.saved.jobs() if run.timetable)
        assert set(tables.values()) <= {1}
        for loaded in self.rig.world.jobs.values():
            for name in loaded.spec.same_run_as if loaded.may_start_work else ():
                parent = self.rig.store.run_for(name, loaded.record.scheduled_time, loaded.record.run)
                assert parent.state is State.FINISHED, "a child may start before its own parent has finished"

    def calm_down(self):
        rig, self.is_calm = self.rig, True
        rig.cut.clear()
        for name, runner in rig.runners.items():
            runner.start_what_fits()  # it may have taken an order, and not yet acted on it
            with suppress(UserError):
                rig.command(commands.SetNodeState([name], "Online"))
        if self.has_pipelines:
            self.end_schedules()
        rig.put(template(nodes="desk"))
        for _ in range(3000):
            rig.exchange()
            if endless := [job for job in rig.world.jobs.values() if job.runs_until_stopped and job.has_work]:
                with suppress(UserError):
                    rig.do("Cancel", str(endless[0].id))
            if ending := [h for h in rig.processes if h.kind is not TaskKind.SERVICE or h.stop_grace is not None]:
                self.end(ending[0], Ending.SUCCEEDED if ending[0].stop_grace is None else Ending.STOPPED)
                ending[0].runner.start_what_fits()
            elif not endless and rig.core.next_prune() is None and self.awaits_no_timer():
                # An edit that was refused for the sheet that a task wrote may pass in a later run.
                if not any(step.action in ("update", "filter") for step in rig.scan()):
                    break
            else:
                rig.advance(5)
        else:
            pytest.fail("the cluster never came to rest")
        self.check()
        assert not rig.world.allocations and not any(record.lost for record in rig.store.nodes())
        for runner in rig.runners.values():
            assert not runner.held and not (runner.is_connected and runner.results)
        for record in rig.store.jobs():
            assert record.state in ENDED or is_stuck(rig.store, record), f"the queue did not drain: {record}"
            assert self.has_nodes or self.has_policy or record.reason != "NeverFits"
            self.check_results(record)

    def awaits_no_timer(self):
        """A schedule goes on for ever if the edit that would end it is refused, so the queue is judged between runs."""
        rig = self.rig
        if rig.core.seconds_to_next_timer(rig.now) is None:
            return True
        has_schedule = any(run.timetable for run in rig.saved.jobs())
        is_drained = not rig.world.allocations and all(is_stuck(rig.store, run) for run in rig.saved.active_jobs())
        return has_schedule and bool(rig.faults()) and is_drained

    def end_schedules(self):
        self.rig.files = {
            path: text for path, text in self.rig.files.items() if posixpath.basename(path)[:-5] not in JOBS
        }
        for name in self.documents:
            spec = self.documents[name]["spec"] | {"schedule": None, "template": None}
            document = self.documents[name] | {"spec": spec}
            is_valid = self.manifests_of(name, document)
            self.rig.files[f"{name}.yaml"] = text_of(document if is_valid else job(name))

    def check_results(self, record):
        """What the runner did and what the store says are the same."""
        for stored in self.rig.store.tasks(record.id):
            for first, last, status in SubTasks(stored.ranges).ranges():
                for number in range(first, last + 1):
                    identity = record.id, stored.record.id, stored.numbering.index(number)
                    successes = self.successes(identity)
                    assert successes or status.reason != "Succeeded", "a success was made up"
                    may_be_ignored = identity in self.given_up or identity in self.reset_subtasks
                    is_kept = self.asks_for_repeats or may_be_ignored or status.state is State.FINISHED
                    assert is_kept or not successes, "a success was lost"


@pytest.mark.parametrize(
    "seed", seeds(seed_count(40), quick=12, once_failed=[5254, 8295, 16870, 17214, 19608, 19929, 20056, 20790, 26014])
)
def test_safe_under_faults_and_drains_after_them(make_rig, seed):
    simulate(make_rig, seed)


@pytest.mark.parametrize("seed", seeds(seed_count(16), quick=3, once_failed=[2134]))
def test_so_it_is_when_requests_are_expressions(make_rig, seed):
    simulate(make_rig, WITH_EXPRESSIONS + seed)


def simulate(make_rig, seed):
    simulation = Simulation(make_rig(cores=3, gpus=1), seed)
    for _ in range(STEPS):
        simulation.step()
    for _ in range(10 * STEPS):  # a few seeds take longer to make a job that can run
        if not simulation.rig.starts:
            simulation.step()
    simulation.calm_down()
    assert simulation.rig.starts, "the simulation never ran anything"
