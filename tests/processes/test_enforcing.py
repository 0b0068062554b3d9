"""Measuring real process trees, and holding them to their memory and their CPUs."""

import mmap
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from orchestrator.host import hardware, processes, tree_usage
from orchestrator.node.slots.watcher import CpuBudget
from tests.support.manifests import cluster, job, task
from tests.support.network import Network
from tests.support.runner_hooks import run_in_runners
from tests.support.workspace import is_alive, needs_program, until, wait_for_file

MI = 2**20
BOTH = cluster(enforce=["memory", "cores"])
CPUS = sorted(os.sched_getaffinity(0))
SHOW_CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2"

needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="pinning shows only with two CPUs or more")


def python(*lines):
    return shlex.join([sys.executable, "-Sc", "\n".join(["import mmap, os, signal, time", *lines])])


def hog(mebibytes, seconds=600):
    return python(f"x = b'x' * ({mebibytes} << 20)", f"time.sleep({seconds})")


def by_task(workspace):
    return {one["task"]: one for one in workspace.subtasks()}


@contextmanager
def only_on(cpu):
    """Restricts the processes that are started meanwhile."""
    os.sched_setaffinity(0, [cpu])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


def test_a_tree_that_is_over_its_memory_fails_and_is_retried_while_its_neighbour_lives(workspace):
    # Each is under the limit by itself, and one has left its parent and its session.
    three = f"(setsid {hog(40)} & echo $! >> pids); {hog(40)} & {hog(40)}"
    neighbour = task("neighbour", wait_for_file("go"), memory="50Mi")
    workspace.put(BOTH, job("j", task("t", three, memory="100Mi", retries=1, validExitCodes=[0, 137]), neighbour))
    workspace.serve()
    until(lambda: workspace.status().get("counts", {}).get("failed"), "the failure")
    (workspace.jobs / "go").touch()
    workspace.reaches("Failed")
    details = workspace.json("describe", "job", "j")
    (failure,) = details["failures"]
    assert (failure["task"], failure["reason"], failure["attempt"]) == ("t", "OutOfMemory", 2)
    assert re.fullmatch(r"went over its memory limit of 100Mi, and was killed at a peak of 1\S+Mi", failure["message"])
    assert 100 * MI < failure["peakMemory"] < 150 * MI
    assert [(one["state"], one["task"]) for one in details["tasks"]] == [("Failed", "t"), ("Finished", "neighbour")]
    assert not any(map(is_alive, workspace.pids("pids", 1)))


def test_shared_pages_count_once_and_mapped_files_not_at_all(workspace):
    fork_three = ["x = bytearray(b'x') * (60 << 20)", "for _ in range(3):", "  if not os.fork(): break"]
    shared = python(*fork_three, "time.sleep(0.6)")
    written = python(*fork_three, "x[::4096] = bytes(len(x) // 4096)", "time.sleep(600)")
    with open(workspace.jobs / "big", "wb") as file:
        file.truncate(120 * MI)
    mapped = python("m = mmap.mmap(os.open('big', 0), 0, prot=mmap.PROT_READ)", "m.find(b'x')", "time.sleep(0.4)")
    spawning = python(
        "x = b'x' * (60 << 20)", "for _ in range(200): os.waitpid(os.posix_spawn('/bin/true', ['t'], {}), 0)"
    )
    commands = {"shared": shared, "written": written, "mapped": mapped, "spawning": spawning}
    workspace.run(BOTH, job("j", *(task(name, text, memory="100Mi") for name, text in commands.items())), status=1)
    found = by_task(workspace)
    assert [found[name]["reason"] for name in commands] == ["Succeeded", "OutOfMemory", "Succeeded", "Succeeded"]
    assert 60 * MI < found["shared"]["peakMemory"] < 100 * MI


def test_memory_that_is_shared_with_a_process_outside_the_attempt_is_divided(workspace):
    with open(os.memfd_create("table"), "r+b") as table:
        table.truncate(60 * MI)
        with mmap.mmap(table.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE):
            mapping = f"m = mmap.mmap(os.open('/proc/{os.getpid()}/fd/{table.fileno()}', os.O_RDWR), 0)"
            reader = task("t", python(mapping, "m.find(b'x')", "time.sleep(0.3)"), memory="50Mi")
            workspace.run(BOTH, job("j", reader))


