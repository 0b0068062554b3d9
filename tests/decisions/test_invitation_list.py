"""Which certificates a revocation covers."""

import time

import pytest

from orchestrator.cluster.certificates import Authority
from orchestrator.controller.nodes.invitation_list import InvitationList
from orchestrator.model.errors import NotFound, UserError
from orchestrator.model.invitations import Invitation, NodeCertificate
from orchestrator.model.protocol.commands import RevokeInvitation


def is_refused(invitations, serial, node="a", issued_at=0.0, is_first_release=False):
    return bool(invitations.note_use(NodeCertificate(serial, node, issued_at, is_first_release), "").revocation)


def test_an_id_selects_one_of_a_names_invitations(tmp_path):
    invitations = InvitationList(tmp_path)
    for serial in ("a" * 40, "b" * 40):
        invitations.add(Invitation(serial, "a"))
    with pytest.raises(NotFound):
        invitations.revoke(RevokeInvitation("b", "a" * 12), "root")
    invitations.revoke(RevokeInvitation("a", "a" * 12), "root")
    invitations.save()
    assert [is_refused(InvitationList(tmp_path), digit * 40) for digit in "abc"] == [True, False, False]


def test_a_name_covers_the_unrecorded_certificates_that_were_made_before_it_was_revoked(tmp_path):
    invitations = InvitationList(tmp_path)
    invitations.revoke(RevokeInvitation("A", unseen=True), "root")
    later = time.time() + 60
    assert is_refused(invitations, "1")
    assert is_refused(invitations, "2", issued_at=later, is_first_release=True)
    assert not is_refused(invitations, "3", issued_at=later)
    assert not is_refused(invitations, "4", node="b")


def test_a_damaged_list_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "cluster").mkdir()
    (tmp_path / "cluster/invitations.json").write_text('[{"serial')
    with pytest.raises(UserError, match="is damaged"):
        InvitationList(tmp_path)


@pytest.mark.parametrize("kept", [0, 0.5], ids=["empty", "cut short"])
def test_a_damaged_authority_is_named_and_not_replaced(tmp_path, kept):
    Authority(path := tmp_path / "authority.pem")
    path.write_bytes(damaged := path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(UserError, match=r"authority\.pem is damaged"):
        Authority(path)
    assert path.read_bytes() == damaged
