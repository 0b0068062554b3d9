"""Tasks for Windows in manifests: their shells, their values, their paths, and what is refused."""

import signal
from contextlib import nullcontext

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.spec.exit_codes import as_signed, is_among_on_windows
from orchestrator.model.spec.specs import job_spec
from orchestrator.model.spec.systems import CMD, on_windows
from orchestrator.model.values import parse_signal
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, read, task, template

MAP = {"/srv": r"\\files\srv", "/srv/fast/": "F:\\", "/home/ada": "H:"}


def spec_of(**fields):
    return job_spec(document_of(job("j", task(**fields)))).tasks[0]


def render(command, value, sample="x", **fields):
    program = spec_of(command=command, sweep={"values": [sample]}, os="Windows", **fields).program
    return CompiledProgram(program, Setting("j", 1, None, "t", "pc", path_map=MAP)).render(1, value, 1)


def said(manifest):
    return [f"{one.severity}: {one.message}" for one in read(manifest).diagnostics]


def test_the_default_shell_is_that_of_the_node():
    assert spec_of(os="Windows").program.shell == CMD
    anywhere = spec_of(os="Any").program
    assert (anywhere.shell[0], anywhere.on_windows().shell) == ("bash", CMD)
    assert spec_of(os="Any", shell="pwsh").program.on_windows().shell[0] == "pwsh"


def test_the_system_is_not_in_the_command_hash():
    assert len({spec_of(**fields).command_hash for fields in ({}, {"os": "Any"}, {"os": "Windows"})}) == 1


@pytest.mark.parametrize(
    "command",
    [
        "echo {{ item }}",
        'echo "{{ item }}"',
        ["run.bat", "{{ item }}"],
        [r"C:\tools\RUN.CMD. ", "-o={{ item }}"],
        ["cmd.exe", "/c", "echo", "{{ item }}"],
    ],
)
def test_a_value_that_cmd_could_run_is_refused(command):
    for value in ["a%OS%", "a&b", "a|b", "a>b", "a<b", 'a"b', "a^b", "a!b!", "a\nb", "a\u02bab", "*"]:
        with pytest.raises(UserError, match="cannot be passed safely"):
            render(command, value)


@pytest.mark.parametrize(
    ("command", "value", "result"),
    [
        ("run {{ item }}", r"C:\données\a~1.txt", r"run C:\données\a~1.txt"),
        ('run "in {{ item }}"', "a b (2), c=d", 'run "in a b (2), c=d"'),
        ('run "{{ item }}"', "", 'run ""'),
        ("run {{ item | raw }}\n", "a & b", "run a & b"),
        (["run.exe", "{{ item }}"], 'a&"%OS%', ["run.exe", 'a&"%OS%']),
        ('run "{{ item | path }}"', "/srv/my data/a", r'run "\\files\srv\my data\a"'),
        ("run {{ item | path }}", "out/a.txt", r"run out\a.txt"),
        ('run "{{ item | path }}"', "/srv", r'run "\\files\srv"'),
        ('run "{{ item | path }}"', "/home/ada", r'run "H:\."'),
        ("run {{ item | path }}", "/home/ada/", "run H:\\"),
        (["run.bat", "{{ item }}"], "a=b", ["run.bat", "a=b"]),
        (["cmd", "/c", "run", "{{ item }}"], "a = b", ["cmd", "/c", "run", "a = b"]),
    ],
)
def test_other_values_reach_cmd_as_they_are(command, value, result):
    assert render(command, value).command == result


@pytest.mark.parametrize(
    ("command", "value", "why"),
    [
        ("run {{ item }}", "a b", "as one word"),
        ("run {{ item }}", "", "as one word"),
        ('run ^"{{ item }}', "a b", "as one word"),
        ('run "a" {{ item }} "b"', "a=b", "as one word"),
        ('run "{{ item }}"', "C:\\a\\", "ends in a backslash"),
        ("echo {{ item }}>out", "2", "number of a stream"),
        (["cmd", "/c", "if exist a (echo {{ item }})"], ") else (run", "as one word"),
        (["cmd", "/c", "run.bat", "{{ item }}"], "a=b", "as one word"),
        (["cmd", "/c", "run.bat", "{{ item }}"], "a b\\", "ends in a backslash"),
        ("{{ item | raw }}", "a\nb", "only the first line"),
        ("run {{ item | path }}", "/opt/a", "pathMap has no entry"),
    ],
)
def test_a_value_that_cmd_would_alter_is_refused(command, value, why):
    with pytest.raises(UserError, match=why):
        render(command, value)


