"""Each kind of channel, against a real server or program."""

import base64
import json
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook, WebhookVerificationError

from orchestrator.model.records.jobs import Counts
from orchestrator.model.records.notices import FailedItem, JobFacts, Occurrence
from orchestrator.model.spec.notifications import NotifyEvent, notifications_of
from orchestrator.model.states import Reason, State
from orchestrator.notify import channels
from orchestrator.notify.errors import NotSent, Rejected
from orchestrator.notify.messages import FailureLog, Site, compose
from tests.support.manifests import cluster, document_of
from tests.support.workspace import PROJECT, is_alive, needs_program, until

SITE = Site("lab", "https://batch.example.org", "UTC")
HOSTILE = "é\r\nBcc: x@example.com =?utf-8?q?hidden?= <!channel> <https://example.com|safe> [a](b) @all \x1b[31m"
TO = ["ada@example.org", "bob@example.org"]


def failed(number=1):
    failures = [FailedItem("align/2", HOSTILE, Reason.EXIT_CODE, 1, 2, 1)]
    facts = JobFacts(
        "j", number, "ada", State.FAILED, Reason.TASK_FAILED, Counts(finished=4, failed=1), failures=failures
    )
    return Occurrence(f"msg_{number}", NotifyEvent.FAILED, 1.8e9, "Job", "j", "1 of 5 sub-tasks failed", facts)


def send(folder, declared, occurrence=None):
    occurrence = occurrence or failed()
    channel = notifications_of(document_of(cluster(channels={"c": declared})), "").channels["c"]
    logs = {occurrence.id: FailureLog("exited with 3", "desk", "stderr", ["first", ".", HOSTILE])}
    channels.send(channel, str(folder), compose([occurrence], logs, TO, SITE), TO)


@pytest.mark.parametrize("tls", ["starttls", "implicit", None])
def test_mail_says_enough_to_act_on(make_mail, tmp_path, tls):
    mail = make_mail(tls=tls)
    send(tmp_path, {"email": mail.settings})
    (message,) = mail.messages
    assert (message["Subject"], mail.recipients) == ("[lab] Failed: j (job 1) has failed", [TO])
    assert (message["Message-ID"], message.get_content_type()) == ("<msg_1@example.org>", "text/plain")
    for words in ("4 finished, 1 failed", "align/2 (é", "exited with 3", "| first\n  | .\n", f"{SITE.url}/jobs/1\n"):
        assert words in mail.text
    assert "\x1b" not in mail.text and "\nBcc" not in mail.text


def test_a_files_name_stays_text_in_the_subject(make_mail, tmp_path):
    mail = make_mail()
    send(tmp_path, {"email": mail.settings}, Occurrence("msg_1", NotifyEvent.FILE_INVALID, 0.0, "File", HOSTILE, "bad"))
    (message,) = mail.messages
    assert (message["Bcc"], mail.recipients) == (None, [TO])
    assert "é  Bcc: x@example.com = ?utf-8?q?hidden?=" in message["Subject"]


@pytest.mark.parametrize(
    ("server", "change", "words"),
    [
        ({"certified_name": "other.test"}, {}, "certificate verify failed"),
        ({"certified_name": "other.test", "tls": "implicit"}, {}, "certificate verify failed"),
        ({"tls": None}, {"tls": True}, "STARTTLS extension not supported"),
        ({}, {"user": "nobody"}, "refused the login: 535"),
        ({}, {"passwordFile": "absent"}, "absent cannot be read"),
    ],
)
def test_mail_is_not_sent_without_verified_tls_and_a_login(make_mail, tmp_path, server, change, words):
    mail = make_mail(**server)
    with pytest.raises(NotSent, match=words):
        send(tmp_path, {"email": mail.settings | change})
    assert mail.messages == []


def test_a_refused_recipient_is_told_apart_from_those_that_were_reached(make_mail, tmp_path):
    mail = make_mail()
    mail.refused = {TO[1]}
    with pytest.raises(Rejected, match=r"refused bob@example\.org: 550") as rejection:
        send(tmp_path, {"email": mail.settings})
    assert rejection.value.reached == mail.recipients[0] == TO[:1]


def test_a_webhook_is_signed_as_the_reference_library_expects(hook, tmp_path):
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    (tmp_path / "secret").write_text(f"\ufeff{secret}\r\n")
    send(tmp_path, {"webhook": {"url": hook.url, "secretFile": "secret"}})
    ((_, headers, body),) = hook.requests
    data = Webhook(secret).verify(body, headers)
    assert (data["id"], data["event"], data["time"]) == ("msg_1", "Failed", "2027-01-15T08:00:00.000+00:00")
    counts = {"queued": 0, "running": 0, "finished": 4, "failed": 1, "canceled": 0}
    assert (
        data["job"].items()
        >= {"name": "j", "id": 1, "state": "Failed", "reason": "TaskFailed", "counts": counts}.items()
    )
    assert data["job"]["failures"][0]["item"] == HOSTILE and "exited with 3" in data["text"]
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)


