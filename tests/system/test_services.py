"""The two units under a real systemd."""

from tests.system.services import install_controller


def test_the_controller_installs_as_the_manual_says(guest):
    controller = install_controller(guest)
    guest.run("cp /opt/clone/examples/systemd/hello.yaml /srv/jobs", user="batch")
    controller.reaches("Finished", "service-check")
    assert controller.cli("logs", "service-check").stdout == "running as batch on guest\n"
