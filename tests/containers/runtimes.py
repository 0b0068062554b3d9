"""Tasks in real Apptainer and Podman containers. `make test-containers` runs this file."""

import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.containers.site import Site
from tests.support.manifests import cluster, job, node, task, template
from tests.support.network import Network
from tests.support.workspace import PROJECT, Workspace, is_alive, until, wait_for_file

ODD = "a b,ro,c:d=\"e\" 'f' $(g) `h` \\ é"


@pytest.fixture(scope="module", params=["apptainer", "podman"])
def site(request):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), request.param)
        yield site
        site.close()


@pytest.fixture(scope="module")
def packed_image(site):
    return site.packed_image()


@pytest.fixture
def workspace(site):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.path.chmod(0o755)
        site.give(workspace.jobs)
        workspace.env["PATH"] = str(site.programs)
        yield workspace
        workspace.close()


def contained(site, *tasks, mounts=(), image=None, **spec):
    container = {"image": image or str(site.root), "mounts": list(mounts)}
    return job("j", *tasks, container=container, owner=site.account.pw_name, **spec)


def serve(site, workspace, manifest, **settings):
    workspace.put(cluster(env=site.env, **settings))
    workspace.put(manifest)
    workspace.serve()


def log(workspace, name, *options):
    return workspace.cli("logs", f"j/{name}", *options).stdout


def finishes(workspace):
    until(lambda: workspace.status().get("state") in ("Finished", "Failed"), "the job to end")
    assert [one for one in workspace.subtasks() if one["state"] != "Finished"] == []


def test_variables_files_and_streams_work_as_outside(site, workspace):
    (work := workspace.jobs / ODD).mkdir()
    (work / "in").write_text("from stdin\n")
    (data := workspace.jobs / "data:/x,y").mkdir(parents=True)
    site.give(workspace.jobs)
    env = {"ODD": f"{ODD}\n--privileged", "APPTAINER_BIND": "/no/such", "CONTAINERS_CONF": "/no/such", "UID": "1"}
    tasks = [
        task("who", "cat /etc/inside; id -u; pwd; hostname; echo $WRAPPED; echo oops >&2"),
        task("env", ["sh", "-c", 'printf "%s|" "$ODD" "$1" "$APPTAINER_BIND" "$PATH"', "sh", "--rm"], env=env),
        task("streams", "cat; echo more > /dev/stderr", stdin="in", stdout="out", inputs="in", outputs="out"),
        task("items", 'cat "$ORCHESTRATOR_ITEM_FILE"; echo {{ item }}', sweep={"values": [ODD]}),
        task("lists", 'cat {{ tasks.items.items | listfile }}; wc -l < "$ORCHESTRATOR_HOSTFILE"', dependsOn="items"),
        task("mounts", "touch ../data:/x,y/made; ls /ro; if touch /ro/no; then exit 1; fi"),
        task("scratch", 'touch "$TMPDIR/file"; echo "$TMPDIR"', scratch=True),
    ]
    mounts = ["../data:/x,y", {"source": str(data), "target": "/ro", "readOnly": True}]
    serve(site, workspace, contained(site, *tasks, mounts=mounts, workDir=ODD, wrapper=["env", "WRAPPED=yes"]))
    finishes(workspace)
    assert log(workspace, "who") == f"inside\n{site.account.pw_uid}\n{work}\n{os.uname().nodename}\nyes\n"
    assert log(workspace, "who", "--stderr") == "oops\n"
    assert log(workspace, "env").startswith(f"{ODD}\n--privileged|--rm|/no/such|/usr/local/sbin:")
    assert (work / "out").read_text() == "from stdin\n"
    assert (log(workspace, "items"), log(workspace, "lists")) == (f"{ODD}{ODD}\n", f"{ODD}\n1\n")
    assert (log(workspace, "mounts"), (data / "made").stat().st_uid) == ("made\n", site.account.pw_uid)
    assert "orchestrator-scratch-" in (scratch := log(workspace, "scratch").strip())
    assert (os.path.exists(scratch), site.leftovers()) == (False, [])

    (attempt,) = workspace.json("describe", "job", "j/who/1")["attempts"]
    assert attempt["container"]["mounts"][1] == mounts[1]
    assert workspace.json("get", "nodes")["items"][0]["status"]["containerRuntimes"] == [site.runtime]


