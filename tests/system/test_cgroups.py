"""Limits that the kernel holds, in each of the ways in which a runner can come by a cgroup v2 subtree."""

import re

import pytest

from tests.support.manifests import cluster, job, task
from tests.system.conftest import booted_guest
from tests.system.guest import until
from tests.system.services import JOBS, STATE, Controller, install_controller, override

BOTH = cluster(enforce=["memory", "cores"], taskCancelGracePeriod="1s")
# Each of the four is under the limit of 100Mi by itself. `tail` keeps all of a line that has no end.
HOGS = "for n in 1 2 3 4; do (head -c 40M /dev/zero; sleep 600) | tail -n 1 & done; wait"
SHOW_LIMIT = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"


def waiting_for(name):
    return f"until [ -e {name} ]; do sleep 1; done"


def node_limits(controller, method="cgroup"):
    """The node's limits, once its runner has looked for cgroups."""

    def settled():
        nodes = (controller.get("nodes") or {}).get("items", [])
        limits = nodes[0]["status"]["limits"] if nodes else None
        return limits and re.search("kernel|since", limits["memory"]["message"]) and limits

    limits = until(settled, "the node's limits")
    assert limits["memory"]["method"] == method, limits
    return limits


def run(controller, name, state, *tasks, **spec):
    controller.put(job(name, *tasks, **spec))
    controller.reaches(state, name)
    return {one["task"]: one for one in controller.subtasks(name)}


def slot_groups(guest):
    return guest.run("find /sys/fs/cgroup -type d -name 'slot-*'").stdout.split()


def kill_in(guest, group):
    """Kills the runner and its slots in one go, so that none of them can clear up after another."""
    pids = f"$(pgrep --cgroup {group} --full 'orchestrator[.]node')"
    guest.run(f"pids={pids}; kill -STOP $pids; kill -KILL $pids")


@pytest.fixture(scope="class")
def class_guest(image, tmp_path_factory, user):
    """Asking for `user` gives each of a class's users a guest of its own."""
    yield from booted_guest(image, tmp_path_factory)


