"""Real Podman containers under a service that runs as root and limits its tasks with cgroups."""

import pytest

from tests.support.manifests import cluster, job, task
from tests.system.guest import until
from tests.system.services import JOBS, install_controller

# A root folder for each owner, since rootless Podman cannot make its mount points in a folder of root's.
MAKE_IMAGE = """
    mkdir -p /srv/root/bin /srv/root/etc /srv/root/tmp
    cp /usr/bin/busybox /srv/root/bin/
    chroot /srv/root /bin/busybox --install -s /bin
    echo inside > /srv/root/etc/where
    cp -a /srv/root /srv/ada
    chown -hR ada: /srv/ada
"""


@pytest.fixture(scope="module")
def controller(module_guest):
    module_guest.run("useradd --create-home ada")  # which gives her ranges in /etc/subuid and /etc/subgid
    module_guest.run(MAKE_IMAGE)
    controller = install_controller(module_guest, as_root=True)
    module_guest.run(f"install -d -o ada {JOBS}/ada; install -d {JOBS}/root")
    controller.put(cluster(enforce=["memory", "cores"], taskCancelGracePeriod="1s"))
    return controller


@pytest.fixture(params=["ada", "root"])
def owner(request):
    return request.param


def contained(name, owner, command, **fields):
    one = task("t", command, shell="sh", **fields)
    return job(f"{name}-{owner}", one, owner=owner, workDir=owner, container={"image": f"/srv/{owner}"})


def containers_of(guest, owner):
    return guest.run("cd /; podman ps --all --quiet", user=owner).stdout.split()


def test_a_command_runs_in_the_image_as_its_owner_and_on_its_own_cpu(controller, owner):
    is_pinned = "grep -q 'Cpus_allowed_list:..$' /proc/self/status"
    controller.put(contained("hello", owner, f"cat /etc/where > said; until {is_pinned}; do sleep 1; done"))
    controller.reaches("Finished", f"hello-{owner}")
    assert controller.guest.read(f"{JOBS}/{owner}/said") == "inside\n"
    assert controller.guest.run(f"stat -c %U {JOBS}/{owner}/said").stdout == f"{owner}\n"


def test_a_container_over_its_memory_fails_and_is_removed(controller, owner):
    controller.put(contained("hog", owner, "dd if=/dev/zero bs=900M count=1 | sleep 600", memory="50Mi"))
    controller.reaches("Failed", f"hog-{owner}")
    assert controller.subtasks(f"hog-{owner}")[0]["reason"] == "OutOfMemory"
    until(lambda: not containers_of(controller.guest, owner), "the container's removal")
    assert not controller.guest.succeeds("pgrep --full 'sleep 60[0]'")


def test_a_cancel_leaves_no_container(controller, owner):
    controller.put(contained("long", owner, "trap '' TERM; touch up; sleep 600"))
    until(lambda: controller.guest.succeeds(f"test -e {JOBS}/{owner}/up"), "the container")
    assert len(containers_of(controller.guest, owner)) == 1
    controller.cli("cancel", f"long-{owner}")
    controller.reaches("Canceled", f"long-{owner}")
    until(lambda: not containers_of(controller.guest, owner), "the container's removal")
    assert not controller.guest.succeeds("pgrep --full 'sleep 60[0]'")