def test_failures_and_limits_work_as_outside(site, workspace):
    image = str(site.root)
    tasks = [
        task("code", "exit 7"),
        task("killed", "kill -9 $$", validExitCodes=137),
        task("late", "sleep 1000", runTime="2s"),
        task("big", "x=$(head -c 300000000 /dev/zero | tr '\\0' x); sleep 1000", memory="50Mi"),
        task("small", "sleep 1; grep Cpus_allowed_list /proc/self/status", memory="8Mi"),
        task("stray", "sleep 1000 & echo $! > stray"),
        task("no-program", ["no-such-program"]),
        task("no-image", container={"image": "./no-such"}),
        task("no-mount", container={"image": image, "mounts": ["/no/such"]}),
        task("option", container={"image": "{{ item }}"}, sweep={"values": ["--privileged"]}),
    ]
    # The job could not end in time if a process of the runtime's were left to wait out the grace period.
    serve(site, workspace, contained(site, *tasks), enforce=["memory", "cores"], taskCancelGracePeriod="10m")
    workspace.reaches("Failed")
    ended = {one["task"]: one for one in workspace.subtasks()}
    assert {name: one["reason"] for name, one in ended.items() if one["state"] != "Finished"} == {
        "code": "ExitCode",
        "late": "RunTimeExceeded",
        "big": "OutOfMemory",
        "no-program": "ExitCode",
        "no-image": "FileNotOpened",
        "no-mount": "FileNotOpened",
        "option": "PlaceholderFailed",
    }
    assert (ended["code"]["exitCode"], ended["no-program"]["exitCode"]) == (7, 127)
    assert "could not bind /no/such on node" in ended["no-mount"]["message"]
    assert log(workspace, "small").split()[1].isdigit()
    assert (is_alive(*workspace.pids("stray", 1)), site.leftovers()) == (False, [])


def test_a_secret_is_on_no_command_line_and_in_no_file(site, workspace, packed_image):
    secret = f"hunter-{os.urandom(8).hex()}"
    (workspace.jobs / "token").write_text(f"{secret}\nit's two lines\n")
    command = f'echo "$TOKEN" ${{#TOKEN}}; touch up; {wait_for_file("go")}'
    env = {"TOKEN": {"fromFile": "token"}}
    serve(site, workspace, contained(site, task("t", command), image=packed_image, env=env))
    until((workspace.jobs / "up").exists)
    assert [one for one in psutil.process_iter(["cmdline"]) if secret in str(one.info["cmdline"])] == []
    search = ["grep", "-rlsF", "--devices=skip", secret, site.path, workspace.path]
    assert subprocess.run(search, capture_output=True, text=True).stdout == f"{workspace.jobs}/token\n"
    (workspace.jobs / "go").touch()
    finishes(workspace)
    assert log(workspace, "t") == "*** 38\n"


