import pytest

from tests.formats.test_validation import together
from tests.support.manifests import cluster, job, node, read, task, template

WORK = task("work")


@pytest.mark.parametrize("kind", ["NodePrep", "NodeRelease", "Service"])
@pytest.mark.parametrize(
    "field",
    [
        {"cores": 2},
        {"sockets": 1},
        {"nodes": 1},
        {"requiredNodes": ["a"]},
        {"exclusive": False},
        {"rerunnable": True},
        {"dependsOn": ["work"]},
        {"sweep": "1-2"},
        {"inputs": ["a"]},
        {"outputs": ["a"]},
    ],
    ids=str,
)
def test_per_resource_tasks_may_not_set(kind, field):
    (problem,) = read(job("j", WORK, task(type=kind, **field))).diagnostics
    assert (problem.severity, problem.message) == ("error", f"a {kind} task cannot have {next(iter(field))}")


@pytest.mark.parametrize(
    ("document", "severity", "said"),
    [
        (job("j", task(type="NodePrep")), "error", "only NodePrep and NodeRelease"),
        (job("j", WORK, task("a", type="Service"), task("b", type="service")), "error", "only one Service"),
        (job("j", task("p", type="NodePrep"), task(dependsOn="p")), "error", "no task can depend on a NodePrep"),
        (job("j", task(ready="true")), "error", "only for a Service"),
        (job("j", task(type="Service", ready="{{ nope }}")), "error", 'unknown name "nope"'),
        (job("j", task(cores=4), resources={"max": 2}), "error", "needs 4 cores, but resources.max is 2"),
        (job("j", task(nodes=3), resources={"unit": "node", "max": 2}), "error", "needs 3 nodes"),
        (job("j", task(gpus=2), resources={"unit": "Gpu", "max": 1}), "error", "needs 2 GPUs"),
        (job("j", task(nodes=2), singleNode=True), "error", "singleNode"),
        (job("j", task(nodes=1, cores=2)), "error", "both nodes and cores"),
        (job(resources={"min": 3, "max": 2}), "error", "more than"),
        (job(resources={"min": "all"}), "error", "not a number of units"),
        (job(orderBy=["Disk"]), "error", "cannot be"),
        (node("a", gpus=2**31), "error", "spec.gpus is 2147483648"),
        (template(availability={"windows": [{"from": "6pm"}]}), "error", "not a time of day"),
        (template(availability={"windows": [{"days": ["Mo"]}]}), "error", "not a day"),
        (template(availability={"userActivity": {"cpuIdleFor": "1m"}}), "error", "needs cpuBelow"),
        (template(availability={"windows": [{"from": "7:00", "to": "8:00"}], "drain": "1h"}), "warning", "can start"),
        (job("j", WORK, task("t", "rm -f dir/*", type="NodeRelease")), "warning", "becomes the sub-task's index"),
        (job("j", WORK, task(type="NodePrep", retries=2)), "warning", "no effect"),
    ],
)
def test_mistakes(document, severity, said):
    (problem,) = read(document).diagnostics
    assert (problem.severity, said in problem.message, bool(problem.help)) == (severity, True, True), problem


@pytest.mark.parametrize(
    "document",
    [
        job("j", WORK, task("t", "rm dir/^* log-*.txt", type="NodeRelease")),
        job("j", task(type="NodePrep"), runUntilCanceled=True),
        job("j", task(type="Service"), resources={"min": "AUTO", "max": "4"}, orderBy="-cores"),
    ],
)
def test_fine(document):
    assert read(document).diagnostics == []


def test_checks_across_files():
    def found(*documents):
        return [problem[1:3] for problem in together(a=documents)]

    policy = template(nodes="WS-*", availability={"drain": "1m"})
    assert found(policy, node("ws-1", desiredState="Online")) == [("error", "refused")]
    assert found(node("a"), node("A")) == [("error", "duplicate-object")]
    assert found(node("a", template="ghost")) == [("warning", "unknown-template")]
    assert found(node("A"), job(requestedNodes=["a", "b"])) == [("warning", "unknown-node")]
    slow = job("j", WORK, task(type="NodeRelease", runTime="1h"))
    assert (found(slow), found(slow, cluster(nodeReleaseTaskLimit="1h"))) == ([("error", "limit")], [])
