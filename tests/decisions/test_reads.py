"""The queries that the controller answers for those who cannot open the store."""

import inspect
import json
import os
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import asdict, replace

from orchestrator.controller.api import public_fields
from orchestrator.controller.api.reads import UsersReader, read_for
from orchestrator.manifest.schema import schema_files
from orchestrator.model.errors import NotPermitted, UserError
from orchestrator.model.records.cluster import Header
from orchestrator.model.records.mixes import Mix
from orchestrator.store.job_lists import JobSelection
from orchestrator.store.reader import Reader
from orchestrator.store.remote import QueryName, RemoteReader
from orchestrator.views.status_ranges import StatusRanges
from tests.support.manifests import cluster, job, job_template, task
from tests.support.releases import unpack_first_release

OF_ONE_JOB = {
    "versions": [1],
    "revisions": [1],
    "revised_manifest": [1, 1, False],
    "tasks": [1],
    "task": [1, "t"],
    "status": [1, 1, 1],
    "live_attempts": [1],
    "ended_attempts": [1, 1, 1, 3],
    "ended_since": [1, 0.0],
    "result_files": [1, 1, 1, 3],
    "failure_groups": [1, 5],
    "failures_like": [1, 1, 1],
}
FOR_ADMINISTRATORS = {"snapshot": [], "job": [1], "children": ["j"], "digest": [1], "last_event_id": []}
ARGUMENTS = {
    "past_jobs": [0, 10],
    **OF_ONE_JOB,
    **FOR_ADMINISTRATORS,
    "declaration": ["Job/j"],
    "record": [1],
    "newest_run": ["j"],
    "run_for": ["j", None, None],
    "latest_runs": ["j", 5],
    "job_page": ["", "", "", "id", 0, 5],
    "job_list": [JobSelection(is_counted=True)],
    "usage": [0, "owner", 2e9],
    "metadata": [1],
}
READ_AS_FIRST_RELEASE = """
import json, sys
from orchestrator.store.remote import RemoteReader

answers = json.load(sys.stdin)
reader = RemoteReader(lambda query, arguments: json.dumps(answers[query]))
for job in (*reader.snapshot().jobs, reader.job(1)):
    print([job.tasks[0].numbering.index(number) for number in range(1, 401)])
"""


@pytest.fixture
def store(rig):
    rig.put(cluster(env={"KEY": "secret"}, timezone="UTC"), job_template("spare"))
    rig.put(job("j", task(sweep="1-4", outputs=["f*"])))
    rig.fail(rig.running[0])
    rig.end(rig.running[0])
    return rig.store


def remote(store, user):
    return RemoteReader(lambda *query: msgspec.json.encode(read_for(user, user == "root", store, *query)))


def with_new_field(record):
    """Returns the record as a later release might have it, with a secret in a field that no list names."""
    kind = msgspec.defstruct("Later", [("added", str, "")], bases=(type(record),))
    return kind(**asdict(record), added="secret")


def test_a_new_field_of_a_record_is_private(store):
    record = store.record(1)
    cases = [
        (public_fields.public_job, with_new_field(record)),
        (public_fields.public_job, replace(record, source=with_new_field(record.source))),
        (public_fields.public_allocation, with_new_field(store.allocations()[0])),
        (public_fields.public_node, with_new_field(store.nodes()[0])),
        (public_fields.public_header, with_new_field(Header())),
        (public_fields.public_header, Header(cluster={"spec": {"added": "secret"}})),
        (public_fields.public_declaration, with_new_field(store.declaration("Job/j"))),
        (public_fields.public_config_object, with_new_field(next(iter(store.config_objects().values())))),
        (public_fields.public_event, with_new_field(store.events()[0][1])),
    ]
    for make_public, private in cases:
        assert b"secret" in msgspec.json.encode(private)
        assert b"secret" not in msgspec.json.encode(make_public(private)), private


def test_other_users_see_every_setting_of_the_cluster_but_its_env_rules_and_backups():
    settings = json.loads(schema_files()["cluster.json"])["properties"]["spec"]["properties"]
    settings["channels"] = {"page": {"command": ["/bin/page", "ops"], "timeout": "5s"}}
    shown = public_fields.public_header(Header(cluster={"spec": settings})).cluster["spec"]
    assert (settings.keys() - shown.keys(), shown["channels"]) == (
        {"env", "notify", "backup"},
        {"page": {"command": []}},
    )


def test_only_its_owner_sees_a_jobs_messages_and_paths(store):
    record = store.record(1)
    assert remote(store, "ada").record(1) == record
    assert store.records([9, 1]) == store.records([1], with_queued=False) == [record]
    source = replace(record.source, folder="", file=None)
    withheld = replace(record, source=source, message="", revision=0, keeps_revisions=False, is_withheld=True)
    for reader in (remote(store, "bob"), UsersReader("bob", store)):
        assert reader.record(1) == reader.newest_run("j") == reader.run_for("j", None, None) == withheld
        assert reader.records([9, 1]) == [withheld]
        assert reader.jobs() == reader.active_jobs() == reader.latest_runs("j", 5) == [withheld]
        assert reader.job_page(*ARGUMENTS["job_page"]).jobs == [withheld]
        assert [listed.record for listed in reader.job_list(JobSelection()).jobs] == [withheld]
        assert reader.header().cluster["spec"] == {"timezone": "UTC"}
        assert (reader.files(), reader.events(1), reader.declaration("Job/j").file) == ([], [], "")