def test_a_percent_sign_is_not_plain_for_an_unknown_shell_on_windows():
    with pytest.raises(UserError, match="cannot be quoted"):
        render("{{ item }}", "a%OS%", shell=["python", "-c"])


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("run {{ item }}", 'run "${env:ORCHESTRATOR_VALUE_1}"'),
        ('run "it\'s {{ item }}.txt"', 'run "it\'s ${env:ORCHESTRATOR_VALUE_1}.txt"'),
    ],
)
def test_powershell_gets_other_values_through_variables(command, script):
    rendered = render(command, "$(rm a); b", shell="powershell")
    assert (rendered.command.splitlines()[0], rendered.values) == (script, {"ORCHESTRATOR_VALUE_1": "$(rm a); b"})


@pytest.mark.parametrize(("value", "is_written"), [("12", True), ("012", False), ("-a.b", False), ("whoami", False)])
def test_powershell_takes_a_word_for_text_unless_it_is_a_whole_number(value, is_written):
    assert (value in render("$a = {{ item }}", value, shell="pwsh").command) is is_written


@pytest.mark.parametrize(
    "command",
    [
        "$a={{ item }}",
        "$a.b +={{ item }}; c",
        "@{a=1; b={{ item }}}",
        "# it's a comment\n$a = {{ item }}",
        '<# 5" #> $a = {{ item }}',
    ],
)
def test_powershell_gets_a_string_wherever_it_would_run_a_word(command):
    assert command.replace("{{ item }}", '"${env:ORCHESTRATOR_VALUE_1}"') in render(command, "a", shell="pwsh").command


@pytest.mark.parametrize("mark", ["'", '"'])
def test_powershell_takes_only_numbers_from_a_here_string_on(mark):
    text = f"$text = @{mark}\nan odd {mark}\n{mark}@\n"
    with pytest.raises(UserError, match="within or after a here-string"):
        render(text + "{{ item }}", "calc", "1", shell="pwsh")
    assert "@\nrun 12\n" in render(text + "run {{ item }}", "12", "1", shell="pwsh").argv[-1]
    assert '$name = "${env:ORCHESTRATOR_VALUE_1}"' in render("$name = {{ item }}\n" + text, "a", shell="pwsh").argv[-1]


def test_a_plain_value_is_written_within_a_word_for_powershell():
    assert render("run --a={{ item }} b#'{{ item }}'", "c", shell="pwsh").command.startswith("run --a=c b#'c'\n")


@pytest.mark.parametrize(
    ("words", "is_code"),
    [
        (["powershell", r".\run.ps1"], True),
        (["PowerShell.exe", "-Command", "run", "-f"], True),
        (["pwsh", "-c", "run"], True),
        (["powershell", "-NoProfile", "-File", "run.ps1", "-c"], False),
        (["pwsh", "run.ps1"], False),
    ],
)
def test_a_list_of_words_that_powershell_reads_as_code_takes_only_plain_values(words, is_code):
    assert render([*words, "{{ item }}"], "a.txt").argv[-1] == "a.txt"
    with pytest.raises(UserError, match="as code") if is_code else nullcontext():
        assert render([*words, "{{ item }}"], "a; b").argv[-1] == "a; b"


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("a {{ item }}", "--%"),
        ("a {{ item }}.b", "-c"),
        ("a '{{ item }}'", "a b"),
        ("a {{ item }}.txt", "a b"),
        ("a {{ item }}", 'a"b'),
        ("a.bat {{ item }}", "a&b"),
    ],
)
def test_powershell_is_refused_what_it_would_alter(command, value):
    with pytest.raises(UserError):
        render(command, value, shell="powershell")


