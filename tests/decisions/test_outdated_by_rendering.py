"""An edit outdates exactly the finished sub-tasks that would now be given other text."""

import random

import pytest

from orchestrator.core.execution import standing_results
from orchestrator.model.spec.specs import task_spec
from orchestrator.placeholders import comparison
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import job, task

CHUNK = "render {{ index }} to {{ [index + 7, vars.last] | min }}"


def shot(last, command=CHUNK, **spec):
    return job("j", task("t", command=command, sweep=f"1-{last}:8"), vars={"last": last}, **spec)


def outdated(rig, name="j"):
    loaded = rig.world.find_job(name)
    tasks = loaded.work_tasks.values()
    labels = [task.label(number) for task in tasks for number in task.outdated_in(task.numbers).each()]
    rig.commit()  # an ended job leaves memory again
    return labels


def tools(samtools):
    return job(
        "j",
        task("map", sweep="1-2", command="bwa {{ vars.tools.bwa }} *"),
        task("stats", command="samtools {{ vars.tools.samtools }}"),
        vars={"tools": {"bwa": "0.7.17", "samtools": samtools}},
    )


def test_one_tools_version_outdates_only_the_tasks_that_use_it(rig):
    rig.put(tools("1.16"))
    rig.drain()
    rig.put(tools("1.17"))
    assert outdated(rig) == ["stats"]


def test_one_tools_version_does_not_retry_the_failures_of_a_task_that_never_uses_it(rig):
    rig.put(tools("1.16"))
    rig.drain(failing=["j/map/1", "j/stats"])
    rig.put(tools("1.17"))
    assert rig.drain() == ["j/stats"]


def test_lengthening_a_shot_renders_only_the_chunks_that_have_new_frames(rig):
    rig.put(shot(60, onChange="Rerun"))
    rig.drain()
    rig.put(shot(80, onChange="Rerun"))
    assert sorted(rig.drain()) == ["j/t/57", "j/t/65", "j/t/73"]


def test_a_result_that_comes_after_the_edit_and_a_restart_is_judged_in_the_same_way(rig):
    rig.put(shot(12))
    assert rig.running == ["j/t/1", "j/t/9"]
    rig.put(shot(16))
    rig.restart()
    rig.drain()
    assert outdated(rig) == ["t/9"]


def test_outdated_work_is_up_to_date_again_once_it_would_render_as_it_did(rig):
    rig.put(shot(12))
    rig.drain()
    rig.put(shot(16))
    rig.put(shot(12, command="render {{ index }} to {{ index + 7 if index < 9 else 12 }}"))
    assert outdated(rig) == []


def test_moving_a_value_into_a_variable_outdates_nothing(rig):
    rig.put(job("j", task("t", sweep="1-3", command="run --seed 7 *")))
    rig.drain()
    rig.put(job("j", task("t", sweep="1-3", command="run --seed {{ vars.seed }} {{ index }}"), vars={"seed": 7}))
    assert outdated(rig) == []


def test_moving_two_words_into_one_value_outdates_the_task(rig):
    rig.put(job("j", task("t", command="run a b")))
    rig.drain()
    rig.put(job("j", task("t", command="run {{ vars.words }}"), vars={"words": "a b"}))
    assert outdated(rig) == ["t"]


def test_a_change_that_shows_only_on_a_retry_outdates_the_task(rig):
    for extra in (1, 2):
        rig.put(job("j", task("t", command="run {{ (attempt - 1) * vars.extra }}"), vars={"extra": extra}))
        rig.drain()
    assert outdated(rig) == ["t"]


def test_a_lookup_by_item_outdates_the_items_whose_entry_changed(rig, monkeypatch):
    monkeypatch.setattr(standing_results, "MOST_RENDERED", 2)  # rows of one species are one case
    rig.put_sheet("id,species\na,cat\nb,dog\nc,cat\nd,dog\n")
    mapping = task("t", sweep={"file": "s.csv", "key": "id"}, command="map {{ item.id }} {{ vars.refs[item.species] }}")
    for dog in ("v1", "v2"):
        rig.put(job("j", mapping, vars={"refs": {"cat": "v1", "dog": dog}}))
        rig.drain()
    assert outdated(rig) == ["t/2", "t/4"]


def test_a_corrected_cell_outdates_its_row_only_if_the_command_changes(rig):
    rig.put_sheet("id,name\na,ann\nb,bob\n")
    rig.put(job("j", task("t", sweep={"file": "s.csv", "key": "id"}, command="greet {{ item.name | upper }}")))
    rig.drain()
    rig.put_sheet("id,name\na,Ann\nb,rob\n")
    assert outdated(rig) == ["t/2"]


def test_ten_million_finished_sub_tasks_are_judged_without_being_rendered(rig, monkeypatch):
    def frames(last):
        command = "render {{ '%08d' | format([index + 7, vars.last] | min) }}"
        return job("j", task("t", sweep="1-10000000", command=command), vars={"last": last}, desiredState="Held")

    rig.put(frames(9_999_990))
    rig.core.assume_finished()
    rig.commit()
    rendered = []
    renders_alike = comparison.Comparison.renders_alike
    monkeypatch.setattr(
        comparison.Comparison, "renders_alike", lambda *given: rendered.append(given) or renders_alike(*given)
    )
    rig.put(frames(10_000_007))
    assert rig.store.newest_run("j").counts.outdated == 17
    assert len(rendered) < 100


def random_expression(chance, depth=3):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(["index", "index", "item", "vars.a", "vars.b", str(chance.randint(0, 12))])
    a, b, c, d = (random_expression(chance, depth - 1) for _ in range(4))
    test = f"{a} {chance.choice(['<', '<=', '==', '!=', '>', '>='])} {b}"
    forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} % 3)", f"([{a}, {b}] | min)", f"([{a}, {b}] | max)"]
    return chance.choice([*forms, f"({c} if {test} else {d})", f"({c} if {test} and {d} > 4 else {a})"])


@pytest.mark.parametrize("seed", range(4))
def test_the_verdicts_are_those_of_rendering_every_sub_task(rig, seed):
    chance = random.Random(seed)
    for round_number in range(25):
        name = f"j{round_number}"
        expression = next(one for one in iter(lambda: random_expression(chance), None) if len(one) < 200)
        sweep = task("t", sweep="2-40:2", command=f"run {{{{ {expression} }}}}")
        texts = []
        for _ in range(2):
            variables = {"a": chance.choice(["7", "07", "20"]), "b": str(chance.randint(0, 30))}
            rig.put(job(name, sweep, vars=variables, desiredState="Held"), path="j.yaml")
            rig.core.assume_finished()
            rig.commit()
            program = CompiledProgram(task_spec(sweep, {"vars": variables}).program, Setting(name, 1, None, "t", ""))
            texts.append({f"t/{index}": program.render(index, index, 1).command for index in range(2, 41, 2)})
        before, after = texts
        assert outdated(rig, name) == [label for label in before if before[label] != after[label]], sweep


def over_rows(command, **spec):
    return job("j", task("t", command, sweep={"file": "s.csv", "key": "id"}), **spec)


def test_a_correction_counts_if_it_may_show_on_some_node(rig):
    rig.put_sheet("id,fast,slow\nx,1,2\n")
    rig.put(over_rows("run {{ item.fast if node.name == 'node' else item.slow }}"))
    rig.drain()
    rig.put_sheet("id,fast,slow\nx,9,2\n")
    assert outdated(rig) == ["t/1"]


def test_a_command_that_is_changed_back_does_not_hide_a_correction_made_meanwhile(rig):
    rig.put_sheet("id,a,b\nx,1,2\ny,1,2\n")
    rig.put(over_rows("run {{ item.a }}"))
    rig.drain()
    rig.put(over_rows("run {{ item.b }}"))
    rig.put_sheet("id,a,b\nx,5,2\ny,1,3\n")
    rig.put(over_rows("run {{ item.a }}"))
    assert outdated(rig) == ["t/1"]


def test_an_unused_column_and_an_unused_variable_that_change_together_outdate_nothing(rig):
    for note in "12":
        rig.sheets["s.csv"] = f"id,note\nx,{note}\ny,{note}\nz,{note}\n"
        rig.put(over_rows("run {{ item.id }} {{ vars.tools.bwa }}", vars={"tools": {"bwa": "1", "sam": note}}))
        if note == "1":
            rig.end("j/t/1")  # the others are running during the edit
    rig.drain()
    assert outdated(rig) == []


def test_text_that_is_added_only_to_the_ends_of_a_sweep_leaves_the_middle_alone(rig):
    for slate in ("", "{{ (' --slate' if index in [1, 6] else '') | raw }}"):
        rig.put(job("j", task("t", f"render *{slate}", sweep="1-6")))
        rig.drain()
    assert outdated(rig) == ["t/1", "t/6"]


def test_a_variable_that_only_an_output_uses_queues_the_failures_again(rig):
    rig.put(job("j", task(outputs=["a.{{ vars.ext }}"]), vars={"ext": "png"}))
    rig.fail("j/t")
    rig.put(job("j", task(outputs=["a.{{ vars.ext }}"]), vars={"ext": "exr"}))
    assert rig.running == ["j/t"]
