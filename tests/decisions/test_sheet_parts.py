"""Jobs over parts of a sheet, over columns that clash, and over sheets that a task writes in other formats."""

import pytest

from tests.formats.test_workbooks import workbook
from tests.support.manifests import job, task

ROWS = "id,kind\na,x\nb,y\n"


def part(name, where, **sweep):
    return task(name, "use {{ item.id }}", sweep={"file": "s.csv", "key": "id", "where": where, **sweep})


def items(rig):
    return [held.grant.item for held in rig.processes]


def test_a_row_moves_to_the_task_whose_where_it_fits_and_an_empty_part_holds_nothing_up(rig):
    rig.sheets["s.csv"] = "id,kind\na,x\n"
    merge = task("merge", dependsOn=["x", "y"])
    rig.put(job("j", part("x", "item.kind == 'x'"), part("y", "item.kind == 'y'"), merge))
    assert rig.drain() == ["j/x/1", "j/merge"]
    assert rig.state() == ("Finished", "Succeeded")
    rig.restart()
    rig.put_sheet("id,kind\na,y\n")
    assert rig.drain() == ["j/y/1"]
    rig.put_sheet("id,kind\na,y\nb,z\n")
    assert rig.drain() == []


def test_a_job_whose_only_task_keeps_no_row_finishes_and_runs_a_later_one(rig):
    rig.sheets["s.csv"] = ROWS
    rig.put(job("j", part("z", "item.kind == 'z'")))
    assert rig.state() == ("Finished", "Succeeded")
    rig.put_sheet(ROWS + "c,z\n")
    assert rig.drain() == ["j/z/1"]


def test_an_option_that_changes_no_item_runs_nothing_again(rig):
    rig.sheets["s.csv"] = ROWS
    rig.put(job("j", part("t", None), onChange="Rerun"))
    rig.drain()
    rig.put(job("j", part("t", "item.kind", comment="#"), onChange="Rerun"))
    assert (rig.drain(), rig.conditions()) == ([], [])


def test_a_correction_counts_in_just_the_clashing_column_that_a_task_uses(rig):
    sweep = {"file": "s.csv", "key": "Sample"}
    rig.sheets["s.csv"] = "Sample #,Sample,reads,% reads\n1,a,100,2\n"
    tasks = task("n", "use {{ item.reads }}", sweep=sweep), task("p", "use {{ item['% reads'] }}", sweep=sweep)
    rig.put(job("j", *tasks, task("merge", "use {{ tasks.n.items }}", dependsOn=["n"]), onChange="Rerun"))
    rig.drain()
    rig.put_sheet("Sample #,Sample,reads,% reads\n7,a,100,3\n")
    assert rig.drain() == ["j/p/1"]
    rig.put_sheet("Sample,% reads,reads\na,3,200\n")
    assert rig.drain() == ["j/n/1", "j/merge"]


def written(where, kind="x", run=None, **options):
    reader = part("work", where, **{"from": "split"}, **options)
    return job("j", task("split", run=run), reader, vars={"kind": kind})


def test_two_tasks_read_a_written_sheet_in_their_own_ways(rig):
    rig.sheets["s.csv"] = "[One]\n" + ROWS + "[Two]\nc,z\n"
    one = part("one", "item.kind == 'y'", **{"from": "split"}, section="One")
    two = part("two", None, **{"from": "split"}, section="Two", columns=["id", "kind"])
    rig.put(job("j", task("split"), one, two))
    rig.end("j/split")
    rig.restart()
    assert items(rig) == [{"id": "b", "kind": "y"}, {"id": "c", "kind": "z"}]


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"comment": "none"}, 0)])
def test_a_warning_about_a_written_sheet_is_one_event_of_the_job(rig, options, count):
    rig.sheets["s.csv"] = ROWS + "#c,y\n"
    readers = (part(kind, f"item.kind == '{kind}'", **{"from": "split"}, **options) for kind in "xy")
    rig.put(job("j", task("split"), *readers))
    assert len(rig.drain()) == 4
    warnings = [event.message for _, event in rig.store.events(1) if event.reason == "Warning"]
    said = "split wrote s.csv:4: line 4 starts with #, and runs as an item [commented-row]"
    assert [warning.partition(" (")[0] for warning in warnings] == [said] * count


def test_a_task_may_write_a_workbook(rig):
    class Workbook:
        def encode(self):  # the rig keeps its sheets as text
            return workbook(One=[["id"], [7]])

    rig.sheets["s.xlsx"] = Workbook()
    rig.put(job("j", task("split"), part("work", None, **{"file": "s.xlsx", "from": "split"})))
    rig.end("j/split")
    assert items(rig) == [{"id": "7"}]


def test_a_new_where_selects_from_the_saved_rows_but_a_new_reading_needs_the_writer_again(rig):
    rig.sheets["s.csv"] = ROWS + "#c,y\n"
    rig.put(written("item.kind == vars.kind and item.id != '#c'"))
    assert rig.drain() == ["j/split", "j/work/1"]
    rig.put(written("item.kind == vars.kind and item.id != '#c'", kind="y"))
    assert items(rig) == [{"id": "b", "kind": "y"}]
    rig.drain()
    rig.put(written("item.kind == 'y'"))
    assert items(rig) == [{"id": "#c", "kind": "y"}]
    rig.drain()
    rig.put(written("item.kind == 'y'", comment="#"))
    assert 's.csv (comment: "#"), so that file was not read' in str(rig.status()["conditions"])
    rig.put(written("item.kind == 'y'", comment="#", run="2"))
    assert rig.drain() == ["j/split", "j/work/2"]


def test_options_that_change_while_the_writer_runs_apply_to_what_it_writes(rig):
    rig.sheets["s.csv"] = ROWS + "#c,y\n"
    rig.put(written("item.kind == 'y'"))
    rig.put(written("item.kind == 'y'", comment="#"))
    assert rig.drain() == ["j/split", "j/work/1"]
