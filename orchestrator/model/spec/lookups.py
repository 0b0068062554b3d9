"""Finds what a task's {{ }} expressions look up in `vars`, `item` and `tasks`, without compiling them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

# The inside of {{ }}, where a quoted string may hold braces. Early Python 3.11 gets possessive repeats wrong.
_OPENING = re.compile(r"\{\{(?!\{)")
EXPRESSION = re.compile(r"""\{\{(?!\{)((?:[^'"}]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\}(?!\})){0,2000})\}\}""")
_LOOKUP = re.compile(r"""\b(vars|item)\b(?:\s*\.\s*(\w+)|\s*\[\s*(['"])([^'"\\]+)\3\s*\])?""")
_LIST_LOOKUP = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""  # a quoted text is passed over
    r"""|(?<![\w.])tasks\b(?:\s*\.\s*(?P<dotted>\w+)|\s*\[\s*['"](?P<subscripted>[^'"\\]+)['"]\s*\])?"""
    r"""(?:\s*(?:\.\s*|\[\s*['"])(?P<list>items|outputs)\b['"]?)?"""
)


def lists_read(texts: list[str]) -> dict[str, list[str]]:
    """Returns which of "items" and "outputs" some texts look up in `tasks`, by task. An empty name stands for all."""
    found: dict[str, set[str]] = {}
    for expression in (one for text in texts if "tasks" in text for one in _expressions_in(text)):
        for lookup in _LIST_LOOKUP.finditer(expression):
            if not lookup["text"]:
                name = lookup["dotted"] or lookup["subscripted"] or ""
                found.setdefault(name, set()).update(filter(None, [lookup["list"]]))
    return {name: sorted(wanted) for name, wanted in found.items()}


def _expressions_in(text: str) -> Iterator[str]:
    """Yields the expressions of a text, as far as the first that is not closed. Searching on could take minutes."""
    position = 0
    while (opening := _OPENING.search(text, position)) and (match := EXPRESSION.match(text, opening.start())):
        yield match[1]
        position = match.end()


def names_in(texts: list[str], holder: str, task: Mapping[str, Any]) -> list[str]:
    """Returns what a task's texts look up in `vars` or `item`. An empty name stands for the whole."""
    expressions = (one for text in texts if task.get("templating", True) for one in _expressions_in(text))
    lookups = (lookup for expression in expressions for lookup in _LOOKUP.findall(expression))
    return [dotted or subscripted for name, dotted, _, subscripted in lookups if name == holder]
