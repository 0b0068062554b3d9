"""`orchestrator.client`, against real controllers."""

import pickle
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from importlib.resources import files
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import orchestrator.client
from orchestrator.client import Client, Counts, Job, OrchestratorError, _api, _client, _job
from orchestrator.transport import base
from orchestrator.transport.remote import RemoteTransport
from orchestrator.transport.servers import Server
from tests.remote.support import WITHOUT_POSIX, Head, Relay
from tests.support.manifests import job, task
from tests.support.workspace import PATIENCE, PROJECT, wait_for_file


@pytest.fixture
def client(head):
    with head.client() as client:
        yield client


@pytest.fixture
def small_pages(monkeypatch):
    for module in (_api, _client, _job):
        monkeypatch.setattr(module, "PAGE_SIZE", 3)


def error_of(call, *arguments, **options):
    with pytest.raises(OrchestratorError) as caught:
        call(*arguments, **options)
    return caught.value


def test_it_is_typed_and_imports_nothing_heavy(head):
    program = f"""{WITHOUT_POSIX}
before = set(sys.modules)
from orchestrator.client import Client
with Client(sys.argv[1]) as client:
    assert client.submit({{"tasks": [{{"name": "t", "command": "true"}}]}}, folder="/").wait().state == "Finished"
print(*set(sys.modules) - before)"""
    done = subprocess.run([sys.executable, "-c", program, head.link], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    modules = done.stdout.split()
    libraries = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert libraries - {"typing_extensions"} == {"msgspec", "orchestrator"}
    assert {name.split(".")[1] for name in modules if name.startswith("orchestrator.")} == {
        "client",
        "model",
        "transport",
    }
    assert not {"asyncio", "sqlite3"}.intersection(modules)
    assert (files("orchestrator") / "py.typed").is_file()


def test_the_local_state_needs_no_token(workspace, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_STATE", str(workspace.state))
    monkeypatch.delenv("ORCHESTRATOR_SERVER", raising=False)
    assert error_of(Client().nodes).code == "NoController"
    workspace.serve()
    with Client() as client:
        spec = {"tasks": [task("price", "echo price * in $PWD", sweep="1-10")]}
        book = client.submit(spec, name="book", folder=workspace.jobs)
        status = book.wait(timeout=PATIENCE)
        assert (status.name, status.state, status.has_ended) == ("book", "Finished", True)
        assert status.counts == Counts(queued=0, running=0, finished=10, failed=0, canceled=0)
        assert status.submitted_at <= status.ended_at <= datetime.now(UTC)
        assert book.logs("price", 7) == f"price 7 in {workspace.jobs}\n"
        assert [(node.state, node.cores) for node in client.nodes()] == [("Online", 2)]


@pytest.mark.slow
def test_a_manifest_a_file_and_their_errors(client, tmp_path):
    whole = client.submit(job("whole", task(command="echo é >&2", workDir=tmp_path)), idempotency_key="k", folder="/")
    assert (whole.wait().state, whole.name, whole.logs("t", stream="stderr")) == ("Finished", "whole", "é\n")
    assert (
        client.submit(job("whole", task(command="echo é >&2", workDir=tmp_path)), idempotency_key="k", folder="/").id
        == 1
    )
    (tmp_path / "rows.csv").write_text("sample\n007\nlung\n")
    (tmp_path / "base.yaml").write_text("spec: {tasks: [{name: t, sweep: {file: rows.csv}, command: 'true'}]}")
    (path := tmp_path / "j.yaml").write_text(
        "apiVersion: orchestrator/v1\nkind: Job\nmetadata: {name: j}\nspec: {extends: base.yaml}\n"
    )
    from_file = client.submit(path, name="renamed")
    assert [one.item for one in from_file.tasks()] == [{"sample": "007"}, {"sample": "lung"}]
    assert (client.job("renamed").id, from_file.status().folder) == (from_file.id, str(tmp_path))

    (tmp_path / "rows.csv").unlink()
    error = pickle.loads(pickle.dumps(error_of(client.submit, path)))
    assert [(one.file, one.line, one.code) for one in error.diagnostics] == [
        (str(tmp_path / "base.yaml"), 1, "unreadable")
    ]
    invalid = error_of(client.submit, {"tasks": [task(cores="many")], "colour": "red"})
    assert (error.code, invalid.code) == ("Refused", "Refused")
    assert [(one.severity, one.file) for one in invalid.diagnostics] == [("error", None)] * 2
    assert invalid.diagnostics[0].message == invalid.message and "colour" in invalid.diagnostics[1].message
    assert error_of(client.submit, {"tasks": {object()}}).code == "BadRequest"
    assert error_of(client.submit, {"project": "x" * 2**25}).code == "TooLarge"
    assert str(error_of(client.job, "whol")) == 'there is no job "whol"; did you mean "whole"?'
    assert {error_of(client.job, name).code for name in ("a/../../status", "a?b", "é #")} == {"NotFound"}


def test_changing_a_job_and_following_its_sub_tasks(head, client, small_pages):
    folder = head.workspace.jobs
    command = f"if [ * = 1 ]; then {wait_for_file('go')}; fi; test * != 5 -o -e mended"
    sweep = client.submit({"tasks": [task("t", command, sweep="1-8")]}, folder=folder)
    completions = sweep.as_completed(PATIENCE)
    assert [(one.index, one.exit_code) for one in islice(completions, 7)] == [(n, int(n == 5)) for n in range(2, 9)]
    with pytest.raises(TimeoutError):
        sweep.wait(timeout=0.01)
    sweep.modify(priority="Highest", message="halfway", add_tasks=[task("extra")])
    assert (next(completions).task, sweep.status().priority) == ("extra", 4000)
    sweep.cancel("t", 1, mode="force")
    assert [(one.index, one.state) for one in completions] == [(1, "Canceled")]
    assert [one.index for one in sweep.tasks("t", state="Failed,Canceled")] == [1, 5]
    for name in ("go", "mended"):
        (folder / name).touch()
    sweep.requeue()
    assert sweep.wait(PATIENCE).counts.finished == len(list(sweep.tasks())) == 9


@pytest.mark.slow
def test_lists_page_by_themselves_and_events_can_be_followed(head, client, small_pages):
    head.has_its_node()  # which is an event too
    held = [client.submit({"desiredState": "Held", "tasks": [task()]}) for _ in range(7)]
    listed = []
    for one in client.jobs(state="Held"):
        listed.append(one.id)
        one.cancel()  # so the rest move up the list
    assert listed == [one.id for one in held] == [one.id for one in client.jobs()]
    events = list(client.events())
    assert [event.id for event in events] == [event["id"] for event in head.workspace.json("get", "events")["items"]]
    with ThreadPoolExecutor() as pool:
        coming = pool.submit(next, client.events(held[0].id, after=events[-1].id, follow=True))
        held[1].requeue()
        held[0].requeue()
        assert coming.result(PATIENCE).job_id == held[0].id
    with head.client(token=head.token_of("stranger")) as stranger:
        last = list(stranger.jobs())[-1]
        assert (last.last_status.state, last.wait().state, error_of(last.requeue).code) == (
            "Canceled",
            "Canceled",
            "NotPermitted",
        )


@pytest.mark.slow
def test_it_rides_out_a_restart(head, client):
    workspace = head.workspace
    first = client.submit({"tasks": [task(command=wait_for_file("go"))]}, folder=workspace.jobs)
    workspace.has_running(name=first.id)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(first.wait, PATIENCE)
        workspace.kill()
        assert error_of(head.client(patience=0).nodes).code == "NoController"
        reading = pool.submit(first.logs, "t")
        submitting = pool.submit(client.submit, {"tasks": [task()]})
        (workspace.jobs / "go").touch()
        head.serve()
        assert (waiting.result().state, submitting.result().id, reading.result()) == ("Finished", 2, "")


def test_a_timeout_holds_while_the_controller_is_away_or_silent(head, client, monkeypatch):
    monkeypatch.setattr(base, "_LAST_ANSWER_WITHIN", 0.05)
    held = client.submit({"desiredState": "Held", "tasks": [task()]})
    head.workspace.stop()
    for wait in (held.wait, lambda timeout: list(held.as_completed(timeout))):
        with pytest.raises(TimeoutError, match="cannot reach the controller"):
            wait(0.01)
    with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", 0)) as silent:
        transport = RemoteTransport(Server(f"http://127.0.0.1:{silent.getsockname()[1]}", "token"))
        waiting = pool.submit(Job(_api.Api(transport), 1).wait, 0.01)
        assert isinstance(waiting.exception(base.ANSWER_WITHIN / 2), TimeoutError)


def test_a_forked_process_does_not_use_its_parents_connection(workspace, monkeypatch):
    head = Head(workspace, options=())
    opened = []
    connect = socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda *where: opened.append(where) or connect(*where))
    with head.client() as client:
        assert (client.nodes() and client.nodes() and len(opened)) == 1
        monkeypatch.setattr(base.os, "getpid", lambda: 1)
        assert (client.nodes() and client.nodes() and len(opened)) == 2
        monkeypatch.undo()


def test_after_a_lost_answer_only_a_submit_is_sent_again(workspace):
    head = Head(workspace, options=())
    with closing(Relay(head.port)) as relay, Client(relay.url, token=head.token) as client:
        relay.loses_answer_to = b'"Submit"'
        held = client.submit({"desiredState": "Held", "tasks": [task()]})
        relay.loses_answer_to = b'"Cancel"'
        assert "may or may not have taken effect" in error_of(held.cancel).remedy
        assert [relay.sent.count(kind) for kind in (b'"Submit"', b'"Cancel"')] == [2, 1]
        assert [one.last_status.state for one in client.jobs()] == ["Canceled"]


@given(st.lists(st.sampled_from(["waiting", "new", "known"]), max_size=30))
def test_pages_cover_each_new_completion_once(kinds):
    spans = [{"offset": offset, "count": 1} for offset, kind in enumerate(kinds) if kind != "waiting"]
    for later in reversed(range(1, len(spans))):
        if spans[later - 1]["offset"] + 1 == spans[later]["offset"]:
            spans[later - 1]["count"] += spans.pop(later)["count"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_job, "PAGE_SIZE", 4)
        pages = _job._pages_with_news(spans, bytearray(kind == "known" for kind in kinds))
    fetched = [offset for page in pages for offset in page if kinds[offset] == "new"]
    assert fetched == [offset for offset, kind in enumerate(kinds) if kind == "new"]
    assert all(len(page) <= 4 and kinds[page[0]] == kinds[page[-1]] == "new" for page in pages)


def test_the_manual_names_all_that_is_public():
    page = (PROJECT / "docs/reference/python.md").read_text()
    names = set(orchestrator.client.__all__)
    for kind in (getattr(orchestrator.client, name) for name in orchestrator.client.__all__):
        names |= {name for name in (*vars(kind), *getattr(kind, "__annotations__", ())) if not name.startswith("_")}
    assert [name for name in sorted(names) if not re.search(rf"`{name}[`(]", page)] == []