def test_every_query_gives_an_administrator_the_same_answer_through_the_controller(store):
    methods = {name for name in vars(Reader) if not name.startswith("_")}
    queries = methods - {"close", "read_transaction", "file", "attempt", "filtered_events", "records"}
    queries -= {
        "attempts_on",
        "durations",
        "is_declared_as",
        "latest_successes",
        "notices",
        "submission",
    }  # only the controller asks these
    for_first_release = {"unpacked_task", "unpacked_tasks", "unpacked_job", "unpacked_snapshot"}
    assert queries == {name.name.lower() for name in QueryName} - for_first_release
    for query in queries:
        answers = [getattr(reader, query)(*ARGUMENTS.get(query, [])) for reader in (store, remote(store, "root"))]
        direct, relayed = (list(answer) if inspect.isgenerator(answers[0]) else answer for answer in answers)
        assert relayed == direct, query


def test_private_queries_are_refused(store):
    for query, arguments in OF_ONE_JOB.items():
        assert getattr(remote(store, "ada"), query)(*arguments)
        with pytest.raises(NotPermitted, match="belongs to ada"):
            getattr(remote(store, "bob"), query)(*arguments)
    for query, arguments in FOR_ADMINISTRATORS.items():
        with pytest.raises(UserError, match="only an administrator"):
            getattr(remote(store, "ada"), query)(*arguments)


def test_the_first_releases_queries_are_answered(store):
    assert read_for("ada", False, store, "stays", []) == store.allocations()
    assert read_for("ada", False, store, "described", []) == store.config_objects()
    assert read_for("ada", False, store, "forms", [1]) == store.versions(1)
    assert read_for("ada", False, store, "mark", [1, 1, 1]) == store.status(1, 1, 1)
    assert read_for("ada", False, store, "events", [1]) == store.events(1)


def test_the_first_release_gets_tasks_without_mixes_or_picks(rig):
    rig.put(job("j", task(sweep="1-400:2")))
    rig.drain(failing=[f"j/t/{index}" for index in range(1, 400, 4)])
    rig.put(job("j", task(sweep="1-400")))
    (packed,) = rig.store.tasks(1)
    assert packed.numbering.picks and any(isinstance(held, Mix) for _, _, held in packed.ranges)

    (plain,) = read_for("ada", False, rig.store, "tasks", [1])
    assert plain.ranges == list(StatusRanges.stored(packed.ranges)) and not plain.numbering.picks
    numbers = range(1, 401)
    assert list(map(plain.numbering.item, numbers)) == list(map(packed.numbering.item, numbers))
    assert read_for("ada", False, rig.store, "task", [1, "t"]).numbering == plain.numbering
    for query, arguments in {"tasks": [1], "task": [1, "t"]}.items():
        with pytest.raises(NotPermitted):
            read_for("bob", False, rig.store, query, arguments)


def test_the_first_release_decodes_a_snapshot_and_a_job_that_have_mixes_and_picks(rig, tmp_path):
    rig.put(job("j", task(sweep="1-400:2")))
    rig.drain(failing=[f"j/t/{index}" for index in range(1, 400, 4)])
    rig.put(job("j", task(sweep="1-400")))
    (packed,) = rig.store.tasks(1)
    assert packed.numbering.picks and any(isinstance(held, Mix) for _, _, held in packed.ranges)
    queries = {"snapshot": [], "job": [1]}
    answers = {query: read_for("root", True, rig.store, query, arguments) for query, arguments in queries.items()}

    printed = subprocess.run(
        [sys.executable, "-c", READ_AS_FIRST_RELEASE],
        input=msgspec.json.encode(answers),
        env=os.environ | unpack_first_release(tmp_path / "release"),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    indexes = [packed.numbering.index(number) for number in range(1, 401)]
    assert [json.loads(line) for line in printed.splitlines()] == [indexes, indexes]
    for query, arguments in queries.items():
        with pytest.raises(UserError, match="only an administrator"):
            read_for("ada", False, rig.store, query, arguments)


def test_tasks_are_read_from_a_controller_of_the_first_release(store):
    def ask(query, arguments):
        if query not in ("task", "tasks", "job", "snapshot"):
            raise UserError(f'the controller knows no query "{query}"')
        return msgspec.json.encode(read_for("root", True, store, query, arguments))

    assert RemoteReader(ask).tasks(1) == store.tasks(1)
    assert RemoteReader(ask).task(1, "t") == store.task(1, "t")
    assert RemoteReader(ask).job(1) == store.job(1)
    assert RemoteReader(ask).snapshot() == store.snapshot()


@pytest.mark.parametrize(
    ("query", "arguments", "said"),
    [
        ("close", [], "knows no query"),
        ("forms", ["1"], "does not take"),
        ("record", [], "does not take"),
        ("record", [2**70], "does not take"),
        ("events", [1, 2, 3, 4], "does not take"),
    ],
)
def test_a_malformed_query_is_refused(store, query, arguments, said):
    with pytest.raises(UserError, match=said):
        read_for("bob", False, store, query, arguments)
