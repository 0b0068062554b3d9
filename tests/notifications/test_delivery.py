"""A real controller that delivers to real servers, amid refusals, hangs and kills."""

import http.client
import re
from contextlib import closing

import pytest

from orchestrator.controller.api.reads import read_for
from orchestrator.host import sockets
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from tests.support.manifests import cluster, job, task, text_of
from tests.support.workspace import PROJECT, until

pytestmark = pytest.mark.slow

ADA = ["ada@example.org"]


@pytest.fixture
def mail(make_mail, workspace):
    server = make_mail()
    workspace.env |= {"SSL_CERT_FILE": str(server.ca_file), "no_proxy": "127.0.0.1"}
    return server


def site(mail, hook, *rules, **spec):
    # Tests make the hook hang for as long as their jobs take, and count its requests.
    channels = {"mail": {"email": mail.settings}, "hook": {"webhook": {"url": hook.url}, "timeout": "5m"}}
    return cluster(channels=channels, notify=list(rules), url="https://batch.example.org/", **spec)


def owed(workspace):
    with closing(Reader(open_for_reading(workspace.state))) as reader:
        return reader.notices()


def channel(workspace, name):
    return next(one for one in workspace.get("api/v1/status")[1]["channels"] if one["name"] == name)


def metrics(workspace):
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = sockets.connect(workspace.state / "controller.sock")
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def test_run_delivers_what_it_owes_before_it_exits(workspace, mail, hook):
    command = "[ {{ item }} != B ] || { seq 5000 >&2; printf '\\033[31mno reads\\n' >&2; exit 3; }"
    rules = [{"when": ["Failed"], "channel": "mail", "to": ADA}, {"when": ["Started", "Failed"], "channel": "hook"}]
    sweep = task("align", command, sweep={"values": ["A", "B"]})
    workspace.run(site(mail, hook), job("j", sweep, notify=rules), status=1)
    assert [body["event"] for body in hook.bodies] == ["Started", "Failed"]
    assert (mail.recipients, owed(workspace)) == ([ADA], [])
    assert mail.text == hook.bodies[1]["text"]
    for words in (
        "1 finished, 1 failed",
        "align/2 (B)",
        "| 5000\n  | no reads\n",
        "https://batch.example.org/jobs/1\n",
    ):
        assert words in mail.text


def test_run_leaves_what_a_dead_channel_is_owed_to_the_next_controller(workspace, mail, hook):
    hook.status = 503
    documents = site(mail, hook), job(notify=[{"when": ["Finished"], "channel": "hook"}])
    assert "1 notice for the channel hook will be sent by the next controller" in workspace.run(*documents).stderr
    assert "hook (webhook), 1 notice waiting" in workspace.cli("status", status=3).stdout
    hook.status = 200
    workspace.run(*documents)
    assert (owed(workspace), len({body["id"] for body in hook.bodies})) == ([], 1)


def test_a_mailbox_that_refuses_makes_no_repeats_for_the_others_across_restarts(workspace, mail, hook):
    mail.refused = {"bob@example.org"}
    documents = site(mail, hook), job(notify=[{"when": ["Finished"], "channel": "mail", "to": [*ADA, *mail.refused]}])
    workspace.run(*documents)
    mail.refused = set()
    workspace.run(*documents)
    assert (mail.recipients, owed(workspace)) == ([ADA, ["bob@example.org"]], [])


def test_validate_checks_channels_against_the_cluster_in_force(workspace, mail, hook):
    manifest = workspace.path / "alone.yaml"
    manifest.write_text(text_of(job(notify=[{"when": ["Failed"], "channel": "hok"}])))
    assert "cannot be checked" in workspace.cli("validate", manifest).stdout
    workspace.run(site(mail, hook), job())
    assert 'did you mean "hook"' in workspace.cli("validate", manifest, status=1).stdout


def test_a_controller_that_is_killed_while_it_sends_sends_again_with_the_same_id(workspace, mail, hook):
    hook.answers.clear()
    workspace.put(site(mail, hook), job(notify=[{"when": ["Started", "Finished"], "channel": "hook"}]))
    workspace.serve()
    workspace.reaches("Finished")
    until(lambda: hook.requests)
    workspace.kill()
    hook.answers.set()
    workspace.serve()
    until(lambda: not owed(workspace))
    first, again, last = hook.bodies
    assert (first == again, last["event"], last["id"] != first["id"]) == (True, "Finished", True)


