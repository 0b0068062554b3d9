"""Checks on node and job templates, and on jobs under the templates that stand beside them."""

from collections.abc import Iterator

from orchestrator.manifest.container_checks import NO_IMAGE
from orchestrator.manifest.findings import Findings
from orchestrator.manifest.schedule_checks import check_schedule
from orchestrator.manifest.yaml_tree import Node, locate
from orchestrator.model.diagnostics import Diagnostic, Severity
from orchestrator.model.errors import suggest
from orchestrator.model.folder import Manifest
from orchestrator.model.spec.cluster_settings import ClusterSpec
from orchestrator.model.spec.constraints import ORDERED, apply_template, check_value, value_at
from orchestrator.model.spec.image_rules import IMAGE_CONSTRAINT, image_fault
from orchestrator.model.spec.node_specs import node_template_spec
from orchestrator.model.spec.policy import (
    BUILT_IN_TEMPLATES,
    DEFAULT_POOL,
    DEFAULT_TEMPLATE,
    JobTemplate,
    job_template,
    template_name,
)
from orchestrator.model.spec.request_conflicts import job_conflict
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.windows import open_spans


def check_availability(document: Document, root: Node, findings: Findings) -> None:
    place = ("spec", "availability")
    activity = document.get("spec", {}).get("availability", {}).get("userActivity", {})
    if "cpuIdleFor" in activity and "cpuBelow" not in activity:
        at = locate(root, (*place, "userActivity", "cpuIdleFor")).value.at
        findings.error(at, "missing-field", "cpuIdleFor needs cpuBelow", "add one, such as cpuBelow: 20")
    policy = node_template_spec(document, "").availability
    if policy and policy.drain and all(end - start <= policy.drain for start, end in open_spans(policy, 0)):
        at = locate(root, (*place, "drain")).value.at
        findings.warning(at, "always-draining", "no window is longer than this, so nothing can start", "shorten it")


def check_template(document: Document, root: Node, findings: Findings) -> None:
    template = job_template(document, "")
    check_schedule(template.defaults, ("spec", "defaults"), root, findings)
    if conflict := job_conflict(template.defaults):
        at = locate(root, ("spec", "defaults", *conflict.path)).value.at
        findings.error(at, "invalid-value", conflict.message, conflict.remedy)
    _check_default_container(template, root, findings)
    for field, rule in template.constraints.items():
        if field == IMAGE_CONSTRAINT:
            continue
        if "min" in rule and "max" in rule and ORDERED[field](rule["min"]) > ORDERED[field](rule["max"]):
            at = locate(root, ("spec", "constraints", field, "min")).value.at
            findings.error(at, "invalid-value", f"the min of {field} is more than its max", "swap them")
        elif (value := value_at(template.defaults, field)) is not None:
            for violation in check_value(template, field, rule, value, f"the default {field}"):
                at = locate(root, ("spec", "defaults", *field.split("."))).value.at
                findings.error(at, "template-constraint", violation.message, "change the default, or the constraint")


def _check_default_container(template: JobTemplate, root: Node, findings: Findings) -> None:
    if not (container := template.defaults.get("container")):
        return
    at = locate(root, ("spec", "defaults", "container")).value.at
    rule = template.constraints.get(IMAGE_CONSTRAINT, {})
    if container is True:
        findings.error(at, "invalid-value", *NO_IMAGE)
    elif "{{" not in container["image"] and image_fault(rule, {}, template.defaults):
        message = f"the default image {container['image']} is not among those that the template allows"
        findings.error(at, "template-constraint", message, "change the default, or the constraint")


def check_policy(found: list[tuple[str, Manifest]], cluster: ClusterSpec | None) -> Iterator[Diagnostic]:
    """Checks templates against the Cluster's pools, and jobs against their templates.

    Who may use a template is left to admission, since the owner depends on how the job gets there.
    """
    declared = [(path, m, job_template(m.document, "")) for path, m in found if m.kind == "JobTemplate"]
    templates = BUILT_IN_TEMPLATES | {template.name.lower(): template for _, _, template in declared}
    for path, manifest, template in declared:
        if cluster and template.pool not in (DEFAULT_POOL, *cluster.scheduling.pools):
            message = f'the Cluster has no pool "{template.pool}", so these jobs are guaranteed nothing'
            remedy = suggest(template.pool, cluster.scheduling.pools)
            yield Diagnostic(path, manifest.line, manifest.column, "warning", "unknown-pool", message, remedy)
    for path, manifest in found:
        own = templates.get(template_name(manifest.document).lower()) if manifest.kind == "Job" else None
        if own is None:
            continue
        may_be_rewritten = bool(own.submission_filters or (cluster and cluster.submission_filters))
        severity: Severity = "warning" if may_be_rewritten else "error"
        _, violations = apply_template(manifest.document, own, templates[DEFAULT_TEMPLATE])
        for field, message, remedy in violations:
            at = manifest.place_of(field.partition(".")[0], path)
            if may_be_rewritten:
                remedy += "; it will be refused unless a submission filter changes that"
            yield Diagnostic(*at, severity, "template-constraint", message, remedy)
