"""HPC Pack's scripts, files and filters against a real controller."""

import json
import os
import subprocess

import pytest

from tests.processes.test_filters import script
from tests.support.manifests import cluster, job, node, task
from tests.support.workspace import until, wait_for_file


@pytest.fixture
def shell(workspace):
    workspace.cli("hpc", "install-shims", "bin")
    workspace.env["PATH"] = f"{workspace.path}/bin:{workspace.env['PATH']}"
    workspace.put(node("left", cores=2), node("right"))
    workspace.serve()

    def run(text):
        options = {"cwd": workspace.jobs, "env": workspace.env, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(["bash", "-ec", text], **options)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout.splitlines()

    return run


def facts(lines):
    assert all(line[33:35].rstrip() == ":" for line in lines if line)
    return {line[:33].rstrip(): line[35:] for line in lines}


def test_a_script_builds_submits_changes_and_polls_a_job(workspace, shell):
    lines = shell(rf"""
        job NEW /JobName:"Night run" /jobenv:WHAT=frame /scheduler:head | tee created
        id=$(awk '{{print $4}}' created)
        mkdir -p 'other*'; cd 'other*'
        WHERE=out job add $id /name:make /parametric:10-30:10 /stdout:%WHERE%/%ccp_taskinstanceid%.txt echo '$WHAT' '*'
        cd ..
        job add $id /depend:make 'cat other*/out/* > all; job modify $CCP_JOBID /progress:50; {wait_for_file("go")}'
        job submit /id:$id /priority:AboveNormal
        job modify '!!' /addExludedNodes:RIGHT /customproperties:desk=fx
        until job view $id | grep -q '^Progress  *: 50'; do :; done
        touch go
        until job view $id | grep -q Finished; do :; done
        job view $id /detailed
    """)
    assert lines[:4] == ["Created job, ID: 1", "Task 1.1 added.", "Task 1.2 added.", "Job has been submitted. ID: 1."]
    wanted = {"State": "Finished", "Name": "Night run", "ExcludedNodes": "right", "ExpandedPriority": "3000"}
    assert facts(lines[4:]).items() >= wanted.items()
    assert (workspace.lines("all"), workspace.lines("other*/out/3.txt")) == (
        ["frame 10", "frame 20", "frame 30"],
        ["frame 30"],
    )
    assert workspace.json("get", "jobs", "-l", "desk=fx")["items"][0]["status"]["id"] == 1


def test_the_variables(workspace, shell):
    command = "env | grep ^CCP_ > env-$CCP_TASKID-$CCP_TASKINSTANCEID; [ $CCP_TASKID$CCP_RETRY_COUNT != 20 ]"
    tasks = task("wide", command, cores=3, spread=True, runTime="90s"), task("sweep", command, sweep="7-7", retries=1)
    workspace.put(job("j", *tasks, labels={"hpcpack/name": "Night run"}))
    workspace.reaches("Finished")
    wide, sweep = (dict(line.split("=", 1) for line in workspace.lines(name)) for name in ("env-1-0", "env-2-1"))
    with open(wide.pop("CCP_MPI_HOSTFILE")) as hosts:
        assert hosts.read().split() == [wide.pop("CCP_SCHEDULER")] * 3
    assert {name[4:]: value for name, value in wide.items()} == {
        "JOBID": "1",
        "JOBNAME": "Night run",
        "JOBTEMPLATE": "default",
        "TASKID": "1",
        "TASKINSTANCEID": "0",
        "NUMCPUS": "3",
        **dict.fromkeys(("NODES", "NODES_CORES"), "2 left 2 right 1"),
        "RETRY_COUNT": "0",
        "RUNTIME": "90",
        "WORKDIR": str(workspace.jobs),
    }
    assert (sweep["CCP_RETRY_COUNT"], sweep["CCP_RUNTIME"]) == ("1", "2147483647")


def test_tasks_and_nodes_by_hpc_packs_names(workspace, shell):
    shell(f"job submit /parametric:5-7 'echo made *; [ -e go -o * != 5 ] || exit 3; {wait_for_file('go')}'")
    until(
        lambda: workspace.status(1)["counts"] == {"queued": 0, "running": 2, "finished": 0, "failed": 1, "canceled": 0}
    )
    assert facts(shell("task view 1.1.1")).items() >= {"State": "Failed", "Exit Code": "3", "Output": "made 5"}.items()
    shell("task cancel 1.1.2 /force; task finish 1.1.3")
    workspace.reaches("Failed", 1)
    assert [row["state"] for row in workspace.subtasks(1)] == ["Failed", "Canceled", "Finished"]
    assert facts(shell("task view 1.1.2"))["State"] == "Failed"  # as HPC Pack calls one that had started
    assert shell("touch go; task requeue 1.1.1; job requeue 1; job clone 1") == ["Created job, ID: 2"]
    workspace.reaches("Finished", 1)
    assert [line.split()[::3] for line in shell("job list")[2:]] == [["2", "Configuring"]]
    assert facts(shell("job cancel '!!' /message:why; job list /state:canceled /format:list"))[
        "Error Message"
    ].endswith("why")
    assert facts(shell("job listtasks 1"))["Sub-tasks finished"] == "3"
    lines = shell("orchestrator hpc node offline RIGHT; orchestrator hpc node list")
    assert [line.split()[:3] for line in lines[2:]] == [["left", "Online", "2"], ["right", "Offline", "1"]]


def test_xml_is_submitted_exported_and_imported(workspace, shell):
    (workspace.jobs / "a.XML").write_text(
        '<Job Name="x y" ParentJobIds="1"><Tasks><Task CommandLine="pwd"/></Tasks></Job>'
    )
    assert "ParentJobIds: there is no job 1" in workspace.cli("submit", "jobs/a.XML", status=1).stderr
    lines = shell("job submit true; orchestrator submit a.XML; job submit /jobfile:a.XML /priority:5")
    assert (lines[1], workspace.reaches("Finished", "x-y-3")["priority"]) == ("2", 5)
    exported = workspace.cli("export", 2, "--format", "xml")
    (back,) = workspace.json("import", "-", input=exported.stdout)["items"]
    assert (exported.stderr, back["spec"]["dependsOn"], back["metadata"]["name"]) == ("", ["job-1"], "x-y")
    assert "<Task " in workspace.cli("export", "2/task-1", "--format", "xml").stdout.splitlines()[1]
    done = workspace.cli("import", "jobs/a.XML", "missing.xml", status=1)
    assert (done.stdout, "job 1 is left out" in done.stderr, "cannot be read" in done.stderr) == (
        "",
        True,
        True,
    )
    (workspace.path / "old.xml").write_text(exported.stdout.replace('Id="2"', 'Id="900"'))
    assert "of another cluster" in workspace.cli("hpc", "job", "submit", "/jobfile:old.xml", status=1).stderr
    assert "did you mean /numcores?" in workspace.cli("hpc", "job", "submit", "/numcore:2", "a", status=2).stderr
    assert "no job template" in workspace.cli("hpc", "job", "submit", "/jobtemplate:t", "a", status=1).stderr


def test_filters_written_for_hpc_pack(workspace):
    text = """
        import json, sys, xml.etree.ElementTree as xml
        tree = xml.parse(sys.argv[1])
        job = tree.getroot()
        commands = [t.get("CommandLine") for t in job.iter("{http://schemas.microsoft.com/HPCS2008R2/scheduler/}Task")]
        print(json.dumps([job.get("Priority"), job.get("Owner"), commands, len(sys.argv)]), file=open("seen", "a"))
        if job.get("Name") == "no":
            print("not that one")
            sys.exit(2)
        job.set("Priority", "Highest")
        tree.write(sys.argv[1], encoding="utf-16")
        sys.exit(len(sys.argv) == 2)
    """
    script(workspace.jobs, "filter", text, "/usr/bin/env python3")
    program = {"command": "filter", "format": "xml"}
    document = job("j", task(command="echo {{ item }}", sweep={"values": ["a"]}, memory="1Mi"), onChange="Rerun")
    workspace.put(cluster(submissionFilter=program, activationFilter=program), document)
    workspace.serve()
    owner = workspace.reaches("Finished")["owner"]
    assert workspace.json("get", "job", "j")["spec"] == document["spec"] | {"priority": "Highest"}
    seen = [["Normal", owner, ["echo {{ item }}"], 2], ["Highest", owner, ["echo {{ item }}"], 6]]
    assert [*map(json.loads, workspace.lines("seen"))] == seen
    refused = workspace.cli("hpc", "job", "submit", "/jobname:no", "true", status=1)
    assert (refused.stdout, "not that one" in refused.stderr) == ("", True)


def test_shims_replace_no_other_program(workspace):
    (workspace.path / "task").write_text("another")
    assert "is another program" in workspace.cli("hpc", "install-shims", ".", status=1).stderr
    assert not os.path.exists(workspace.path / "job")


def test_a_job_counts_as_submitted_if_the_controller_goes_while_its_filter_runs(workspace):
    script(workspace.jobs, "filter", f"touch asked; {wait_for_file('go')}")
    workspace.put(cluster(submissionFilter={"command": "filter", "timeout": "120s"}))
    workspace.serve()
    submit = workspace.start("hpc", "job", "submit", "true", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    until((workspace.jobs / "asked").exists, "the filter")
    workspace.stop()
    assert (submit.communicate()[0], submit.returncode) == (b"Job has been submitted. ID: 1.\n", 0)


def test_a_script_is_warned_of_a_flag_that_hpc_pack_refuses_and_goes_on(workspace, shell):
    warning = "warning: a {} task cannot have rerunnable here, so that is left out"
    assert shell(
        """
        job new
        job add 1 /type:NodePrep /rerunnable touch prepared 2>&1
        job add 1 /type:Service /numcores:2 sleep 1000 2>&1
        job add 1 test -e prepared
        job submit /id:1
        job submit /type:Service /rerunnable:false sleep 1000 2>&1
        """
    ) == [
        "Created job, ID: 1",
        warning.format("NodePrep"),
        "Task 1.1 added.",
        "Task 1.2 added.",
        "Task 1.3 added.",
        "Job has been submitted. ID: 1.",
        warning.format("Service"),
        "Job has been submitted. ID: 2.",
    ]
    workspace.reaches("Finished", 1)
