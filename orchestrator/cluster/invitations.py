"""The file that `node invite` prints and `node join` reads."""

import json
import re
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import yaml

from orchestrator.cluster.packets import Credentials, Endpoint
from orchestrator.model.errors import UserError
from orchestrator.model.values import NAME_PATTERN

_MAX_SIZE = 2**16
_REMEDY = "on the controller's machine, make another: orchestrator node invite NAME > FILE"
ADDRESS_PATTERN = r"tls://\S+:[0-9]{1,5}"
_OTHER_ADDRESSES = "otherAddresses"  # the first release ignores it
_FORMS = {
    "node": NAME_PATTERN,
    "address": ADDRESS_PATTERN,
    "cluster": r"[0-9a-f]{16}",
    **dict.fromkeys(("authority", "certificate", "key"), r"-----BEGIN [^\0]*-----END [A-Z ]+-----"),
}


class JoinFile(NamedTuple):
    node: str
    endpoint: Endpoint
    other_addresses: list[str]  # where the controller may be after a move


def invitation_text(node: str, endpoint: Endpoint, other_addresses: Sequence[str] = ()) -> str:
    assert endpoint.credentials
    lines = ["# Whoever has this file can join as this node, and act for the owners of its jobs. Keep it secret."]
    lines += [f"node: {node}", f"address: {endpoint.address}"]
    if other_addresses:
        lines.append(f"{_OTHER_ADDRESSES}: {json.dumps(list(other_addresses))}")
    lines.append(f"cluster: {endpoint.cluster}")
    for field in ("authority", "certificate", "key"):
        lines += [f"{field}: |", *(f"  {line}" for line in getattr(endpoint.credentials, field).splitlines())]
    return "\n".join(lines)


def read_invitation(name: str, stream: BinaryIO) -> JoinFile:
    try:
        # Its parser's messages quote the text, which holds a key.
        fields = yaml.load(stream.read(_MAX_SIZE), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise UserError(f"{name} is not a join file, or is damaged", _REMEDY)
    for field, form in _FORMS.items():
        if not isinstance(fields.get(field), str) or not re.fullmatch(form, fields[field].strip()):
            raise UserError(f'{name} is not a whole join file: its "{field}" is missing or damaged', _REMEDY)
    node, address, cluster, *pems = (fields[field].strip() for field in _FORMS)
    others = fields.get(_OTHER_ADDRESSES, [])
    if not isinstance(others, list) or not all(re.fullmatch(ADDRESS_PATTERN, str(other)) for other in others):
        raise UserError(f'in {name}, "{_OTHER_ADDRESSES}" is not a list of addresses', 'write it like ["tls://b:8786"]')
    endpoint = Endpoint(address, cluster, Credentials(*(pem + "\n" for pem in pems)))
    return JoinFile(node, endpoint, [other for other in dict.fromkeys(others) if other != address])
