"""Runs the manual's examples and the examples folder, and checks the reference tables against the code."""

import ast
import re
import shutil
import struct
import subprocess
import zlib

import pytest

from docs import generate_fields
from orchestrator.cli.main import orchestrator
from orchestrator.core.state import subtask_phases
from orchestrator.hpcpack.attributes import OF_JOBS, OF_TASKS, OF_WORK
from orchestrator.hpcpack.flags import JOB_FLAGS, TASK_FLAGS
from orchestrator.manifest.schema import kinds, load_schema
from orchestrator.model.states import ATTEMPT_TRANSITIONS, JOB_TRANSITIONS, Reason
from orchestrator.placeholders.filters import FILTERS
from tests.support.manifests import read
from tests.support.workspace import PROJECT

README = PROJECT / "README.md"
EXAMPLES_PAGE = PROJECT / "examples/README.md"
PAGES = [README, EXAMPLES_PAGE, *sorted(PROJECT.glob("docs/**/*.md"))]
EXAMPLES = sorted(path.name for path in (PROJECT / "examples").iterdir() if path.is_dir())
END = "--- end of command ---"
SIGNS_OF_FAILURE = [") Failed in ", "Traceback"]


def name_of(page):
    return str(page.relative_to(PROJECT))


def prose(page):
    """The page without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link that stays inside the project."""
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = (page.parent / path).resolve() if path else page
        yield target, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def blocks(page):
    return re.findall(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def as_pattern(shown):
    lines = (
        r"(?:.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
        for line in shown.splitlines()
    )
    return "".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in page.read_text()], ids=name_of)
def test_transcripts_are_what_the_commands_print(workspace, page):
    script, expected = [], []
    for language, path, text in blocks(page):
        if path:
            script.append(f"mkdir -p $(dirname {path}); cat > {path} <<'END_OF_FILE'\n{text}END_OF_FILE")
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                script += [command, f"echo '{END}'"]
                expected.append((command, shown))
    identity = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    with open(workspace.path / "transcript", "w") as output:
        options = {"cwd": workspace.path, "env": workspace.env | identity, "stdout": output, "stderr": output}
        subprocess.run(["bash", "-c", "\n".join([*script, "wait"])], timeout=120, **options)
    printed = (workspace.path / "transcript").read_text().split(END + "\n")[:-1]
    for (command, shown), actual in zip(expected, printed, strict=True):
        assert re.fullmatch(as_pattern(shown), actual), f"$ {command}\n{actual}"
        hidden = [sign for sign in SIGNS_OF_FAILURE if sign in actual and sign not in shown]
        assert hidden == [], f"the page hides a failure behind dots:\n$ {command}\n{actual}"


def test_every_other_manifest_in_the_manual_is_valid():
    texts = [text for page in PAGES for language, path, text in blocks(page) if language == "yaml" and not path]
    assert texts
    for text in texts:
        assert (read(text).diagnostics, bool(read(text).manifests)) == ([], True), text


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), target


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(README)}
    assert [name_of(page) for page in PAGES if page != README and page.resolve() not in listed] == []


def test_the_page_of_examples_lists_every_example():
    listed = {target for target, _ in links(EXAMPLES_PAGE)}
    assert [name for name in EXAMPLES if (PROJECT / "examples" / name).resolve() not in listed] == []


def test_the_field_reference_is_current():
    assert generate_fields.PAGE.read_text() == generate_fields.render(), "run: python docs/generate_fields.py"


def test_the_reference_names_every_field_reason_and_filter():
    schemas = [load_schema(kind)["properties"]["spec"] for kind in kinds()]
    schemas.append(load_schema("Job")["definitions"]["task"])
    words_by_page = {
        "fields.md": [field for schema in schemas for field in schema["properties"]],
        "reasons.md": list(Reason),
        "placeholders.md": list(FILTERS),
    }
    for name, words in words_by_page.items():
        page = (PROJECT / "docs/reference" / name).read_text()
        assert [word for word in words if f"`{word}`" not in page] == []


def commands_by_name():
    """Every command, and each command of a group under a name like `node join`."""
    found = {}
    for name in orchestrator.list_commands(None):
        command = orchestrator.get_command(None, name)
        if hasattr(command, "commands"):
            found |= {f"{name} {part}": subcommand for part, subcommand in command.commands.items()}
        else:
            found[name] = command
    return found


