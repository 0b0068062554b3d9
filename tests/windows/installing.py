"""Builds what the tests need of Windows, once, in the cache: a Wine prefix, Python, and the project's libraries."""

import asyncio
import inspect
import os
import shutil
import subprocess
import tomllib

import rattler
from uv import find_uv_bin

from tests.support.cache import cached
from tests.support.workspace import PROJECT

# Earlier versions have a coarse clock, which Dask calibrates by waiting for two equal readings. Wine gives none.
PYTHON = "3.13"


def wine_environment(prefix):
    """Returns all the variables of a Windows program. It gets none of the developer's, as Wine would pass them on."""
    return {
        "HOME": str(prefix),
        "LC_ALL": "C.UTF-8",
        "PATH": os.environ["PATH"],
        "WINEARCH": "win64",
        "WINEDEBUG": "-all",
        # No offer to download .NET or a browser, no menu entries, and no debugger that would wait after a crash.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
        "WINEPREFIX": str(prefix),
    }


def prefix():
    assert shutil.which("wine") and shutil.which("ld"), "these tests need Debian's wine, wine64 and binutils"
    version = subprocess.run(["wine", "--version"], capture_output=True, text=True, check=True).stdout
    return cached("wine", [version, inspect.getsource(_make_prefix)], _make_prefix)


def python():
    return cached("windows-python", [PYTHON, inspect.getsource(_install_python)], _install_python)


def libraries():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["cluster"], "pip"]
    return cached("windows-libraries", [PYTHON, *requirements], lambda target: _install(target, requirements))


def _make_prefix(target):
    quietly = {"env": wine_environment(target), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quietly)
    subprocess.run(["wineserver", "--wait"], check=True, **quietly)
    # Libraries that are written in Rust take random numbers from ProcessPrng, which Wine has only since 8.14.
    library = target / "drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        exports = target / "random.def"
        exports.write_text("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        subprocess.run(["ld", "-m", "i386pep", "--shared", "--entry=0", "-o", library, exports], check=True)
    # Through Z: every Linux path would work, and a path that we had failed to map would go unnoticed.
    (target / "dosdevices/z:").unlink()


def _install_python(target):
    async def install():
        windows = rattler.Subdir("win-64")
        records = await rattler.solve(["conda-forge"], [f"python={PYTHON}"], platforms=[windows, "noarch"])
        await rattler.install(records, target, platform=windows, show_progress=False)

    asyncio.run(install())
    (target / "DLLs/_wmi.pyd").unlink()  # `platform` would use it for a query that crashes Wine 8
    shutil.rmtree(target / "lib", ignore_errors=True)  # it would hide Lib
    # The tests put the libraries on L:, and the checkout on O:.
    (target / "Lib/site-packages/drives.pth").write_text("import site; site.addsitedir('L:/')\nO:/\n")


def _install(target, requirements):
    for_windows = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON, "--only-binary", ":all:"]
    command = [find_uv_bin(), "--quiet", "pip", "install", "--target", target, *for_windows, *requirements]
    subprocess.run(command, check=True)