def test_a_child_between_vfork_and_exec_is_not_counted_while_its_parent_allocates(tmp_path):
    # The child opens a named pipe before its exec, and so waits there. Unlike os.posix_spawn, ctypes lets threads run.
    os.mkfifo(tmp_path / "pipe")
    command = python(
        "import ctypes, threading",
        "def allocate():",
        "  while True: open('/dev/zero', 'rb', 0).readinto(mmap.mmap(-1, 30 << 20, mmap.MAP_PRIVATE))",
        "threading.Thread(target=allocate).start()",
        "libc, actions = ctypes.CDLL(None), ctypes.create_string_buffer(256)",
        "libc.posix_spawn_file_actions_init(actions)",
        "libc.posix_spawn_file_actions_addopen(actions, 0, b'pipe', os.O_RDONLY, 0)",
        "libc.posix_spawn(None, b'/bin/true', actions, None, (ctypes.c_char_p * 2)(b'true', None), None)",
    )
    with subprocess.Popen(shlex.split(command), cwd=tmp_path, start_new_session=True) as parent:
        try:
            (child,) = until(lambda: processes.descendants(parent.pid), "the child")
            counted = [list(tree_usage.resident_sizes([parent.pid, child])) for _ in range(300)]
        finally:
            os.killpg(parent.pid, signal.SIGKILL)
    assert counted == [[parent.pid]] * 300


def test_usage_is_the_whole_trees_with_nothing_enforced(workspace):
    # Each stays until all have their memory, and then for longer than the wait between two looks.
    hold = ["x = b'x' * (50 << 20)", "open(f'has-{os.getpid()}', 'w')"]
    hold += ["while sum(name.startswith('has-') for name in os.listdir()) < 3: time.sleep(0.01)", "time.sleep(1.2)"]
    three = f"for i in 1 2 3; do {python(*hold)} & done; wait"
    # The kernel adds such a child's CPU time to nobody's.
    unwaited = python(
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "if os.fork():",
        "  try: os.wait()",
        "  except ChildProcessError: os._exit(0)",
        "while time.process_time() < 0.3: pass",
        "time.sleep(1.2)",
    )
    workspace.run(job("j", task("three", three, memory="80Mi"), task("unwaited", unwaited)))
    found = by_task(workspace)
    assert 150 * MI < found["three"]["peakMemory"] < 190 * MI
    assert found["unwaited"]["cpuTime"] > 0.25
    assert re.search(
        r"three asked for 80Mi but used 1\S+Mi; try memory: ", workspace.cli("describe", "job", "j").stdout
    )


@needs_two_cpus
def test_attempts_are_pinned_apart_and_one_that_escapes_is_brought_back(workspace):
    escape = python(
        "own = os.sched_getaffinity(0)",
        f"os.sched_setaffinity(0, {CPUS})",
        "while os.sched_getaffinity(0) != own: time.sleep(0.01)",
    )
    meet = f"{SHOW_CPUS} >> cpus; until [ $(wc -l < cpus) = 2 ]; do sleep 0.02; done; {escape}"
    short = task("short", f"{SHOW_CPUS} >> short", sweep="1-40", dependsOn="meet")
    workspace.run(BOTH, job("j", task("meet", meet, sweep="1-2", templating=False), short))
    (limits,) = [node["status"]["limits"] for node in workspace.json("get", "nodes")["items"]]
    assert (limits["memory"]["method"], limits["cores"]["method"], len(limits["cpus"])) == ("watch", "affinity", 2)
    assert sorted(map(int, workspace.lines("cpus"))) == limits["cpus"]
    assert set(map(int, workspace.lines("short"))) <= set(limits["cpus"])


@needs_two_cpus
@pytest.mark.slow
def test_a_slot_that_was_pinned_is_free_again_when_enforce_is_turned_off(workspace):
    count = "env -u OMP_NUM_THREADS nproc >> counts"
    workspace.put(BOTH, job("j", task("t", count)))
    workspace.serve()
    workspace.reaches("Finished")
    workspace.put(cluster(), job("j", task("t", count)), job("k", task("t", count)))
    workspace.reaches("Finished", "k")
    assert workspace.lines("counts") == ["1", str(len(CPUS))]


@needs_two_cpus
def test_a_runner_with_a_restricted_affinity_uses_only_its_own_cpus(workspace):
    with only_on(CPUS[-1]):
        workspace.run(BOTH, job("j", task("t", f"{SHOW_CPUS} > cpus")), cores=1)
        assert workspace.lines("cpus") == [str(CPUS[-1])]
        workspace.run(job("k"), cores=2)
    described = workspace.cli("describe", "node", hardware.host_name()).stdout
    assert "CPU limit:  not enforced: it offers 2 cores, but its runner may use only 1 CPU\n" in described