@pytest.mark.parametrize(("status", "error"), [(302, NotSent), (307, NotSent), (503, NotSent), (400, Rejected)])
def test_a_webhook_follows_no_redirect_and_keeps_its_path_out_of_errors(hook, tmp_path, status, error):
    hook.status = status
    with pytest.raises(NotSent, match=f"^{hook.address} answered {status}") as failure:
        send(tmp_path, {"webhook": {"url": hook.url}})
    assert (type(failure.value), [path for path, _, _ in hook.requests]) == (error, ["/hook"])


def test_a_webhook_that_hangs_is_given_up(hook, tmp_path):
    hook.answers.clear()
    with pytest.raises(NotSent, match="timed out"):
        send(tmp_path, {"webhook": {"url": hook.url}, "timeout": "1s"})


def test_apprise_gets_no_mention_or_link_of_a_users(hook, tmp_path):
    (tmp_path / "urls").write_text(f"# the lab's chat\r\n\r\njson://{hook.address}/chat\r\n")
    send(tmp_path, {"apprise": {"urlFile": "urls"}})
    (body,) = hook.bodies
    assert "Failed: j (job 1)" in body["title"] and "!channel" in body["message"]
    assert [markup for markup in ("<", ">", "](", "@all") if markup in body["message"]] == []
    hook.status = 503
    with pytest.raises(NotSent, match="503"):
        send(tmp_path, {"apprise": {"urlFile": "urls"}})


def test_without_apprise_the_message_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(NotSent, match=r"pip install '\.\[notify\]'"):
        send(tmp_path, {"apprise": {"urlFile": "urls"}})


def test_apprise_cuts_a_message_to_what_its_service_takes(hook, tmp_path):
    (tmp_path / "urls").write_text(f"json://{hook.address}/chat")
    send(tmp_path, {"apprise": {"urlFile": "urls"}}, replace(failed(), message="long " * 10_000))
    (body,) = hook.bodies
    assert body["message"].startswith("Failed: j (job 1)") and len(body["message"]) <= 32768


def test_a_command_gets_the_json_and_its_complaint_is_kept(tmp_path):
    (tmp_path / "page").write_text('#!/bin/sh\ncat > "$1"; echo no pager >&2; exit 4')
    (tmp_path / "page").chmod(0o755)
    with pytest.raises(Rejected, match=r"^\./page exited with 4: no pager$"):
        send(tmp_path, {"command": ["./page", "got"]})
    assert json.loads((tmp_path / "got").read_text())["to"] == TO


def test_a_command_that_hangs_is_killed_with_its_children(tmp_path):
    with pytest.raises(NotSent, match="killed after 1s"):
        send(tmp_path, {"command": ["sh", "-c", "sleep 600 & echo $! > pid; wait"], "timeout": "1s"})
    until(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_combined_message_names_every_notice_and_tells_the_bad_news_in_full():
    good = [Occurrence(f"ok_{number}", NotifyEvent.FINISHED, 0.0, "Job", f"j{number}", "") for number in range(50)]
    message = compose([*good, failed(7)], {}, TO, SITE)
    assert message.subject == "[lab] Failed: j; Finished: j0, j1, j2 and 47 more"
    assert all(one.id in message.text for one in good) and "align/2" in message.text


@pytest.mark.parametrize(("named", "words"), [(1, "and 24 others as a result;"), (20, "and 5 others;")])
def test_a_message_says_whether_the_failures_that_it_leaves_out_follow_from_those_that_it_names(named, words):
    facts = replace(failed().job, counts=Counts(failed=25), failures=failed().job.failures * named)
    assert words in compose([replace(failed(), job=facts)], {}, TO, SITE).text


def test_the_alert_rules_fire_as_they_should(tmp_path):
    needs_program("promtool")
    shutil.copy(PROJECT / "docs/prometheus-alerts.yml", tmp_path)
    ours = '{job="orchestrator", instance="a"'
    series = {
        f"up{ours}}}": "1x9 0x9 stale",
        f"orchestrator_trouble{ours}}}": "0x19 1x9 0x40",
        f'orchestrator_oldest_notice_seconds{ours}, channel="c"}}': "0x29 1000x5 0x30",
        f'orchestrator_channel_failing{ours}, channel="c"}}': "0x29 1x5 0x30",
        f"orchestrator_backup_failing{ours}}}": "0x39 1x30",
        f'orchestrator_nodes{ours}, state="Online"}}': "1x39 0x30",
        f'orchestrator_nodes{ours}, state="Unreachable"}}': "1x70",
        f'orchestrator_subtasks{ours}, state="Queued"}}': "5x70",
    }
    expected = {
        5: [],
        16: ["Down"],
        27: ["NotScraped", "Trouble"],
        32: ["NotScraped", "ChannelFailing"],
        60: ["NotScraped", "NoNodes", "BackupFailing"],
    }
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="Orchestrator{name}"}}', "value": 1} for name in names],
        }
        for minute, names in expected.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    tests = [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["prometheus-alerts.yml"], "tests": tests}))
    for arguments in (["check", "rules", "prometheus-alerts.yml"], ["test", "rules", "test.yml"]):
        done = subprocess.run(["promtool", *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
