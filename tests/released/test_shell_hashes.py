"""An upgrade outdates no work of a task whose `shell` reads a variable, although format 1 left that out of its hash."""

from orchestrator.model.spec import specs
from orchestrator.store.migrations import _FORMAT_2_TABLES, MIGRATIONS
from tests.support.manifests import job, task

FORMAT_1_HASH = "d57972df332d44e393c7"  # the release of format 1 computed it


def manifest(value):
    return job("j", task(sweep="1-3", shell=["env", "X={{ vars.x }}", "bash", "-c"]), vars={"x": value})


def upgrade(rig):
    """Gives the stored work the hash of format 1, and takes the step to format 2 again."""
    present = specs.job_spec(manifest("a")).tasks[0].command_hash
    connection = rig.store.connection
    for table, column in {"ranges": "mark", "live_attempts": "record", "nodes": "record"}.items():
        connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (present, FORMAT_1_HASH))
    for table in _FORMAT_2_TABLES:
        connection.execute(f"DROP TABLE {table.split()[0]}")
    MIGRATIONS[1].apply(connection)
    rig.restart()


def test_finished_running_and_lost_work_stays_up_to_date_until_the_variable_changes(make_rig):
    rig = make_rig(cores=1)
    rig.join("far")
    rig.put(manifest("a"))
    rig.end(next(label for label, node in rig.placed.items() if node != "far"))
    rig.lose("far")
    upgrade(rig)
    rig.bring_back("far")
    rig.drain()
    assert (len(rig.starts), rig.state()[0], rig.conditions()) == (3, "Finished", [])
    rig.put(manifest("b"))
    assert rig.conditions() == ["Outdated"]
