"""The node leaves to `host/` every call that only POSIX has. Import contracts cannot see single names."""

import ast

from tests.support.workspace import PROJECT

PORTABLE = {
    "os": "F_OK O_APPEND O_CREAT O_RDONLY O_RDWR O_TRUNC O_WRONLY W_OK X_OK _exit access chdir close cpu_count "
    "defpath devnull environ fsdecode fsencode fstat ftruncate getpid getppid listdir lstat makedirs mkdir open path "
    "read rename replace stat_result unlink write",
    "socket": "socket",
}


def names_used(tree):
    for found in ast.walk(tree):
        if isinstance(found, ast.Attribute) and isinstance(found.value, ast.Name):
            yield found.value.id, found.attr
        elif isinstance(found, ast.ImportFrom):
            yield from ((found.module, alias.name) for alias in found.names)


def test_the_node_uses_only_the_portable_parts_of_os_and_socket():
    used = {
        (path.name, module, name)
        for path in (PROJECT / "orchestrator/node").rglob("*.py")
        for module, name in names_used(ast.parse(path.read_text()))
        if module in PORTABLE
    }
    assert used
    assert [(file, module, name) for file, module, name in used if name not in PORTABLE[module].split()] == []
