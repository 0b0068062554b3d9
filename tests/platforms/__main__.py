"""Builds each platform afresh under .platforms/, and runs a short set of tests on it. Name some to run only those."""

import asyncio
import os
import shutil
import subprocess
import sys

import rattler
from uv import find_uv_bin

from tests.platforms.bounds import PROJECT, lowest_python

EVERYWHERE = ["tests/platforms/test_end_to_end.py", "tests/released", "tests/web/test_api.py"]
OF_LIBRARIES = ["tests/formats", "--ignore=tests/formats/test_fuzzing.py", "tests/processes/test_late_imports.py"]
OF_THE_STORE = [f"tests/decisions/test_{name}.py" for name in ("commands", "pruning", "report", "schedules", "store")]


def install_from_conda_forge(prefix, *requirements):
    """Installs the newest packages that meet the requirements, with all that they need."""

    async def install():
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], requirements, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install())


def install_project(folder, python, resolution="highest"):
    """Makes folder/venv, with this checkout in it, on a Python from conda-forge."""
    install_from_conda_forge(folder / "conda", python)
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", folder / "conda/bin/python", folder / "venv"], check=True)
    install = [*uv, "pip", "install", "--python", folder / "venv/bin/python"]
    subprocess.run([*install, "--resolution", resolution, "--editable", f"{PROJECT}[cluster]"], check=True)
    subprocess.run([*install, "fileseq", "hypothesis", "pytest", "pytest-xdist"], check=True)


def passes(folder, tests, **variables):
    """Runs the tests on the platform in this folder, with the check that it is what its name says."""
    claim = f"tests/platforms/claims.py::test_{folder.name.replace('-', '_')}"
    command = [folder / "venv/bin/python", "-m", "pytest", "-q", "-n", "2", "--dist", "worksteal", "--maxfail", "3"]
    # uv compiles nothing as it installs, so without a cache every process would compile every library again.
    variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    done = subprocess.run([*command, claim, *EVERYWHERE, *tests], cwd=PROJECT, env=os.environ | variables)
    return done.returncode == 0


def on_lowest_versions(folder):
    install_project(folder, f"python=={lowest_python()}", "lowest-direct")
    return passes(folder, OF_LIBRARIES)


def on_newest_python(folder):
    install_project(folder, "python")
    return passes(folder, OF_LIBRARIES)


def on_old_sqlite(folder):
    install_project(folder, f"python=={lowest_python()}")
    install_from_conda_forge(folder / "sqlite", "sqlite<3.35")
    # Python does not load without two functions that the old library lacks, and that we never call. The library
    # that it was built for comes second, so it supplies only those.
    libraries = [folder / prefix / "lib/libsqlite3.so.0" for prefix in ("sqlite", "conda")]
    return passes(folder, OF_THE_STORE, LD_PRELOAD=":".join(map(str, libraries)))


def in_environments(folder):
    install_project(folder, "python")
    install_from_conda_forge(tools := folder / "tools", "micromamba", "pixi", "uv", "environment-modules")
    variables = {"PATH": f"{tools / 'bin'}:{os.environ['PATH']}", "MODULESHOME": str(tools)}
    command = [folder / "venv/bin/python", "-m", "pytest", "-q", "tests/platforms/recipes.py"]
    return subprocess.run(command, cwd=PROJECT, env=os.environ | variables).returncode == 0


PLATFORMS = {
    "lowest-versions": on_lowest_versions,
    "newest-python": on_newest_python,
    "old-sqlite": on_old_sqlite,
    "environments": in_environments,
}


def main(names):
    if unknown := set(names) - PLATFORMS.keys():
        sys.exit(f"there is no platform {min(unknown)}; choose from {', '.join(PLATFORMS)}")
    failed = []
    for name in names:
        print(f"Testing on {name}", flush=True)
        folder = PROJECT / ".platforms" / name
        shutil.rmtree(folder, ignore_errors=True)
        if not PLATFORMS[name](folder):
            failed.append(name)
    if failed:
        sys.exit(f"Tests failed on {', '.join(failed)}")


main(sys.argv[1:] or list(PLATFORMS))