class TestUnderTheShippedUnits:
    @pytest.fixture(scope="class", params=["batch", "root"])
    @classmethod
    def user(cls, request):
        return request.param

    @pytest.fixture(scope="class")
    @classmethod
    def controller(cls, class_guest, user):
        controller = install_controller(class_guest, as_root=user == "root")
        controller.put(BOTH)
        node_limits(controller)
        return controller

    @pytest.fixture
    def owner(self, controller):
        """A root controller's slots give up root, and must still be able to use their cgroups."""
        return {"owner": "batch"} if controller.user == "root" else {}

    def test_the_node_says_that_the_kernel_enforces_both_limits(self, controller):
        assert node_limits(controller)["cores"]["method"] == "cgroup"
        described = controller.cli("describe", "node", "guest").stdout
        assert "Mem limit:  enforced by the kernel, with a cgroup for each attempt\n" in described

    def test_a_tree_over_its_memory_is_killed_by_the_kernel_and_its_neighbour_lives(self, controller, owner):
        guest = controller.guest
        guest.run("dmesg --clear")
        neighbour = task("neighbour", waiting_for("go-on"), memory="50Mi")
        controller.put(job("hog", task("t", HOGS, memory="100Mi", validExitCodes=[0, 137]), neighbour, **owner))
        until(lambda: controller.status("hog").get("counts", {}).get("failed"), "the failure")
        guest.run(f"touch {JOBS}/go-on")
        controller.reaches("Failed", "hog")
        ended = {one["task"]: one for one in controller.subtasks("hog")}
        assert (ended["t"]["reason"], ended["neighbour"]["state"]) == ("OutOfMemory", "Finished")
        assert re.fullmatch(
            r"went over its memory limit of 100Mi, and was killed at a peak of 10\dMi", ended["t"]["message"]
        )
        assert "Memory cgroup out of memory" in guest.run("dmesg").stdout
        assert not guest.succeeds("pgrep --full 'sleep 60[0]'")

    def test_a_limit_far_below_the_slots_own_size_fails_only_the_task(self, controller, owner):
        ended = run(controller, "tiny", "Failed", task("t", "sleep 60", memory="4Ki", sweep="1-6"), **owner)
        assert ended["t"]["reason"] == "OutOfMemory"
        assert {(one["reason"], one["attempts"]) for one in controller.subtasks("tiny")} == {("OutOfMemory", 1)}

    def test_files_on_a_disk_and_an_earlier_attempts_files_in_a_tmpfs_do_not_count(self, controller, owner):
        fits = "(head -c 60M /dev/zero; sleep 2) | tail -n 1 > /dev/null"
        tasks = [
            task("disk", "head -c 150M /dev/zero > big; cat big > /dev/null; rm big", memory="100Mi"),
            task("leaves", "head -c 70M /dev/zero > /dev/shm/left; cat /proc/self/cgroup > first", memory="100Mi"),
            task("follows", f"{fits}; cat /proc/self/cgroup > second; rm /dev/shm/left", memory="100Mi"),
        ]
        tasks[1]["dependsOn"] = ["disk"]
        tasks[2]["dependsOn"] = ["leaves"]
        run(controller, "files", "Finished", *tasks, **owner)
        assert controller.guest.read(f"{JOBS}/first") == controller.guest.read(f"{JOBS}/second")

    def test_a_task_cannot_choose_other_cpus(self, controller, owner):
        show = "taskset -c 0,1 grep Cpus_allowed_list /proc/self/status | cut -f2 > cpus-*"
        both_run = "until [ -s cpus-1 ] && [ -s cpus-2 ]; do sleep 1; done"
        run(controller, "cpus", "Finished", task("t", f"{show}; {both_run}", sweep="1-2"), **owner)
        assert sorted(controller.guest.read(f"{JOBS}/cpus-{n}") for n in (1, 2)) == ["0\n", "1\n"]

    def test_a_task_that_starts_threads_without_end_is_refused_more_and_told_so(self, controller, owner):
        program = (
            "import _thread, time\n_thread.stack_size(65536)\nwhile 1: _thread.start_new_thread(time.sleep, (600,))"
        )
        ended = run(controller, "threads", "Failed", task("t", ["python3", "-c", program]), **owner)
        assert ended["t"]["message"] == "exited with code 1; it had reached its limit of 4,096 processes and threads"

    def test_a_cancel_ends_processes_that_keep_forking_and_ignore_the_signal(self, controller, owner):
        hop = "trap '' TERM; hop() { hop & }; hop; touch hopping; sleep 600"
        controller.put(job("hops", task("t", hop), **owner))
        until(lambda: controller.guest.succeeds(f"test -e {JOBS}/hopping"), "the task")
        controller.cli("cancel", "hops")
        controller.reaches("Canceled", "hops")
        groups = slot_groups(controller.guest)
        assert groups
        assert [controller.guest.read(f"{group}/cgroup.procs") for group in groups] == [""] * len(groups)

    def test_the_limit_holds_while_the_controller_is_restarted_and_stopped(self, controller, owner):
        guest = controller.guest
        command = f"echo started >> starts; {waiting_for('grow')}; {SHOW_LIMIT} > limit; {HOGS}"
        controller.put(job("long", task("t", command, memory="100Mi"), **owner))
        until(lambda: guest.lines(f"{JOBS}/starts"), "the task")
        guest.run("dmesg --clear; systemctl daemon-reload; systemctl restart orchestrator")
        controller.is_up()
        node_limits(controller)
        guest.run(f"systemctl stop orchestrator; touch {JOBS}/grow")
        until(lambda: "Memory cgroup out of memory" in guest.run("dmesg").stdout, "the kernel to kill it")
        guest.run("systemctl start orchestrator")
        controller.reaches("Failed", "long")
        assert controller.subtasks("long")[0]["reason"] == "OutOfMemory"
        assert (guest.lines(f"{JOBS}/starts"), guest.read(f"{JOBS}/limit")) == (["started"], f"{100 * 2**20}\n")
        assert "219/CGROUP" not in guest.journal()

    def test_the_next_runner_kills_what_left_no_trace_of_its_attempt(self, controller, owner):
        guest = controller.guest
        hide = "(setsid env -i sleep 7000 &); cat /proc/self/cgroup > hidden; sleep 600"
        controller.put(job("hides", task("t", hide, rerunnable=False), **owner))
        [line] = until(lambda: guest.lines(f"{JOBS}/hidden"), "the task")
        top, runner, _ = line.removeprefix("0::").rsplit("/", 2)
        kill_in(guest, f"{top}/supervisors")
        controller.reaches("Failed", "hides")
        assert controller.subtasks("hides")[0]["reason"] == "NodeLost"
        assert not guest.succeeds("pgrep --full 'sleep 700[0]'")
        assert not guest.succeeds(f"test -e /sys/fs/cgroup{top}/{runner}")
        node_limits(controller)

    def test_a_run_inside_a_task_stays_within_that_tasks_limits(self, controller, owner):
        inner = job("inner", task("t", "cat /proc/self/cgroup > ../inner-group"))
        controller.put(BOTH, inner, folder="/home/batch/nested", user="batch")
        nested = "cat /proc/self/cgroup > outer-group; orchestrator run nested --state nested-state"
        env = {"PATH": "/opt/orchestrator/bin:/usr/bin"}
        run(controller, "outer", "Finished", task("t", nested, env=env), workDir="/home/batch", **owner)
        assert controller.guest.read("/home/batch/inner-group") == controller.guest.read("/home/batch/outer-group")


