import os
import shutil

import pytest

pytest.register_assert_rewrite("tests.system.guest", "tests.system.services", "tests.system.work")

from tests.system import image as images  # noqa: E402
from tests.system.guest import Guest  # noqa: E402

PROGRAMS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "nbdkit": "nbdkit",
    "debootstrap": "debootstrap",
    "mke2fs": "e2fsprogs",
}


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.exit("building the guest needs root", returncode=1)
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        pytest.exit(f"first run: apt-get install --no-install-recommends {' '.join(missing)}", returncode=1)
    folder = tmp_path_factory.mktemp("image")
    yield images.build(folder)
    shutil.rmtree(folder)


def booted_guest(image, tmp_path_factory):
    guest = Guest(image, tmp_path_factory.mktemp("guest"))
    try:
        guest.boot()
        yield guest
    finally:
        guest.cut_power()
        for overlay in guest.folder.glob("*.qcow2"):
            overlay.unlink()


@pytest.fixture
def guest(image, tmp_path_factory):
    yield from booted_guest(image, tmp_path_factory)


@pytest.fixture(scope="module")
def module_guest(image, tmp_path_factory):
    yield from booted_guest(image, tmp_path_factory)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for value in item.funcargs.values():
            if isinstance(value, Guest):
                report.sections.append(("the guest", value.account()))
    return report
