"""Reads a deployer's options with their types, and checks a NodeTemplate's `provision`. No deployer is imported."""

import json
import math
from typing import Any

from orchestrator.manifest.findings import Findings, Position
from orchestrator.manifest.yaml_tree import Mapping, Node, Sequence, locate
from orchestrator.model.errors import suggest
from orchestrator.model.spec.item_types import json_literal
from orchestrator.model.spec.provisions import provision_of, short_deployer_names
from orchestrator.model.spec.specs import Document

_PLACE = ("spec", "provision")
_SET_BY_THE_CONTROLLER = ("n_workers", "asynchronous", "loop")
_LARGEST_NUMBER = 2**63 - 1


def type_options(document: Document, root: Node) -> None:
    """Makes numbers, booleans and nulls of the options that were written as such, since a deployer expects them."""
    declared = document.get("spec", {}).get("provision", {})
    if "options" in declared:
        declared["options"] = _typed(locate(root, (*_PLACE, "options")).value)


def check_provision(document: Document, root: Node, findings: Findings) -> None:
    provision = provision_of(document)
    if provision is None:
        return

    def at(*path: str) -> Position:
        return locate(root, (*_PLACE, *path)).value.at

    if "." not in provision.deployer or not all(part.isidentifier() for part in provision.deployer.split(".")):
        known = suggest(provision.deployer, short_deployer_names())
        remedy = f"write it with its module, like dask_cloudprovider.aws.EC2Cluster; {known}"
        findings.error(at("deployer"), "invalid-value", f'"{provision.deployer}" does not name a deployer', remedy)
    if provision.min > provision.max:
        findings.error(at("min"), "invalid-value", "min is more than max", "lower min, or raise max")
    options = provision.options
    for name in filter(options.__contains__, _SET_BY_THE_CONTROLLER):
        remedy = "remove it; min and max say how many nodes there are"
        findings.error(at("options", name), "invalid-value", f"the controller sets {name} itself", remedy)
    if type(options.get("processes")) is int and options["processes"] != 1:
        message = "each allocation is one node, so it must have one worker process"
        findings.error(at("options", "processes"), "invalid-value", message, "remove it; tasks use all of its cores")
    if options.get("walltime") and provision.wall_time is None:
        message = "this walltime cannot be read, so tasks may start that cannot end in time"
        findings.warning(at("options", "walltime"), "unknown-wall-time", message, "write HH:MM:SS, or add wallTime")
    if options.get("security") is False:
        message = "with no TLS, whoever can reach the deployer's scheduler can run commands as any user"
        findings.warning(at("options", "security"), "no-tls", message, "remove it, unless that network is private")


def _typed(node: Node) -> Any:
    if isinstance(node, Sequence):
        return [_typed(entry) for entry in node.entries]
    if isinstance(node, Mapping):
        return {key: _typed(value) for key, (_, value) in node.entries.items()}
    literal = json_literal(node.text) if node.plain and len(node.text) < 100 else None
    if literal is None:
        return node.text
    value = json.loads(literal)
    is_storable = value is None or (math.isfinite(value) and abs(value) <= _LARGEST_NUMBER)
    return value if is_storable else node.text