class TestElsewhere:
    @pytest.fixture(scope="class")
    @classmethod
    def user(cls):
        return "batch"

    @pytest.fixture(scope="class")
    @classmethod
    def controller(cls, class_guest):
        controller = install_controller(class_guest)
        controller.put(BOTH)
        node_limits(controller)
        return controller

    def stop(self, controller):
        controller.guest.run("systemctl stop orchestrator")
        until(lambda: not controller.guest.succeeds("pgrep --full 'orchestrator[.]node'"), "the runner to exit")
        assert controller.guest.run("find /sys/fs/cgroup -name 'runner-*'").stdout == ""

    def restart_with(self, controller, *settings):
        """Restarts the service with a new runner."""
        self.stop(controller)
        override(controller.guest, "orchestrator", *settings)
        controller.guest.run("systemctl start orchestrator")
        controller.is_up()

    @pytest.mark.parametrize(
        ("settings", "why"),
        [
            (["Environment=ORCHESTRATOR_CGROUP=off"], "ORCHESTRATOR_CGROUP is off"),
            (["Environment=ORCHESTRATOR_CGROUP="], "no cgroup is delegated to its user"),
            (["Environment=ORCHESTRATOR_CGROUP=absent.service"], "absent.service, which .* is not running"),
            (["Environment=ORCHESTRATOR_CGROUP=dbus.service"], "dbus.service is not delegated to its user"),
        ],
    )
    def test_with_no_subtree_the_node_watches_and_says_why(self, controller, settings, why):
        self.restart_with(controller, *settings)
        until(lambda: re.search(f"since {why}", str(controller.get("nodes"))), why)
        assert node_limits(controller, "watch")["cores"]["method"] == "affinity"

    def test_a_service_that_is_itself_delegated_can_still_restart_with_a_task_running(self, controller):
        self.restart_with(controller, "Environment=ORCHESTRATOR_CGROUP=", "Delegate=yes")
        controller.put(job("j", task("t", f"{waiting_for('grow')}; {HOGS}", memory="100Mi")))
        controller.has_running()
        assert "add orchestrator-tasks.service" in node_limits(controller, "watch")["memory"]["message"]
        controller.guest.run(f"systemctl restart orchestrator; touch {JOBS}/grow")
        controller.reaches("Failed")
        assert controller.subtasks()[0]["reason"] == "OutOfMemory"

    def test_a_delegated_scope_of_a_users_own_systemd_is_used_where_it_is(self, controller):
        guest = controller.guest
        self.stop(controller)
        guest.run("loginctl enable-linger batch; systemctl start user@$(id -u batch)")
        serve = f"systemd-run --user --scope -p Delegate=yes orchestrator serve {JOBS} --state {STATE}"
        # PAM puts the command in a login session, as a terminal would be.
        guest.run(f"systemd-run --uid=batch -p PAMName=login --setenv=PATH=$PATH sh -c '{serve}'")
        own = Controller(guest, "batch")
        own.is_up()
        ended = run(own, "scoped", "Failed", task("t", f"cat /proc/self/cgroup > scoped; {HOGS}", memory="100Mi"))
        assert ended["t"]["reason"] == "OutOfMemory"
        assert re.search(r"/user@\d+.service/.*[.]scope/runner-[-\d]+/slot-\d+$", guest.read(f"{JOBS}/scoped"))
        assert node_limits(own)["cores"]["method"] == "affinity"  # systemd gives users no cpuset


def test_root_does_not_take_tasks_out_of_the_limits_on_its_service(guest):
    guest.write("/etc/systemd/system/orchestrator.service.d/memory.conf", "[Service]\nMemoryMax=1G\n")
    controller = install_controller(guest, as_root=True)
    controller.put(BOTH)
    assert "out of the limits on its present cgroup" in node_limits(controller, "watch")["memory"]["message"]
    run(controller, "j", "Finished", task("t", "cat /proc/self/cgroup > group"))
    assert guest.read(f"{JOBS}/group") == "0::/system.slice/orchestrator.service\n"
