"""Each part of the core's state, and each field of a stored record, has one writer."""

import ast
from collections import defaultdict
from pathlib import Path

import orchestrator.core
from orchestrator.model.records import cluster, jobs, nodes

CORE = Path(orchestrator.core.__file__).parent
MODULES = {str(path.relative_to(CORE)): path.read_text() for path in sorted(CORE.rglob("*.py"))}
OUTSIDE_STATE = {name: source for name, source in MODULES.items() if not name.startswith("state/")}

# The other parts are written only by their own methods.
WRITERS = {
    "node_table": "nodes",
    "placement_cache": "placement",
    "scheduler": "scheduler",
    "folder": "reconciler",
    "schedules": "reconciler",
    "alerts": "alerts",
    "learning": "learning",
    "pending_admissions": "admission",
    "reviews": "engine",
    "mode": "engine",
}
MUTATORS = {"add", "append", "clear", "discard", "extend", "pop", "remove", "set", "setdefault", "take_due", "update"}
RECORDS = [
    jobs.JobRecord,
    jobs.TaskRecord,
    jobs.Attempt,
    jobs.AllocationRecord,
    jobs.QuarantineRecord,
    nodes.NodeRecord,
    cluster.Header,
]
STORED_FIELDS = {field for record in RECORDS for field in record.__struct_fields__}
# These are not stored, although they have a field that is named like a stored one.
NOT_RECORDS = {"self", "state", "world.folder", "world.scheduler"}


def things_written(source):
    """Yields each attribute that is assigned, or whose list, set or dictionary is changed."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            written = node
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATORS:
            written = node.func.value
        else:
            continue
        while isinstance(written, ast.Subscript):
            written = written.value
        if isinstance(written, ast.Attribute):
            yield written


def parts_written(source):
    """Yields "folder" for `world.folder.files[path] = record`, and so on."""
    for written in things_written(source):
        _, is_the_worlds, path = ast.unparse(written).partition("world.")
        is_a_tables_own_method = path.endswith("_table") or path == "quarantines"
        if is_the_worlds and not (is_a_tables_own_method and isinstance(written.ctx, ast.Load)):
            yield path.partition(".")[0]


def fields_written(source, fields):
    for written in things_written(source):
        if written.attr in fields and ast.unparse(written.value) not in NOT_RECORDS:
            yield written


def test_writes_are_recognised():
    source = "world.folder.files[path] = 1; del self.world.scheduler.claims[2]; world.cause = 3; x = world.now"
    assert sorted(parts_written(source)) == ["cause", "folder", "scheduler"]
    source = "job.record.state = 1; attempt.files[2] = 3; record.lost.append(4); x = record.turn; self.state = 5"
    assert sorted(written.attr for written in fields_written(source, STORED_FIELDS)) == ["files", "lost", "state"]


def test_each_part_of_the_state_is_written_by_its_owner_alone():
    trespasses = [
        f"{name} writes world.{part}"
        for name, source in OUTSIDE_STATE.items()
        for part in parts_written(source)
        if WRITERS.get(part) != name.partition("/")[0]
    ]
    assert trespasses == []


def test_stored_records_change_only_through_the_methods_of_the_state():
    trespasses = [
        f"{name} writes {ast.unparse(written)}"
        for name, source in OUTSIDE_STATE.items()
        for written in fields_written(source, STORED_FIELDS)
    ]
    assert trespasses == []


def test_no_caller_has_to_remember_to_save():
    assert [
        name for name, source in OUTSIDE_STATE.items() if "outbox.save_" in source or "mark_unsaved" in source
    ] == []


def test_each_field_of_a_jobs_record_has_one_writer():
    writers = defaultdict(set)
    for name, source in MODULES.items():
        for written in fields_written(source, jobs.JobRecord.__struct_fields__):
            is_a_nodes_or_a_tasks = ast.unparse(written.value) in ("node.record", "task.record", "attempt", "task")
            if not is_a_nodes_or_a_tasks:
                writers[written.attr].add(name)
    assert writers["state"] == {"state/job_parts/status.py"}
    # A quarantined job has no task graph to count its sub-tasks.
    assert {field: names for field, names in writers.items() if len(names) > 1} == {
        "counts": {"state/task_graph.py", "state/quarantined.py"}
    }