def test_a_burst_makes_few_mails_while_a_dead_channel_shows_and_delays_nothing(workspace, mail, hook):
    hook.answers.clear()
    hook.status = 503
    workspace.put(
        site(mail, hook, {"when": ["Failed"], "channel": "hook"}, {"when": ["Failed"], "channel": "mail", "to": ADA})
    )
    workspace.serve()
    workspace.put(*(job(f"j{number}", task(command="false")) for number in range(200)))
    until(lambda: len(set(re.findall(r"msg_\w+", mail.text))) == 200, "a mail about every job")
    assert len(mail.messages) <= 6
    assert (channel(workspace, "hook")["waiting"], len(hook.requests)) == (200, 1)
    hook.answers.set()
    until(lambda: "answered 503" in channel(workspace, "hook")["error"])
    assert re.search(r"Channel: +hook \(webhook\), 200 notices waiting; failing since", workspace.cli("status").stdout)
    exposed = metrics(workspace)
    assert 'orchestrator_channel_failing{channel="hook"} 1.0' in exposed
    rules = (PROJECT / "docs/prometheus-alerts.yml").read_text()
    assert [name for name in re.findall(r"orchestrator_\w+", rules) if f"\n{name}" not in exposed] == []
    hook.status = 200
    workspace.cli("notify", "test", "hook")
    until(lambda: not owed(workspace))
    assert len({body["id"] for body in hook.bodies if body["event"] == "Failed"}) == 200


def test_notify_test_prints_what_went_wrong(workspace, mail, hook):
    workspace.cli("notify", "test", "mail", status=3)
    workspace.put(site(mail, hook))
    workspace.serve()
    assert "add --to ADDRESS" in workspace.cli("notify", "test", "mail", status=1).stderr
    assert 'did you mean "mail"' in workspace.cli("notify", "test", "male", status=1).stderr
    mail.refused = {"bob@example.org"}
    assert "550 no such mailbox" in workspace.cli("notify", "test", "mail", "--to", "bob@example.org", status=1).stderr
    workspace.stop()
    workspace.cli("notify", "test", "Mail", "--to", *ADA)
    assert [message["Subject"] for message in mail.messages] == ["[cluster] Test: Channel mail works"]


def test_trouble_is_told_although_nothing_can_be_saved(workspace, mail, hook):
    workspace.put(site(mail, hook, {"when": ["ControllerTrouble"], "channel": "hook"}))
    workspace.serve()
    workspace.cli("sync")
    workspace.state.rename(workspace.path / "gone")  # deleting it would race with a runner that is starting
    workspace.controller.wait(60)
    assert "StateLost" in hook.bodies[-1]["text"] and hook.bodies[-1]["job"] is None


def test_other_users_see_only_the_names_and_kinds_of_channels(workspace, mail, hook):
    workspace.run(site(mail, hook, {"when": ["NodeLost"], "channel": "mail", "to": ADA}), job())
    with closing(Reader(open_for_reading(workspace.state))) as reader:
        spec = read_for("ada", False, reader, "header", []).cluster["spec"]
    assert spec == {"url": "https://batch.example.org/", "channels": {"mail": {"email": {}}, "hook": {"webhook": {}}}}


def test_hpc_packs_notices_carry_over_from_xml_and_flags(workspace, mail, hook):
    workspace.put(site(mail, hook))
    workspace.serve()
    workspace.cli("sync")
    xml = workspace.path / "j.xml"
    attributes = 'NotifyOnStart="false" NotifyOnCompletion="true" EmailAddress="ada@example.org; bob@example.org"'
    xml.write_text(f'<Job Name="x" {attributes}><Tasks><Task CommandLine="true"/></Tasks></Job>')
    imported = workspace.cli("import", xml, "-o", "json")
    assert (imported.stderr, '"bob@example.org"' in imported.stdout) == ("", True)
    workspace.cli("hpc", "job", "new", "/notifyonstart:true", "/emailaddress:ada@example.org")
    workspace.cli("hpc", "job", "modify", "1", "/notifyoncompletion:true")
    workspace.cli("hpc", "job", "add", "1", "true")
    workspace.cli("hpc", "job", "submit", "/id:1")
    until(lambda: "Started: " in mail.text and "Finished: " in mail.text)
    exported = workspace.cli("export", "1", "-o", "xml")
    assert (exported.stderr, 'NotifyOnCompletion="true"' in exported.stdout) == ("", True)