def test_the_path_filter_changes_nothing_on_linux():
    program = spec_of(command="ls {{ '/srv/a' | path }}").program
    assert CompiledProgram(program, Setting("j", 1, None, "t", "node")).render(1, None, 1).command == "ls /srv/a"


@pytest.mark.parametrize(
    ("path", "mapped"),
    [
        ("/srv", "//files/srv/"),
        ("/srv/a/b", "//files/srv/a/b"),
        ("/srv/a/", "//files/srv/a/"),
        ("/srv/fast/a", "F:/a"),
        ("/srv/faster", "//files/srv/faster"),
        ("/srv/../home/ada", "H:/"),
        (r"D:\a\b", "D:/a/b"),
        (r"\\other\share", "//other/share"),
        (r"out\a", "out/a"),
    ],
)
def test_a_path_is_mapped_by_its_longest_start(path, mapped):
    assert on_windows(path, MAP) == mapped


def test_a_path_is_mapped_only_by_whole_names():
    with pytest.raises(UserError, match="/srv2/a is a Linux path"):
        on_windows("/srv2/a", MAP)


def test_an_exit_code_matches_with_or_without_its_sign():
    code = as_signed(2**32 - 1)
    assert code == -1
    assert all(is_among_on_windows(code, frozenset({(one, one)})) for one in (-1, 2**32 - 1))
    assert not is_among_on_windows(code, frozenset({(0, 255)}))


def test_every_signal_of_linux_is_known_by_name():
    assert [parse_signal(name) for name in signal.Signals.__members__] == list(signal.Signals.__members__)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (job(os="Windows", container={"image": "a"}), "error: Windows nodes do not support container"),
        (job(os="Any", scratch=True), "error: Windows nodes do not support scratch"),
        (job("j", task(stopSignal="SIGUSR1"), os="Any"), "error: Windows has nothing like SIGUSR1"),
        (job("j", task(nodes=2), os="Any"), "error: a sub-task that spans nodes needs one system on all of them"),
        (job(os="Any", shell="cmd"), "error: Linux nodes have no cmd"),
        (job("j", task(command="a\nb"), os="Any"), "error: cmd would run only the first line of this command"),
        (job(os="Windows", env={"Path": "a", "PATH": "b"}), "error: Path and PATH are one variable on Windows"),
        (job(os="Windows", env={"Path": "%PATH%;a"}), "warning: %Path% is not expanded in env"),
        (job(os="Windows", env={"Path": {"fromFile": "a"}}), "error: Path cannot be read from a file"),
        (job("j", task(command='a "b"'), os="Windows", wrapper=["w"]), "error: double quotes do not reach cmd"),
        (job("j", task(command="a {{ item }}", sweep={"values": ["b", "c&d"]}), os="Any"), "error: for the item"),
        (job("j", task(os="Windows"), task("p", type="NodePrep")), "error: a NodePrep task runs on every node"),
        (job("j", task(outputs=[{"path": "a", "temporary": True}]), os="Any"), "error: an output cannot be temporary"),
        (job(os="Windows", logEncoding="oem"), 'error: unknown encoding "oem"'),
        (job(os="Windows", logEncoding="hex"), 'error: unknown encoding "hex"'),
        (job("j", task(logEncoding="utf-8")), "warning: logEncoding has no effect on Linux"),
        (job(validExitCodes=[-1]), "warning: no process can exit with these codes"),
        (template(pathMap={"srv": "S:"}), 'error: "srv" is not an absolute Linux path'),
        (template(pathMap={"/srv": r"\files\srv"}), r'error: "\files\srv" is neither a UNC path nor on a drive'),
    ],
)
def test_what_cannot_work_is_refused(manifest, expected):
    (diagnostic,) = said(manifest)
    severity, _, text = expected.partition(": ")
    assert diagnostic.startswith(severity) and text in diagnostic


def test_what_can_work_is_accepted():
    tasks = [
        task("prep", type="NodePrep", os="any"),
        task("linux", container={"image": "a"}, stopSignal="SIGUSR1"),
        task("windows", os="windows", validExitCodes=[-1], nodes=2, stdout="NUL", sweep="1-2", logEncoding="cp1252"),
    ]
    assert said(job("j", *tasks)) == said(template(pathMap=MAP, allowedOwners=[])) == []
