"""A `Submit` with an idempotency key makes its jobs once."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Submit, SubmittedManifest
from tests.support.manifests import job
from tests.support.rig import ROOT, document_of


def keyed(*documents, key="k"):
    offers = [SubmittedManifest(document_of(document), ROOT) for document in documents]
    return Submit(offers, names_may_repeat=True, idempotency_key=key)


def test_a_retry_gets_the_first_jobs_before_their_commit_after_their_end_and_after_a_restart(rig):
    command = keyed(job("a"), job("b"))
    first, second = (rig.core.command(rig.now, command, "ada") for _ in range(2))
    assert (first.job_ids, first.is_unchanged, second.job_ids, second.is_unchanged) == ([1, 2], False, [1, 2], True)
    rig.exchange()
    assert sorted(rig.drain()) == ["a/t", "b/t"]
    rig.restart()
    assert (rig.command(command).job_ids, rig.running) == ([1, 2], [])


def test_a_key_belongs_to_one_user_and_one_set_of_manifests(rig):
    assert rig.command(keyed(job())).job_ids == [1]
    assert rig.command(keyed(job()), "root").job_ids == [2]
    assert rig.command(keyed(job(), key="other")).job_ids == [3]
    with pytest.raises(UserError, match="has already made job 1, from a different manifest"):
        rig.command(keyed(job(priority="Highest")))


def test_a_key_is_forgotten_with_the_last_of_its_jobs(rig):
    command = keyed(job("a"), job("b"))
    rig.command(command)
    rig.end("a/t")
    assert rig.store.purge(rig.now.wall + 9)[0] == [1]
    assert rig.command(command).is_unchanged
    rig.end("b/t")
    assert rig.store.purge(rig.now.wall + 9)[0] == [2]
    assert rig.command(command).job_ids == [3, 4]
