"""Invitations on the dashboard and in the API."""

import html
import json
import re

from orchestrator.controller.nodes.invitation_list import InvitationList
from orchestrator.model.invitations import Invitation


def test_only_an_administrator_sees_the_invitations_and_the_button_revokes_one(site):
    invitations = InvitationList(site.workspace.state)
    invitations.add(Invitation("f" * 40, "ws-01", 1e9, "root"))
    invitations.save()
    ada = site.token_of("ada")
    assert "ws-01" not in site.request("/nodes", token=ada).text
    assert site.request("/api/v1/invitations", token=ada).status == 403
    assert site.post("RevokeInvitation", token=ada, node="ws-01").status == 403

    (command,) = re.findall(r"id=\"do-revoke-f+\"[^>]*data-command='(.*?)'", site.request("/nodes").text)
    assert site.request("/api/v1/commands", json.loads(html.unescape(command))).status == 200
    assert [one["state"] for one in site.get("invitations")["items"]] == ["Revoked"]
    assert "do-revoke" not in site.request("/nodes").text
