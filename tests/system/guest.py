"""A Debian machine under qemu, and the commands that tests run in it."""

import json
import os
import shlex
import socket
import subprocess
import time

from tests.system.image import run

PATIENCE = 300
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable no_timer_check"


def until(condition, what="the condition", patience=PATIENCE):
    """Returns the condition's first true result. It looks seldom, because looking takes the guest's processor."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return result


class Guest:
    """What it writes goes to overlays in its folder, so the image is never changed.

    Its root disk has a volatile write cache, as real disks do. Killing qemu alone would lose only the guest's page
    cache, because all that the guest had sent to the disk would live on in the host's. So nbdkit serves that disk, and
    passes writes on to the overlay only when the guest flushes them.
    """

    def __init__(self, image, folder):
        self.image = image
        self.folder = folder
        self._qemu = None
        self._disk = None
        self.is_answering = False
        for name, disk in (("root", image.root_disk), ("opt", image.opt_disk)):
            run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", disk, folder / f"{name}.qcow2")
        os.truncate(folder / "root.qcow2", 5 * 2**30)  # nbdkit cannot make a file grow

    def boot(self):
        self._start_disk()
        ours, theirs = socket.socketpair()
        options = f"""
            -accel tcg -smp 2 -m 2G -nodefaults -nic none -display none -no-reboot -serial file:console.log
            -drive file=nbd:unix:disk.sock,format=qcow2,if=virtio -drive file=opt.qcow2,if=virtio
            -device virtio-serial -chardev socket,id=agent,fd={theirs.fileno()} -device virtserialport,chardev=agent
        """.split()
        options += ["-kernel", self.image.kernel, "-initrd", self.image.initrd, "-append", KERNEL_OPTIONS]
        with theirs:
            self._qemu = self._start("qemu-system-x86_64", *options, pass_fds=[theirs.fileno()])
        self._socket, self._answers = ours, ours.makefile("rb")
        self._receive("the boot", PATIENCE)

    def reboot(self):
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self._qemu.wait(PATIENCE)
        self.cut_power()
        self.boot()

    def cut_power(self):
        self.is_answering = False
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._answers.close()
            self._socket.close()
        if self._disk:
            self._disk.kill()
            self._disk.wait()
        self._qemu = self._disk = None

    def run(self, script, status=0, user=None, input="", patience=PATIENCE):
        """Runs a bash script, which stops at the first command that fails. With `status=None`, it may fail."""
        assert self.is_answering, "the guest is off, or an earlier command never ended"
        if user:
            as_user = f"setpriv --reuid={user} --regid=$(id -g {user}) --init-groups env HOME=~{user} USER={user}"
            script = f"{as_user} bash -e -o pipefail -c {shlex.quote(script)}"
        self._socket.sendall(json.dumps({"script": script, "input": input}).encode() + b"\n")
        done = subprocess.CompletedProcess(script, **self._receive(script, patience))
        assert status in (None, done.returncode), f"{script}\nexit status {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def succeeds(self, script):
        return self.run(script, status=None).returncode == 0

    def write(self, path, text, user=None):
        """Writes elsewhere and then renames, as the manual recommends for manifests."""
        script = 'mkdir -p "${path%/*}"; cat > "${path%/*}/.draft"; mv "${path%/*}/.draft" "$path"'
        self.run(f"path={shlex.quote(path)}; {script}", user=user, input=text)

    def read(self, path):
        return self.run(f"cat {shlex.quote(path)}").stdout

    def lines(self, path):
        """The file's lines, or none if it is not there yet."""
        return self.run(f"cat {shlex.quote(path)}", status=None).stdout.splitlines()

    def journal(self, unit=None):
        return self.run(f"journalctl --no-pager --no-hostname {f'--unit {unit}' if unit else ''}").stdout

    def account(self):
        """What a reader needs in order to understand a failure."""
        if self.is_answering:
            processes = "ps -N --ppid 2 f -o pid,user,stat,args"  # all but the kernel's threads
            return self.run(f"journalctl --no-pager --no-hostname --lines 120; {processes}").stdout
        return (self.folder / "console.log").read_text(errors="replace")[-5000:]

    def _start_disk(self):
        for name in ("disk.sock", "disk.pid"):
            (self.folder / name).unlink(missing_ok=True)
        # The second filter spares the host's own disk the flushes, since the host keeps its power.
        options = ["--foreground", "--unix=disk.sock", "--pidfile=disk.pid", "--filter=cache", "--filter=fua"]
        self._disk = self._start("nbdkit", *options, "file", "root.qcow2", "cache=writeback", "fuamode=discard")
        until((self.folder / "disk.pid").exists, "the disk")

    def _start(self, *command, **options):
        # If pytest is killed, the kernel ends the process.
        dying_with_us = ["setpriv", "--pdeathsig", "KILL", *command]
        return subprocess.Popen(dying_with_us, cwd=self.folder, stdin=subprocess.DEVNULL, **options)

    def _receive(self, what, patience):
        self.is_answering = False
        self._socket.settimeout(patience)
        try:
            line = self._answers.readline()
        except TimeoutError:
            raise AssertionError(f"gave up waiting for {what}") from None
        assert line, f"the guest stopped during {what}\n{self.account()}"
        self.is_answering = True
        return json.loads(line)