def test_an_attempt_that_ends_before_the_first_look_costs_no_walk_of_proc(workspace):
    hook = f"""
from orchestrator.host import tree_usage
from orchestrator.node.slots import watcher
watcher._WITH_NO_MEMORY_LIMIT = (600, 600)
tree_usage.OwnTree.search = lambda self: open({str(workspace.jobs / "walked")!r}, "w").close()
"""
    run_in_runners(workspace, hook)
    workspace.run(BOTH, job("j", task(sweep="1-20")))
    assert not (workspace.jobs / "walked").exists()
    workspace.run(job("k", task("t", wait_for_file("walked"), memory="1Gi")))


@pytest.mark.slow
def test_a_node_whose_cpus_have_gone_pauses_and_runs_nothing_unpinned(workspace):
    run_in_runners(workspace, "from orchestrator.host import hardware\nhardware.usable_cpus = lambda: [[99998, 99999]]")
    workspace.put(BOTH, job("j", task("t", "touch ran")))
    workspace.serve()
    until(lambda: "cannot pin a task to CPUs 99998" in workspace.log, "the node to pause")
    assert not (workspace.jobs / "ran").exists()


@needs_two_cpus
@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["mpiexec.mpich", "mpirun.openmpi"])
def test_two_mpi_jobs_do_not_share_a_cpu(workspace, launcher):
    needs_program(launcher)
    (workspace.jobs / "rank").write_text(f"{SHOW_CPUS} >> cpus; until [ $(wc -l < cpus) = 2 ]; do sleep 0.02; done")
    ranks = task("t", f'{launcher} -n "$ORCHESTRATOR_CORES" sh rank')
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    workspace.run(cluster(enforce=["cores"], env=as_root), job("one", ranks), job("two", ranks))
    assert len(set(map(int, workspace.lines("cpus")))) == 2


@pytest.mark.slow
def test_a_remote_node_enforces_limits_with_the_controller_away(workspace):
    network = Network(workspace, enforce=["memory", "cores"])
    network.join("a")
    command = f"{SHOW_CPUS} > cpus; echo $$ > pid; {wait_for_file('go')}; {hog(150)}"
    workspace.put(job("j", task("t", command, memory="100Mi")))
    (pid,) = workspace.pids("pid", 1)
    workspace.kill()
    (workspace.jobs / "go").touch()
    until(lambda: not is_alive(pid), "the task to be killed")
    network.serve()
    workspace.reaches("Failed")
    assert workspace.subtasks()[0]["reason"] == "OutOfMemory"
    assert workspace.json("describe", "node", "a")["status"]["limits"]["cpus"] == [int(workspace.lines("cpus")[0])]


def test_init_turns_limits_on_only_where_they_can_affect_no_other_job(workspace):
    workspace.put(job())
    assert "No Cluster was written" in workspace.cli("init", "jobs").stderr
    workspace.cli("init", "first")
    workspace.cli("run", "first")
    assert "Mem limit:  enforced by watching" in workspace.cli("describe", "node", hardware.host_name()).stdout
    workspace.cli("init", "second")
    assert [path.parent.name for path in workspace.path.glob("*/cluster.yaml")] == ["first"]


def test_init_writes_no_cluster_below_a_served_folder_or_a_state_that_it_cannot_read(workspace):
    (damaged := workspace.path / "other/.orchestrator").mkdir(parents=True)
    (damaged / "state.db").write_text("This is no database, and is longer than its header.")
    workspace.cli("init", "other/new")
    workspace.serve()
    workspace.cli("init", "jobs/mine")
    assert sorted(path.name for path in workspace.path.glob("*/*/*.yaml")) == ["hello.yaml", "hello.yaml"]


def test_cpus_are_grouped_by_socket_with_second_threads_last(tmp_path):
    for cpu in range(8):
        (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(f"{cpu // 4}\n")
        (folder / "thread_siblings_list").write_text(f"{cpu // 2 * 2}-{cpu // 2 * 2 + 1}\n")
    assert hardware.by_socket(range(8), tmp_path) == [[0, 2, 1, 3], [4, 6, 5, 7]]
    assert hardware.by_socket([1, 2, 3], tmp_path) == [[1, 2, 3]]
    assert hardware.by_socket([0, 1], tmp_path / "hidden") == [[0, 1]]


def test_a_budget_allows_a_burst_and_then_only_its_share():
    budget = CpuBudget(0.02)
    budget.charge(0.05, now=100)
    assert budget.ready_at < 100
    now = spent = 0
    budget = CpuBudget(0.02)
    while now < 1000:
        budget.charge(0.5, now)
        spent += 0.5
        now = max(now + 0.1, budget.ready_at)
    assert spent / now == pytest.approx(0.02, rel=0.02)
