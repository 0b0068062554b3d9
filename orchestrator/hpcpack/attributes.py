"""The attributes that each stand for one field of a manifest. Import, export, templates and flags all go by these."""

from typing import Any, NamedTuple

from orchestrator.hpcpack import values
from orchestrator.hpcpack.values import Spelling
from orchestrator.model.spec.specs import Document

UNITS = ("Core", "Socket", "Node")
SHELL = ["bash", "-c"]


class Attribute(NamedTuple):
    name: str
    field: str  # dotted, if it is inside another
    spelling: Spelling

    def value_in(self, fields: Document) -> Any:
        holder, _, name = self.field.rpartition(".")
        return (fields.get(holder, {}) if holder else fields).get(name)

    def put_in(self, fields: Document, value: Any) -> None:
        holder, _, name = self.field.rpartition(".")
        (fields.setdefault(holder, {}) if holder else fields)[name] = value


OF_JOBS = [
    Attribute("Project", "project", values.TEXT),
    Attribute("JobTemplate", "template", values.TEMPLATE),
    Attribute("RuntimeSeconds", "runTime", values.SECONDS),
    Attribute("NodeGroups", "nodeGroups", values.NAMES),
    Attribute("NodeGroupOp", "nodeGroupOp", Spelling(values.one_of("Intersect", "Union", "Uniform"), str)),
    Attribute("RequestedNodes", "requestedNodes", values.NAMES),
    Attribute("ExcludedNodes", "excludedNodes", values.NAMES),
    Attribute("MinCoresPerNode", "nodeFilter.minCores", values.LIMIT),
    Attribute("MaxCoresPerNode", "nodeFilter.maxCores", values.LIMIT),
    Attribute("MinMemory", "nodeFilter.minMemory", values.MEGABYTES),
    Attribute("MaxMemory", "nodeFilter.maxMemory", values.MEGABYTES),
    Attribute("OrderBy", "orderBy", values.ORDER),
    Attribute("SoftwareLicense", "licenses", values.LICENSES),
    Attribute("IsExclusive", "exclusive", values.FLAG),
    Attribute("SingleNode", "singleNode", values.FLAG),
    Attribute("RunUntilCanceled", "runUntilCanceled", values.FLAG),
    Attribute("Preemptable", "preemptable", values.FLAG),
    Attribute("FailOnTaskFailure", "failOnTaskFailure", values.FLAG),
    Attribute("FailDependentTasks", "failDependentTasks", values.FLAG),
    Attribute("TaskExecutionFailureRetryLimit", "retries", values.NUMBER),
    Attribute("JobValidExitCodes", "validExitCodes", values.EXIT_CODES),
]
OF_TASKS = [
    Attribute("RuntimeSeconds", "runTime", values.SECONDS),
    Attribute("WorkDirectory", "workDir", values.TEXT),
    Attribute("StdInFilePath", "stdin", values.TEXT),
    Attribute("StdOutFilePath", "stdout", values.TEXT),
    Attribute("StdErrFilePath", "stderr", values.TEXT),
    Attribute("TaskValidExitCodes", "validExitCodes", values.EXIT_CODES),
]
# Not for NodePrep, NodeRelease and Service tasks.
OF_WORK = [
    Attribute("RequiredNodes", "requiredNodes", values.NAMES),
    Attribute("RequestedNodeGroup", "nodeGroups", values.NAMES),
    Attribute("IsExclusive", "exclusive", values.FLAG),
    Attribute("IsRerunnable", "rerunnable", values.FLAG),
]
