"""What a task gets on a Windows node: its values, variables, paths, secrets and logs."""

import json

import pytest

from tests.support.manifests import cluster, task
from tests.support.workspace import until
from tests.windows.machine import PYTHON
from tests.windows.work import ended, is_up, on_windows, waiter

ECHO = [PYTHON, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


def python(name, source, **fields):
    return task(name, [PYTHON, "-c", f"import os, sys; {source}"], templating=False, **fields)


def logs(workspace, target, *options):
    return workspace.cli("logs", target, *options).stdout


def test_a_list_of_words_carries_any_value(workspace):
    values = ['a & b | "c" ^ %OS% !d!', "ends in\\", "", "café 日本"]
    ended(workspace, on_windows("words", task(command=[*ECHO, "{{ item }}"], sweep={"values": values})))
    assert [json.loads(line) for line in logs(workspace, "words").splitlines()] == [[value] for value in values]


def test_a_batch_file_gets_text_or_does_not_start(workspace):
    (workspace.jobs / "echo.py").write_text(ECHO[-1])
    (workspace.jobs / "tool.cmd").write_text(f"@{PYTHON} echo.py %*\r\n")
    # Only the node can find out that `tool` is a batch file.
    sweep = {"values": ["a b, c", "x & echo > broken-into"]}
    results = ended(workspace, on_windows("batch", task(command=["tool", "{{ item }}"], sweep=sweep)), "Failed")
    assert logs(workspace, "batch/t/1") == '["a b, c"]\n'
    assert (results[1]["reason"], "cmd would read the '&'" in results[1]["message"]) == ("CommandNotStarted", True)
    assert not (workspace.jobs / "broken-into").exists()


def test_words_after_cmd_keep_their_quotes(workspace):
    (workspace.jobs / "my tool.cmd").write_text("@echo [%~1] [%~2]\r\n")
    ended(workspace, on_windows("after-cmd", task(command=["cmd", "/c", "my tool.cmd", "a b"])))
    assert logs(workspace, "after-cmd") == "[a b] []\n"


def test_an_attempt_does_not_get_the_code_page_of_the_last(workspace):
    source = (
        "from ctypes import windll; k = windll.kernel32; print(k.GetConsoleOutputCP()); k.SetConsoleOutputCP(65001)"
    )
    ended(workspace, on_windows("chcp", python("t", source, sweep="1-3"), resources={"max": 1}))
    assert logs(workspace, "chcp") == "437\n" * 3


@pytest.mark.parametrize("files", [{"stdout": "odd/{{ item }}"}, {"outputs": ["odd/{{ item }}"]}])
def test_a_device_or_a_hidden_stream_does_not_pass_for_a_file(workspace, files):
    (workspace.jobs / "odd").mkdir(exist_ok=True)
    odd = task(command="echo a", sweep={"values": ["aux", "12:30"]}, **files)
    device, stream = ended(workspace, on_windows(f"odd-{next(iter(files))}", odd), "Failed")
    assert device["message"].endswith(r"S:\odd\aux has a name that Windows keeps for a device")
    assert r"S:\odd\12:30 has a colon" in stream["message"]


def test_variables_ignore_case(workspace):
    show = python("t", "print(os.environ['colour'], os.environ['CCP_WORKDIR'])", env={"COLOUR": "red"})
    named = python("named", "print('here')", stdout="%colour%.txt")
    ended(workspace, on_windows("variables", show, named, env={"Colour": "blue", "ccp_workdir": "wrong"}))
    assert logs(workspace, "variables/t") == "red S:\\\n"
    assert (workspace.jobs / "blue.txt").read_bytes() == b"here\r\n"


def test_paths_are_mapped_and_command_text_is_not(workspace):
    (folder := workspace.jobs / "inner").mkdir()
    (folder / "in.txt").write_text("read\n")
    source = f"print(os.getcwd(), input(), '{folder}')"
    tasks = [
        python("linux", source, workDir=str(folder), stdin=str(folder / "in.txt")),
        python("windows", "print(os.getcwd())", workDir="T:\\", stdin="NUL", stderr="/dev/null"),
        python("home", "print(os.getcwd() == os.environ['USERPROFILE'])", workDir="~"),
    ]
    ended(workspace, on_windows("paths", *tasks))
    assert logs(workspace, "paths") == f"S:\\inner read {folder}\nT:\\\nTrue\n"


def test_a_path_that_is_not_mapped_fails_with_its_cause(workspace):
    (result,) = ended(workspace, on_windows("unmapped", task(workDir=str(workspace.path))), "Failed")
    assert result["reason"] == "WorkDirMissing"
    assert f"{workspace.path} is a Linux path, and the node's pathMap has no entry for it" in result["message"]


def test_files_on_a_share_are_read_and_written(site, workspace):
    (share := workspace.path / "share").mkdir()
    (share / "a.dat").write_text("a")
    site.machine.mount("unc/files/work", share)
    site.set_template(pathMap={str(workspace.jobs): "S:", "/srv/work": r"\\files\work"})
    files = {"inputs": ["/srv/work/*.dat"], "outputs": ["/srv/work/out/b.txt"], "stdout": "/srv/work/out/b.txt"}
    ended(workspace, on_windows("share", task(command=[*ECHO, "{{ '/srv/work/a.dat' | path }}"], **files)))
    assert (
        json.loads((share / "out/b.txt").read_text()) == json.loads(logs(workspace, "share")) == [r"\\files\work\a.dat"]
    )


def test_items_and_lists_come_in_files(workspace):
    tasks = [
        task("first", "type %ORCHESTRATOR_ITEM_FILE%", sweep={"values": ["a&b", "c"]}),
        task("second", 'type "{{ tasks.first.items | listfile }}"', dependsOn="first"),
    ]
    ended(workspace, on_windows("lists", *tasks))
    assert (logs(workspace, "lists/first"), logs(workspace, "lists/second")) == ("a&bc", "a&b\nc\n")


@pytest.mark.parametrize(("written", "declared"), [("cp437", None), ("cp1252", "cp1252"), ("utf-16", "UTF-16")])
def test_output_is_shown_in_utf8_with_plain_newlines(site, workspace, written, declared):
    source = (
        f"text = 'd\\xe9j\\xe0\\r\\nvu \\xfc\\r\\n'.encode('{written}'); os.write(1, text); os.write(2, text); exit(1)"
    )
    encoding = {"logEncoding": declared} if declared else {}
    ended(workspace, on_windows(written, python("t", source, stderr=f"{written}.err"), **encoding), "Failed")
    assert logs(workspace, written) == logs(workspace, written, "--stderr") == "déjà\nvu ü\n"
    assert "<code>vu ü</code>" in site.page(f"jobs/{written}")
    assert (workspace.jobs / f"{written}.err").read_bytes() == "déjà\r\nvu ü\r\n".encode(written)


@pytest.mark.parametrize("encoding", ["cp437", "utf-16-le"])
def test_a_secret_is_passed_and_masked(workspace, encoding):
    (workspace.jobs / "token").write_bytes("s\u00e9same\r\n".encode())
    source = f"token = os.environ['TOKEN']; os.write(1, (token + str(len(token))).encode('{encoding}'))"
    secret = {"token": {"fromFile": str(workspace.jobs / "token")}}
    ended(workspace, on_windows(f"secret-{encoding}", python("t", source), env=secret, logEncoding=encoding))
    assert logs(workspace, f"secret-{encoding}") == "***6"


def test_a_secret_in_a_code_page_is_refused(workspace):
    (workspace.jobs / "ansi").write_bytes("s\u00e9same".encode("cp1252"))
    (result,) = ended(workspace, on_windows("ansi", task(command="echo a"), env={"A": {"fromFile": "ansi"}}), "Failed")
    assert (result["reason"], result["message"].endswith("save it as UTF-8")) == ("FileNotOpened", True)


def test_a_task_is_stopped_at_its_run_time(workspace):
    (result,) = ended(workspace, on_windows("late", waiter("late", runTime="2s")), "Failed")
    assert result["reason"] == "RunTimeExceeded"


def test_a_service_comes_up_and_is_stopped(site, workspace):
    ready = [PYTHON, "-c", "open('service.up').close(); open('probed', 'w')"]
    workspace.put(on_windows("service", waiter("service", type="Service", ready=ready), resources={"max": 1}))
    is_up(workspace, "service")
    until((workspace.jobs / "probed").exists, "the ready command")
    workspace.cli("finish", "service")
    workspace.reaches("Finished", "service")
    assert (workspace.jobs / "service.stopping").exists()


def test_a_missing_program_is_named(workspace):
    (result,) = ended(workspace, on_windows("missing", task(command=["no-such-tool"])), "Failed")
    assert result["message"].startswith("could not start no-such-tool: not found on its PATH")


def test_doctor_tries_the_node_from_the_controller(workspace):
    findings = workspace.json("doctor", "--nodes", "--timeout", "60s", status=None)["items"]
    of_node = {one["check"]: one["result"] for one in findings if one["subject"] == "pc"}
    assert of_node == dict.fromkeys(("node", "version", "clock", "folder", "accounts", "task"), "ok")


def test_tasks_run_under_limits_and_a_capped_log(workspace):
    """Wine accepts a Job Object's limits, and does not apply them."""
    workspace.put(cluster(enforce=["memory", "cores"], maxLogSize="4Ki"))
    workspace.cli("sync")
    ended(workspace, on_windows("limited", python("t", "print(*range(500_000), sep='\\n')", memory="512Mi")))
    log = logs(workspace, "limited")
    assert (log[:4], log[-7:], len(log) <= 4096, "left out" in log) == ("0\n1\n", "499999\n", True, True)
    assert "with a Job Object for each attempt" in workspace.cli("describe", "node", "pc").stdout
