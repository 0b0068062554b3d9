"""Builds the guest's disks on the host, where installing is many times faster than under emulation.

Debian and the libraries are built once and kept in the cache. Each is named by a digest of what it was built from, and
never changes afterwards, so several checkouts can share the cache. Only the /opt disk is made for each run.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import CACHE, cached
from tests.support.releases import FIRST_RELEASE
from tests.support.workspace import PROJECT
from tests.system import manual

SUITE = "bookworm"
PYTHON = "3.11"
PACKAGES = (
    "systemd-sysv,dbus,dbus-user-session,libpam-systemd,kmod,python3-venv,procps,sudo,iproute2,curl,git,busybox-static,"
    "nfs-kernel-server,podman,crun,netavark,uidmap,fuse-overlayfs,slirp4netns,catatonit"
)
CLONE = "/opt/clone"
RELEASE_CLONE = "/opt/release/clone"
RELEASE_PACKAGES = "/opt/release/site-packages"
SITE_PACKAGES = f"/opt/orchestrator/lib/python{PYTHON}/site-packages"

# Debian's own initramfs and udev would take most of the time that a boot takes.
INIT = """#!/busybox sh
/busybox mount -t devtmpfs none /dev
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t ext4 /dev/vdb /root/opt
exec /busybox switch_root /root /bin/sh /opt/harness/boot.sh
"""


@dataclass(frozen=True)
class Image:
    kernel: Path
    initrd: Path
    root_disk: Path
    opt_disk: Path


def build(folder):
    """Returns an image that holds the working tree as it is now. Its /opt disk is made in the folder."""
    debian = cached("debian", [SUITE, PACKAGES, inspect.getsource(install_debian)], install_debian)
    initrd = cached("initrd", [debian.name, INIT], lambda target: pack_initrd(target, debian))
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    requirements = [
        *project["build-system"]["requires"],
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["cluster"],
    ]
    libraries = cached(
        "libraries",
        [debian.name, FIRST_RELEASE, *requirements, *manual.pip_steps()],
        lambda target: install_libraries(target, debian, requirements),
    )
    opt = folder / "opt"
    run("cp", "-a", libraries / "opt", opt)
    copy_working_tree(opt / "clone")
    shutil.copytree(Path(__file__).with_name("inside"), opt / "harness")
    in_chroot(debian, opt, f"cd {CLONE} && /opt/orchestrator/bin/pip install --no-deps .")
    make_disk(opt, folder / "opt.img", "2G")
    shutil.rmtree(opt)
    return Image(debian / "vmlinuz", initrd / "initrd", debian / "root.img", folder / "opt.img")


def install_debian(target):
    root = target / "root"
    (settings := root / "etc/dpkg/dpkg.cfg.d").mkdir(parents=True)
    (settings / "quick").write_text("force-unsafe-io\npath-exclude=/usr/share/locale/*\n")
    (packages := CACHE / "debs").mkdir(exist_ok=True)
    options = ["--variant=minbase", "--arch=amd64", f"--include={PACKAGES}", f"--cache-dir={packages}"]
    run("unshare", "--mount", "debootstrap", *options, SUITE, root, mirror())
    run("rm", "-rf", root / "var/cache/apt/archives", root / "var/lib/apt/lists")

    # The kernel is only unpacked, because installing it would bring an initramfs and udev.
    kernel = re.search(r"Depends: linux-image-(\S+)", run("apt-cache", "depends", "linux-image-cloud-amd64"))[1]
    (unpacked := target / "kernel").mkdir()
    run("apt-get", "download", f"linux-image-{kernel}", cwd=unpacked)
    run("dpkg-deb", "--extract", *unpacked.glob("*.deb"), unpacked)
    next(unpacked.glob("boot/vmlinuz-*")).rename(target / "vmlinuz")
    next(unpacked.glob("**/lib/modules")).rename(root / "usr/lib/modules")
    run("chroot", root, "depmod", kernel)
    shutil.rmtree(unpacked)
    make_disk(root, target / "root.img", "4G")


def mirror():
    found = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", f"Codename: {SUITE}").split()
    assert found, f"apt knows no mirror of Debian {SUITE}: run `apt-get update`"
    return found[0]


def pack_initrd(target, debian):
    root, tree = debian / "root", target / "tree"
    for name in ("dev", "modules", "root"):
        (tree / name).mkdir(parents=True)
    shutil.copy(root / "usr/bin/busybox", tree)
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    [kernel] = os.listdir(root / "usr/lib/modules")
    drivers = ["virtio_pci", "virtio_blk", "virtio_console", "ext4"]
    steps = run("chroot", root, "modprobe", "--all", "--show-depends", "--set-version", kernel, *drivers)
    for position, path in enumerate(dict.fromkeys(re.findall(r"^insmod /(\S+)", steps, re.MULTILINE))):
        shutil.copy(root / path, tree / f"modules/{position:02}.ko")
    run("sh", "-c", "find . | ./busybox cpio -o -H newc > ../initrd", cwd=tree)
    shutil.rmtree(tree)


def install_libraries(target, debian, requirements):
    """Follows the manual's own pip commands, and puts the first release beside the result."""
    opt = target / "opt"
    platforms = [f"--platform=manylinux{tag}_x86_64" for tag in ("2014", "_2_17", "_2_28", "_2_34")]
    options = ["--only-binary=:all:", f"--python-version={PYTHON}", *platforms, "--dest", opt / "wheels"]
    run(sys.executable, "-m", "pip", "download", *options, *requirements)
    copy_working_tree(opt / "clone")
    for step in manual.pip_steps():
        in_chroot(debian, opt, f"cd {CLONE} && {step}")
    in_chroot(debian, opt, "/opt/orchestrator/bin/pip uninstall --yes orchestrator")
    shutil.rmtree(opt / "clone")

    (opt / "release/clone").mkdir(parents=True)
    run("git", "archive", "--output", target / "release.tar", FIRST_RELEASE, cwd=PROJECT)
    run("tar", "-xf", target / "release.tar", "-C", opt / "release/clone")
    in_chroot(debian, opt, f"/opt/orchestrator/bin/pip install --no-deps --target {RELEASE_PACKAGES} {RELEASE_CLONE}")


def copy_working_tree(target):
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=PROJECT).split("\0")
    for name in set(filter(None, names)):
        if os.path.lexists(PROJECT / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(PROJECT / name, target / name, follow_symlinks=False)


def in_chroot(debian, opt, script):
    """Runs a script in the guest's Debian, with no network. It can change only /opt, which is the given folder."""
    enter = """
        mount --bind -o ro "$1" "$1"; mount --bind "$2" "$1/opt"; mount -t tmpfs none "$1/tmp"
        mount --bind /dev/null "$1/dev/null"
        exec env -i PATH=/usr/sbin:/usr/bin HOME=/tmp PIP_NO_INDEX=1 PIP_FIND_LINKS=/opt/wheels chroot "$1" sh -ec "$3"
    """
    run("unshare", "--mount", "--net", "sh", "-ec", enter, "sh", debian / "root", opt, script)


def make_disk(folder, disk, size):
    run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", folder, disk, size)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout
