"""Seeded nonsense for each parser of ours. Anything but a result or a clear refusal is a bug.

Set FUZZ_ROUNDS for a longer search.
"""

import io
import os
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from random import Random
from xml.sax.saxutils import quoteattr

import msgspec
import pytest

from orchestrator.hpcpack.arguments import parse_arguments
from orchestrator.hpcpack.attributes import OF_JOBS, OF_TASKS, OF_WORK
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.exporting import Run, job_element
from orchestrator.hpcpack.flags import JOB_FLAGS, TASK_FLAGS, put_job_flags, task_from_flags
from orchestrator.hpcpack.importing import job_document
from orchestrator.hpcpack.templates import template_document
from orchestrator.hpcpack.xml_files import read_xml, write_xml
from orchestrator.manifest.requests import check_command
from orchestrator.manifest.schema import kinds, load_schema, types_of
from orchestrator.model import values
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Modify
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import Ending, Order
from orchestrator.model.spec import schedules, sweeps, windows
from orchestrator.model.spec.specs import job_spec
from orchestrator.model.targets import Target, parse_target
from orchestrator.placeholders.filters import FILTERS
from orchestrator.placeholders.program import CompiledProgram, Setting
from orchestrator.simulation.replay import Policy, replay
from orchestrator.simulation.trace import read_trace
from orchestrator.views.nodes import node_views
from tests.support.manifests import cluster, document_of, job, node, read, task, text_of
from tests.support.rig import Rig
from tests.support.workspace import PROJECT

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
NUMBERS = [*"0129", "-1", "24", "60", "007", "0.5", "1e3", "1e999", "nan", "inf", "2147483648", "9" * 12, "9" * 5000]
ODD = ["", " ", "\t", "\n", "\r", "\0", "\x1b", "\x85", "\u2028", "\ufeff", "\u00b2", "\u0663", "\u0130", "\u017f"]
SIGNS = [*"-+:,.;/\\*^=_%$#@?!|&<>()[]{}'\"`~"]
WORDS = [*"atLsmhd", "node", "true", "auto", "Infinite", "SIGINT", "UTC", "Highest", "Mon", "GiB"]
PLAUSIBLE = ["1-3", "2-*", "5m", "1GiB", "09:00", "24:00", "Mon-Fri", "0 2 * * *", "@daily", "0 0 30 2 *", "Asia/Tokyo"]
TIMES = ["2027-01-31 18:00", "0001-01-01T00:00", "9999-12-31T23:59:59", "9999-12-31T23:59-23:00", "1/2/2027 3:04 PM"]
SCRAPS = NUMBERS + ODD + SIGNS + WORDS + PLAUSIBLE + TIMES


def scraps(random, pool=SCRAPS):
    return "".join(random.choices(pool, k=random.choice([1, 1, 1, 2, 3, 5])))


def mangled(random, text, pool=SCRAPS):
    for _ in range(random.randrange(1, 4)):
        start = random.randrange(len(text) + 1)
        text = text[:start] + scraps(random, pool) + text[start + random.choice([0, 0, 1, 3, 30]) :]
    return text


def fuzz(make, use):
    """Some inputs must get through, or the search has stayed at the door."""
    accepted = 0
    for seed in range(ROUNDS):
        given = make(Random(seed))
        try:
            accepted += use(given) is not False
        except UserError as error:
            assert error.message
        except Exception as error:
            error.add_note(f"seed {seed}: {given!r}".replace("9" * 5000, "9...9")[:2000])
            raise
    assert accepted


def documents_in(source, **sheets):
    file = read(source, **sheets)
    assert all(problem.line >= 1 and problem.column >= 1 and problem.help for problem in file.diagnostics)
    assert file.manifests or file.diagnostics or file.blank
    msgspec.json.encode(file)  # it has to be stored
    return [manifest.document for manifest in file.manifests]


def is_runnable(source, **sheets):
    documents = documents_in(source, **sheets)
    for spec in (job_spec(document) for document in documents if document["kind"] == "Job"):
        for one in spec.tasks:
            item = one.sweep.item_at(0) if one.sweep.size else None
            CompiledProgram(one.program, Setting("j", 1, None, one.name, "node")).render(1, item, 1)
    return bool(documents)


@pytest.mark.parametrize(
    "parse",
    [
        *(values.parse_duration, values.parse_size, values.parse_priority, values.parse_exit_codes),
        *(values.parse_signal, values.parse_timezone, sweeps.parse_range, schedules.parse_cron),
        *(windows.parse_days, windows.parse_time_of_day, parse_target),
        lambda text: values.to_timestamp(values.parse_time(text), "Asia/Tokyo"),
    ],
)
def test_values(parse):
    whole = iter(SCRAPS)
    fuzz(lambda random: next(whole, None) or mangled(random, random.choice(PLAUSIBLE + TIMES + WORDS)), parse)