def documented_options(name):
    """The options in the rows that the command reference has for this command. It must have at least one row."""
    page = (PROJECT / "docs/reference/commands.md").read_text().partition("\n## JSON")[0]
    rows = re.findall(rf"^\| `{name}[ `].*", page, re.MULTILINE)
    assert rows, f"no row begins with `{name}`"
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(rows)))


@pytest.mark.parametrize("name", commands_by_name())
def test_each_option_is_documented_beside_its_command(name):
    parameters = commands_by_name()[name].params
    options = [parameter.opts for parameter in parameters if parameter.param_type_name == "option"]
    documented = documented_options(name) | {"--state", "--server"}  # the page describes them once, for all
    assert [spellings for spellings in options if documented.isdisjoint(spellings)] == []


def drawn_transitions(diagram):
    """The arrows of a Mermaid state diagram. An arrow from or to a box stands for one for each state in the box."""
    boxes = {
        name: set(re.findall(r"\w+", inside))
        for name, inside in re.findall(r"state (\w+) \{(.*?)\}", diagram, re.DOTALL)
    }
    return {
        (old, new)
        for start, end in re.findall(r"(\w+) --> (\w+)", diagram)
        for old in boxes.get(start, {start})
        for new in boxes.get(end, {end})
    }


def test_the_state_diagrams_are_the_transition_tables():
    diagrams = [text for _, _, text in blocks(PROJECT / "docs/concepts/overview.md") if text.startswith("stateDiagram")]
    tables = [JOB_TRANSITIONS, subtask_phases.TRANSITIONS, ATTEMPT_TRANSITIONS]
    for diagram, table in zip(diagrams, tables, strict=True):
        assert drawn_transitions(diagram) == {(old.value, new.value) for old in table for new in table[old]}


def texts_in_the_code():
    """Every string in the package, with {} for each value that an f-string fills in."""
    for path in (PROJECT / "orchestrator").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_troubleshooting_quotes_real_messages():
    page = (PROJECT / "docs/guides/troubleshooting.md").read_text()
    symptoms = page[page.index("\n## ") :]
    messages = re.findall(r"^\| `(.+?)` \|", symptoms, re.MULTILINE)
    assert messages
    code = "\n".join(texts_in_the_code())
    assert [message for message in messages if re.sub(r"\b[A-Z]{2,}\b", "{}", message) not in code] == []


def test_the_migration_page_names_every_flag_and_attribute():
    page = (PROJECT / "docs/reference/hpc-pack.md").read_text()
    names = [f"/{flag}" for flag in (*JOB_FLAGS, *TASK_FLAGS)] + [one.name for one in OF_JOBS + OF_TASKS + OF_WORK]
    assert [name for name in names if f"`{name}`" not in page] == []


def copy_of(workspace, name):
    ignore = shutil.ignore_patterns("out", ".orchestrator")
    return shutil.copytree(PROJECT / "examples" / name, workspace.path / name, ignore=ignore)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_is_valid_alone(workspace, name):
    assert "valid" in workspace.cli("validate", "--strict", copy_of(workspace, name)).stderr


@pytest.mark.parametrize(
    ("name", "target", "line"),
    [
        ("parameter-grid", "compression/rank", "bytes for 100000 lines at level 9"),
        ("sample-pipeline", "samples/merge", "007 has "),
        ("nightly", "risk", "priced 3 books for 20"),
        ("retries", "report", "readings from east & west"),
        ("scratch-space", "scratch/tidy", "cleared out/scratch-1-"),
        ("workstations", "overnight", "frame 12 on "),
        ("students", "homework", "exercise 3 is done"),
        ("licence-check", "solve", "solved with two licences"),
        ("systemd", "service-check", "running as"),
    ],
)
def test_examples_run(workspace, name, target, line):
    workspace.cli("run", copy_of(workspace, name), *["--rerun"] * (name == "nightly"))
    assert line in workspace.cli("logs", target).stdout


def test_the_quickstart_draws_a_picture(workspace):
    folder = copy_of(workspace, "quickstart")
    workspace.cli("run", folder)
    png = (folder / "out/mandelbrot.png").read_bytes()
    pixels = zlib.decompress(png[png.index(b"IDAT") + 4 :])
    stride = 1 + 3 * 960
    assert (struct.unpack(">II", png[16:24]), len(pixels)) == ((960, 640), 640 * stride)
    assert pixels[100 * stride : 101 * stride] == pixels[540 * stride : 541 * stride]  # the set is symmetric
    assert len(set(pixels)) > 100
