"""Tests that need a real kernel and init. pytest runs on the host, as root, and drives a Debian guest under qemu.

    make test-system                                # all of them
    pytest tests/system/test_services.py -k crash   # some; plain `pytest` leaves this folder out

A test takes the fixture `guest`, which is a freshly booted machine, or `module_guest`, which a file's tests share:

    def test_a_job_runs(guest):
        controller = install_controller(guest)      # by the manual's steps, with the unit in examples/systemd/
        controller.put(job("j", task("t", "echo hello")))
        controller.reaches("Finished")
        assert controller.cli("logs", "j").stdout == "hello\\n"
        assert guest.run("systemctl is-active orchestrator").stdout == "active\\n"

`guest.py` has what the machine can do, and `services.py` installs and drives the two units. The guest has two cores,
systemd with cgroup v2, Podman with what it needs to run rootless, an NFS server that is not started, and no network but
its loopback. It has no container images, but /usr/bin/busybox is static and enough to make one. The working tree,
committed or not, is in /opt/clone and is installed in /opt/orchestrator.

The processor is emulated, so everything is ten to twenty times slower, and each `orchestrator` command takes seconds.
Poll with `Controller.get` or with files, keep tasks to shell commands, and never assert on a duration.

`work.py` has tasks that keep a ledger of their own starts and ends.

A failed test shows the guest's journal. `inside/boot.sh` sets the guest up at each boot, and costs nothing to change.
Adding to `image.PACKAGES` builds Debian again, which takes minutes.
"""