def test_yaml():
    samples = [path.read_text() for path in sorted(PROJECT.glob("examples/*/*.yaml"))]
    pool = [*SCRAPS, "{{", "<<: ", "null", "---\n", "&a ", "*a", "[]", "{}", "!!int ", "? ", "%YAML 1.1\n", '"\\ud800"']
    fuzz(lambda random: mangled(random, random.choice(samples), pool), is_runnable)


def expression(random, depth=0):
    deeper = partial(expression, random, depth + 1)
    if depth > 2 or random.random() < 0.3:
        atoms = ["index", "item", "item.a", "job", "job.scheduledTime", "vars.v", "attempt", "none", "[]", "{}", "true"]
        return random.choice([*atoms, *NUMBERS, *map(repr, ["", "%d", "%*s", "a/b.c", "\ud800", "\0", *TIMES])])
    arguments = ", ".join(deeper() for _ in range(random.randrange(3)))
    operator = random.choice(["+", "-", "*", "/", "//", "%", "**", "~", "<", "in", "and", "if", "is"])
    shapes = [f"|{random.choice(sorted(FILTERS))}({arguments})"] * 3
    return f"({deeper()}){random.choice([*shapes, f' {operator} {deeper()}', f'[{deeper()}]', f'[{deeper()}:]'])}"


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
def test_placeholders():
    def make(random):
        shell = [*SIGNS, *ODD, "$(", "$((", "${", "$'", "<<E\n", "<<'E'\n", "\nE\n", "case a in ", "[[ ", "{{", "}}"]
        text = f"echo {scraps(random, shell) * random.randrange(2)}{{{{ {expression(random)} }}}}"
        text = mangled(random, text, shell) if random.random() < 0.4 else text
        fields = {"command": text} if random.random() < 0.7 else {random.choice(["stdout", "workDir"]): text}
        return job("j", task(sweep={"values": [{"a": "1"}]}, **fields), vars={"v": "x"})

    fuzz(make, is_runnable)


