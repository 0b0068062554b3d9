"""The controller and the node as systemd services, installed by the manual's steps."""

import json
import shlex

from tests.support.manifests import cluster, text_of
from tests.system import manual
from tests.system.guest import until
from tests.system.image import CLONE

JOBS = "/srv/jobs"
STATE = "/var/lib/orchestrator"
LISTEN = "--listen 127.0.0.1:8786"
NODES = ("guest", "ws-01")


class Controller:
    """Drives the controller that the unit `orchestrator` runs."""

    def __init__(self, guest, user):
        self.guest = guest
        self.user = user

    def cli(self, *arguments, status=0, user=None):
        command = shlex.join(["orchestrator", *map(str, arguments)])
        done = self.guest.run(f"cd /; ORCHESTRATOR_STATE={STATE} {command}", status=status, user=user or self.user)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def get(self, path, body=None, patience=60):
        """The API's answer, or None if it refuses or there is no controller. This is much quicker than `cli`."""
        curl = f"curl --silent --fail --max-time {patience} --unix-socket {STATE}/controller.sock"
        data = f"--data {shlex.quote(json.dumps(body))}" if body else ""
        done = self.guest.run(f"{curl} {data} {shlex.quote(f'localhost/api/v1/{path}')}", status=None)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def put(self, *documents, folder=JOBS, user=None):
        self.guest.write(f"{folder}/{documents[0]['metadata']['name']}.yaml", text_of(*documents), user or self.user)

    def status(self, name="j"):
        return (self.get(f"jobs/{name}") or {}).get("status", {})

    def subtasks(self, name="j"):
        return self.get(f"jobs/{name}/tasks")["items"]

    def reaches(self, state, name="j"):
        def has_reached():
            status = self.status(name)
            assert status.get("state") not in {"Finished", "Failed", "Canceled"} - {state}, self.subtasks(name)
            return status.get("state") == state and status

        return until(has_reached, f"{name} to be {state}")

    def has_running(self, number=1, name="j"):
        until(lambda: self.status(name).get("counts", {}).get("running") == number, f"{number} running in {name}")

    def has_ended(self, name="j"):
        until(lambda: self.status(name).get("state") in ("Finished", "Failed", "Canceled"), f"{name} to end")

    def command(self, kind, **fields):
        """Gives a command through the API, and returns once the controller has acknowledged it."""
        assert self.get("commands", {"type": kind, **fields}), f"{kind} was not acknowledged"

    def submit(self, document):
        self.command("Submit", offers=[{"document": document, "folder": "/tmp"}])

    def is_up(self):
        until(lambda: self.get("status"), "the controller")

    def has_online(self, node):
        def is_online():
            nodes = (self.get("nodes") or {}).get("items", [])
            return (node, "Online") in [(one["metadata"]["name"], one["status"]["state"]) for one in nodes]

        until(is_online, f"{node} to be Online")


def steps_of(guest, page, clone):
    """The steps that the clone's own manual gives."""
    return manual.guest_steps(guest.read(f"{clone}/{page if clone == CLONE else manual.in_first_release(page)}"))


def follow_manual(guest, page, clone=CLONE):
    """Takes the page's steps as root in the clone, and returns what they printed."""
    return guest.run("\n".join([f"cd {clone}", *steps_of(guest, page, clone)])).stdout


def override(guest, unit, *settings):
    """Adds lines to a unit's [Service] section, as `systemctl edit` would. They apply from its next start."""
    guest.write(f"/etc/systemd/system/{unit}.service.d/override.conf", "\n".join(["[Service]", *settings, ""]))
    guest.run("systemctl daemon-reload")


def with_options(guest, *options, clone=CLONE):
    """The settings that add options to the controller's `serve` command."""
    unit = guest.lines(f"{clone}/examples/systemd/orchestrator.service")
    [start] = [line for line in unit if line.startswith("ExecStart=")]
    return ["ExecStart=", " ".join([start, *options])]


def install_controller(guest, *options, as_root=False, clone=CLONE):
    """Installs and starts the controller's unit. The options are added to its `serve` command.

    It runs as `batch`, or as root in the way that "Serving several users" describes.
    """
    settings = ["User=", "StateDirectoryMode=0711"] if as_root else []
    if options:
        settings += with_options(guest, *options, clone=clone)
    if settings:
        override(guest, "orchestrator", *settings)
    # The last step, `status`, is not needed here and takes seconds. One test takes it.
    steps = steps_of(guest, manual.CONTROLLER_PAGE, clone)
    guest.run("\n".join([f"cd {clone}", *(step for step in steps if "orchestrator status" not in step)]))
    controller = Controller(guest, "root" if as_root else "batch")
    controller.is_up()
    return controller


def install_cluster(guest, as_root=False, clone=CLONE, local_cores=0):
    """Installs both units. The node is called ws-01. With `local_cores`, the controller has the node `guest` too."""
    local = f"--cores {local_cores}" if local_cores else "--no-local-node"
    controller = install_controller(guest, LISTEN, local, as_root=as_root, clone=clone)
    add_node(controller, clone)
    return controller


def add_node(controller, clone=CLONE):
    """Invites ws-01, and installs the node's unit for it."""
    guest = controller.guest
    invitation = until(lambda: controller.cli("node", "invite", "ws-01", status=None).stdout, "an invitation")
    controller.put(cluster(nodeTimeout="10m"))  # under emulation, a node's restart takes longer than the default
    guest.write(f"{clone}/ws-01.join", invitation)
    follow_manual(guest, manual.NODE_PAGE, clone)
    controller.has_online("ws-01")