def test_a_command_reaches_a_port_on_its_nodes_loopback(site, workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        serve(site, workspace, contained(site, task("t", f"echo hello > /dev/tcp/127.0.0.1/{port}")))
        workspace.reaches("Finished")
        connection, _ = server.accept()
        with connection:
            assert connection.recv(100) == b"hello\n"


def test_node_tasks_and_a_services_probe_run_inside(site, workspace):
    show = 'echo "$ORCHESTRATOR_TASK $(cat /etc/inside)" >> seen'
    tasks = [
        task("prep", show, type="NodePrep"),
        task("service", "touch began; sleep 1000", type="Service", ready=f"[ -e began ]; {show}; touch up"),
        task("work", f"{wait_for_file('up')}; {show}"),
        task("release", show, type="NodeRelease"),
    ]
    serve(site, workspace, contained(site, *tasks))
    workspace.reaches("Finished")
    assert set(workspace.lines("seen")) == {f"{one['name']} inside" for one in tasks}
    assert site.leftovers() == []


@pytest.mark.parametrize("is_workstation", [False, True])
def test_the_stop_signal_comes_once_and_the_grace_period_holds(site, workspace, is_workstation):
    if is_workstation:  # there the runner sends the signal
        workspace.put(node("a"), template(nodes="*", availability={"userActivity": {"probe": "true"}}))
    command = "trap 'echo got >> signals' USR1; touch up; until [ -e go ]; do sleep 0.1 || true; done; echo tidied"
    serve(site, workspace, contained(site, task("t", command, stopSignal="SIGUSR1")), taskCancelGracePeriod="10m")
    until((workspace.jobs / "up").exists)
    workspace.cli("cancel", "j")
    until(lambda: workspace.lines("signals"))
    (workspace.jobs / "go").touch()
    workspace.reaches("Canceled")
    assert (workspace.lines("signals"), log(workspace, "t")) == (["got"], "tidied\n")


@pytest.mark.parametrize("end", ["cancel", "slot", "runner", "both"])
def test_nothing_is_left_after_a_cancel_or_a_crash(site, workspace, packed_image, end):
    stubborn = task("t", "trap '' TERM; echo $$ > pid; sleep 1000", rerunnable=False)
    serve(site, workspace, contained(site, stubborn, image=packed_image), taskCancelGracePeriod="1s")
    (pid,) = workspace.pids("pid", 1)
    runner = workspace.runner
    (slot,) = set(psutil.Process(pid).parents()) & set(runner.children())
    tree = [process.pid for process in slot.children(recursive=True)]
    assert site.leftovers()
    if end == "cancel":
        workspace.cli("cancel", "j")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in {"cancel": [], "slot": [slot], "runner": [runner], "both": [runner, slot]}[end]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    workspace.reaches("Canceled" if end == "cancel" else "Failed")
    until(lambda: not any(map(is_alive, tree)), "its processes to go")
    until(lambda: not site.leftovers(), "the container to go")


def test_a_sweep_runs_several_containers_at_once(site, workspace):
    serve(site, workspace, contained(site, task("t", "echo * >> ran", sweep="1-12")))
    finishes(workspace)
    assert (sorted(map(int, workspace.lines("ran"))), site.leftovers()) == (list(range(1, 13)), [])


@pytest.mark.parametrize("grace_period", ["0s", "2s"])
def test_nothing_is_left_of_a_container_that_is_stopped_as_it_starts(site, workspace, packed_image, grace_period):
    tasks = [task(f"t{delay}", "sleep 1000", runTime=f"{delay}ms") for delay in range(20, 620, 50)]
    serve(site, workspace, contained(site, *tasks, image=packed_image), taskCancelGracePeriod=grace_period)
    workspace.reaches("Failed")
    assert ({one["reason"] for one in workspace.subtasks()}, site.leftovers()) == ({"RunTimeExceeded"}, [])
    if site.runtime == "podman":
        assert site.call("ps", "--all", "--external", "--quiet") == ""


def test_on_another_machine_across_a_restart(site, workspace):
    (network := Network(workspace, env=site.env)).join("a")
    assert f"Runtimes:   {site.runtime}\n" in workspace.cli("describe", "node", "a").stdout
    workspace.put(contained(site, task("t", f"echo once >> began; {wait_for_file('go')}; cat /etc/inside")))
    until(lambda: workspace.lines("began"))
    workspace.stop()
    network.serve()
    network.node_is("a", "Ready")
    (workspace.jobs / "go").touch()
    finishes(workspace)
    assert (workspace.lines("began"), log(workspace, "t")) == (["once"], "inside\n")


def test_the_guides_recipe(site, workspace):
    guide = (PROJECT / "docs/guides/environments.md").read_text()
    (recipe,) = re.findall(r"```yaml file=container.yaml\n(.*?)```", guide, re.DOTALL)
    (workspace.jobs / "container.yaml").write_text(recipe)
    site.give(workspace.jobs)  # a job runs as its file's owner
    workspace.put(cluster(env=site.env))
    workspace.serve()
    workspace.reaches("Finished", "container")
    assert workspace.cli("logs", "container/count").stdout == "3 /samples/a.txt\n"