def test_sheets():
    def make(random):
        text = mangled(random, "id,dose\na,1\nb,2\n", [*',,;\t""\n\n', *ODD, "id", "dose", "sep=", "9" * 200_000])
        sweep = {"file": random.choice(["s.csv", "s.tsv", "s.txt"])} | random.choice([{}, {"key": "id"}])
        data = text.encode(random.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace")
        return job("j", task(command=random.choice(["echo {{ item }}", "echo {{ item.dose }}"]), sweep=sweep)), data

    fuzz(make, lambda given: is_runnable(given[0], **dict.fromkeys(("s_csv", "s_tsv", "s_txt"), given[1])))


def value_for(random, schema):
    kind = random.choice(types_of(schema) or ["string"])
    if random.random() < 0.03:
        return random.choice([None, [], {}, [[]], {"": None}])
    if "enum" in schema:
        return random.choice(schema["enum"])
    if kind == "array":
        return [value_for(random, schema.get("items", {})) for _ in range(random.randrange(3))]
    if kind == "object":
        fields = schema.get("properties") or dict.fromkeys(("a", scraps(random)), schema.get("additionalProperties"))
        names = {*schema.get("required", ()), *random.choices(list(fields), k=random.randrange(1, 3))}
        return {name: value_for(random, fields[name] or {}) for name in fields if name in names}
    return random.random() < 0.5 if kind == "boolean" else scraps(random, NUMBERS if kind == "integer" else SCRAPS)


class WiredRig(Rig):
    """A rig whose orders go through the wire format, as a controller's do."""

    def carry_out(self, decisions):
        for orders in decisions.orders.values():
            assert len(list(FrameReader(Order).feed(encode_frames(orders)))) == len(orders)
        super().carry_out(decisions)


def document_for(random, kind):
    schema = load_schema(kind)["properties"]["spec"]
    spec = value_for(random, schema | {"required": []})
    if kind == "Job" and isinstance(spec, dict):
        own = value_for(random, schema["properties"]["tasks"]["items"] | {"required": []})
        spec["tasks"] = [task("a"), task() | (own if isinstance(own, dict) else {})]
    return cluster() | {"kind": kind, "metadata": {"name": "node" if kind == "Node" else "default"}, "spec": spec}


def let_work_happen(rig):
    for _ in range(3):
        rig.advance(3600)
        for held in rig.processes[:1]:
            held.runner.end(held, Ending.FAILED)
    node_views(rig.store, True)
    rig.explain("default")
    rig.exchange()
    return rig.status("default")


def rig_with(make_rig, *documents):
    rig = make_rig(WiredRig)
    rig.filters = defaultdict(lambda: lambda call: 0)
    rig.put(*documents, path="j.yaml")
    return rig


def test_whatever_the_schemas_let_through_the_controller_can_take(make_rig):
    def use(document):
        if not documents_in(text_of(document)):
            return False
        others = [] if document["kind"] == "Job" else [job("default")]
        return let_work_happen(rig_with(make_rig, document, *others))

    fuzz(lambda random: document_for(random, random.choice([*kinds(), "Job", "Job", "Job"])), use)


def test_it_can_take_them_as_edits_to_a_job_that_commands_have_changed(make_rig):
    first = job("default", task("a"), task())

    def fetch_job(_reference):
        return document_of(first), False

    def make(random):
        edit = document_for(random, "Job")
        if random.random() < 0.5:  # a field of its own seldom lets the edit through, or touches the parent
            kind = random.choice([{"type": "NodePrep"}, {"type": "NodeRelease"}, {"type": "Service"}, {"sweep": "1-2"}])
            edit = job("default", task(random.choice("ab"), **kind), task())
        added = task("added", dependsOn=[random.choice("at")])
        overrides = document_for(random, "Job")["spec"]
        overrides = overrides if isinstance(overrides, dict) else {}
        overrides.pop("tasks", None)
        return added, overrides, edit

    def use(given):
        added, overrides, edit = given
        if not documents_in(text_of(edit)):
            return False
        rig = rig_with(make_rig, first)
        rig.command(check_command(Modify(Target("default"), tasks=[added]), fetch_job))
        with suppress(UserError):
            rig.command(check_command(Modify(Target("default"), overrides), fetch_job))
        rig.put(edit, path="j.yaml")
        rig.restart()
        return let_work_happen(rig)

    fuzz(make, use)


@pytest.mark.parametrize("unit", ["Core", "Socket", "Node"])
def test_it_can_send_the_orders_for_any_node_that_they_let_through(make_rig, unit):
    sent = 0
    for digits in range(1, 16):
        machine = node("node", memory=f"{'9' * digits}Ti")
        if documents_in(text_of(machine)):
            sent += len(rig_with(make_rig, machine, job("default", resources={"unit": unit})).running)
    assert sent


def _export(document):
    with suppress(UserError):
        write_xml(job_element(document, Run(1, "Queued", "ada", None, lambda name: 1)))


def test_job_arguments():
    def make(random):
        flags = random.sample([*JOB_FLAGS, *TASK_FLAGS], random.randrange(1, 3))
        return [*(f"/{flag}{random.choice([':', ':', ':a=', ''])}{scraps(random)}" for flag in flags), scraps(random)]

    def use(words):
        arguments = parse_arguments(words, (*JOB_FLAGS, *TASK_FLAGS), 0)
        put_job_flags(element := Element("Job"), arguments, datetime(2027, 1, 1, tzinfo=UTC))
        element.children.append(task_from_flags(arguments, is_beside_job_flags=True))
        _export(job_document(element, str, "j"))

    fuzz(make, use)


def test_xml():
    sizes = [f"{end}{unit}" for end in ("Min", "Max") for unit in ("Cores", "Sockets", "Nodes")]
    shared = [*sizes, "Name", "UnitType", "Runtime"]
    of_jobs = [*shared, *(one.name for one in OF_JOBS), "Priority", "ExpandedPriority", "HoldUntil", "ParentJobIds"]
    of_tasks = [*shared, *(one.name for one in OF_TASKS + OF_WORK), "DependsOn", "Type", "StartValue", "EndValue"]

    def attributes(random, names):
        return " ".join(f"{name}={quoteattr(scraps(random))}" for name in random.sample(names, random.randrange(3)))

    def make(random):
        if random.random() < 0.3:
            limits = attributes(random, ["Default", "MinVal", "MaxVal", "ValueRange", "RequiredValues"])
            return (
                f'<JobTemplate Name="t"><TemplateItem PropertyName="{random.choice(of_jobs)}" {limits}/></JobTemplate>'
            )
        one = f'<Task CommandLine="a *" IsParametric="{random.random() < 0.3}" {attributes(random, of_tasks)}/>'
        text = f"<Job {attributes(random, of_jobs)}><Tasks>{one * random.randrange(1, 3)}</Tasks></Job>"
        return mangled(random, text, [*SCRAPS, "<Tasks>", "<?xml encoding='x'?>"]) if random.random() < 0.2 else text

    def use(text):
        element = read_xml("f.xml", io.BytesIO(text.encode()))
        if element.tag == "JobTemplate":
            return documents_in(template_document(element, "f"))
        return _export(job_document(element, str, "f"))

    fuzz(make, use)


def test_traces():
    def make(random):
        rows = [[str(random.randrange(-1, 5)) for _ in range(18)] for _ in range(3)]
        random.choice(rows)[random.choice([1, 3, 4, 7, 8, 11])] = scraps(random, [*NUMBERS, "1e-9", "1e14", *ODD])
        text = "\n".join([f"; MaxProcs: {random.choice(['4', '4', *NUMBERS])}", *map(" ".join, rows)])
        return mangled(random, text) if random.random() < 0.3 else text

    fuzz(make, lambda text: replay(read_trace("t", text.splitlines()), Policy()))
