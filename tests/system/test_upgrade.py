"""Both units go from the first release to this one while tasks run."""

from tests.support.manifests import job
from tests.support.workspace import PROJECT
from tests.system import manual
from tests.system.image import CLONE, RELEASE_CLONE, RELEASE_PACKAGES, SITE_PACKAGES
from tests.system.services import STATE, install_cluster
from tests.system.work import Ledger, finish_gated_sweeps, start_gated_sweeps

# The host has had pip install both releases, which under emulation would take minutes. These put its files in place.
INSTALL_THE_FIRST_RELEASE = f"""
mkdir /opt/new
mv {SITE_PACKAGES}/orchestrator* /opt/new
mv {RELEASE_PACKAGES}/orchestrator* {SITE_PACKAGES}
"""
INSTALL_THIS_RELEASE = f"""
rm -r {SITE_PACKAGES}/orchestrator*
mv /opt/new/* {SITE_PACKAGES}
"""


def upgrade(guest, page):
    steps = manual.guest_steps((PROJECT / page).read_text(), about="systemctl restart")
    guest.run("\n".join([f"cd {CLONE}", *steps]))


def test_an_upgrade_adopts_the_running_tasks_and_runs_nothing_again(guest):
    guest.run(INSTALL_THE_FIRST_RELEASE)
    controller = install_cluster(guest, clone=RELEASE_CLONE, local_cores=2)
    done = Ledger(guest, "done")
    controller.put(job("done", done.task(), onChange="Rerun"))
    controller.reaches("Finished", "done")
    ledgers = start_gated_sweeps(controller, "across")

    guest.run(INSTALL_THIS_RELEASE)
    upgrade(guest, manual.CONTROLLER_PAGE)
    guest.run(f"test -e {STATE}/state.format-1.db")
    controller.has_online("ws-01")  # the new controller meets the old node first
    upgrade(guest, manual.NODE_PAGE)
    finish_gated_sweeps(controller, ledgers)

    finish_gated_sweeps(controller, start_gated_sweeps(controller, "after"))
    assert controller.status("done")["state"] == "Finished"
    done.shows_one_run_each(1)
    assert "Traceback" not in guest.journal()
