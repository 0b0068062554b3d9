"""Finds a program, and joins its arguments into the one text that Windows passes to it."""

import errno
import os
import re
import subprocess
import winreg
from collections.abc import Mapping

import win32api

from orchestrator.model.spec.systems import CMD, is_batch_file, program_name

_LONGEST_FOR_CMD = 8191
_EXTENSIONS = (".com", ".exe", ".bat", ".cmd")
_CODE_FOR_CMD = re.compile(r'["%!^&|<>\x00-\x1f]')


def system_folder() -> str:
    return win32api.GetSystemDirectory()


def prepare(argv: list[str], env: Mapping[str, str], folder: str) -> tuple[str, str]:
    """Returns the program's path and its command line, for a start in `folder`. Raises OSError."""
    if folder.startswith(("\\\\", "//")):
        _let_cmd_work_on_shares()
    program = _find(argv[0], env, folder)
    if is_batch_file(program):
        # Windows would start `cmd` by itself, which then reads the arguments as code.
        script = " ".join([f'"{_as_text(program)}"', *map(_for_batch_file, argv[1:])])
        return _for_cmd(_find("cmd", env, folder), CMD[1:], script)
    lowered = [word.lower() for word in argv[:-1]]
    if program_name(program) == "cmd" and "/c" in lowered:
        start = lowered.index("/c") + 1
        script = argv[start] if start == len(argv) - 1 else subprocess.list2cmdline(argv[start:])
        return _for_cmd(program, argv[1:start] if "/s" in lowered[:start] else ["/s", *argv[1:start]], script)
    return program, subprocess.list2cmdline([program, *argv[1:]])


def _for_cmd(program: str, options: list[str], script: str) -> tuple[str, str]:
    """Returns `cmd` and its command line. With `/s`, it takes off the outer quotes and leaves the script as it is."""
    line = f'{subprocess.list2cmdline([program, *options])} "{script}"'
    if len(line) > _LONGEST_FOR_CMD:
        limit = f"cmd takes at most {_LONGEST_FOR_CMD:,}; pass long text in a file"
        raise OSError(errno.EINVAL, f"its command line has {len(line):,} characters, and {limit}")
    return program, line


def _as_text(word: str) -> str:
    if found := _CODE_FOR_CMD.search(word):
        raise OSError(errno.EINVAL, f"it is a batch file, and cmd would read the {found[0]!r} in {word[:80]!r} as code")
    return word


def _for_batch_file(word: str) -> str:
    if re.fullmatch(r"[^\s,;=()]+", _as_text(word)):
        return word
    if word.endswith("\\"):
        raise OSError(errno.EINVAL, f"it is a batch file, and {word[:80]!r} needs quotes but ends in a backslash")
    return f'"{word}"'


def _find(name: str, env: Mapping[str, str], folder: str) -> str:
    """Finds a program on the task's PATH or else in its folder, so that no file there can stand in for a tool."""
    search_path = env.get("PATH", "")
    if name.lower() in ("cmd", "cmd.exe"):
        places = [system_folder()]
    elif os.path.dirname(name):
        places = [folder]
    else:
        places = [*(place.strip('"') for place in search_path.split(";") if place), folder]
    names = [name] if name.lower().rstrip(". ").endswith(_EXTENSIONS) else [name + one for one in _EXTENSIONS]
    for place in places:
        for candidate in names:
            if os.path.isfile(path := os.path.join(folder, place, candidate)):
                return os.path.normpath(path)
    where = f"on its PATH, {search_path[:200]}, or in its workDir" if places[1:] else "as an .exe, .com, .bat or .cmd"
    hint = " (in a list, put commas between the words)" if " " in os.path.basename(name) else ""
    raise OSError(errno.ENOENT, f"not found {where}{hint}")


def _let_cmd_work_on_shares() -> None:
    """Without this setting of the account's, `cmd` leaves a folder on a share and runs in the Windows folder."""
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, r"Software\Microsoft\Command Processor") as key:
        winreg.SetValueEx(key, "DisableUNCCheck", 0, winreg.REG_DWORD, 1)
