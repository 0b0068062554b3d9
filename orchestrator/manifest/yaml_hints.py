"""Turns the YAML parser's complaints into a place, a cause and a remedy."""

import re

import yaml

from orchestrator.manifest.findings import START, Findings, Position

MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep", "flatten the structure"

_KEY_AND_VALUE = re.compile(r"\s*(?:- +)*(?:[\w.-]+: +)?(?P<value>.*?)\s*$")
_INDENTATION = "check the indentation, and that every quote and bracket is closed"


def quoting_remedy(findings: Findings, at: Position) -> str:
    """Returns a remedy that shows the line's value in quotes, where that is surely what was meant."""
    line = findings.file_of(at).line(at.line)[:500]
    match = _KEY_AND_VALUE.match(line)
    assert match
    value = match["value"]
    is_collection = re.match(r"\{(?!\{)|\[(?![ [])", value)
    is_inside_brackets = is_collection and at.column - 1 > match.start("value")
    if is_inside_brackets or not value:
        return "put the value in single quotes"
    quoted = "'" + value.replace("'", "''") + "'"
    return f"quote it: {line[: match.start('value')].strip()} {quoted}".replace(":  ", ": ")


def explain_syntax_error(error: yaml.YAMLError, findings: Findings) -> None:
    if isinstance(error, yaml.reader.ReaderError):
        lines = findings.lines_before(error.position)
        at = Position(len(lines), len(lines[-1]) + 1)
        message = f"the file is not UTF-8 or UTF-16 text ({error.reason})"
        findings.error(at, "encoding", message, "save it as UTF-8, without control characters")
        return
    assert isinstance(error, yaml.MarkedYAMLError)
    problem = error.problem or "the file is not YAML"  # the parser tells its errors apart by their text alone
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    at, *context = [Position(mark.line + 1, mark.column + 1) for mark in marks] or [START]
    if context and ("end of stream" in problem or "expected ':'" in problem or not findings.line(at.line)):
        at = context[0]  # where the unfinished thing began
    if "depth" in problem:  # the scanner looks ahead, and may reach its own limit before we reach ours
        findings.error(at, "limit", *TOO_DEEP)
        return
    message, remedy = _diagnose(findings, at, problem)
    findings.error(at, "yaml-syntax", message or " ".join(filter(None, (problem, error.context))), remedy)


def _diagnose(findings: Findings, at: Position, problem: str) -> tuple[str, str]:
    line = findings.line(at.line)[:500]
    match = _KEY_AND_VALUE.match(line)
    assert match
    value = match["value"]
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "the line is indented with a tab", "indent with spaces"
    if any(re.search("[:-]\xa0|^ *\xa0", findings.line(number)) for number in range(max(at.line - 2, 1), at.line + 1)):
        return "a non-breaking space stands on or just above this line", "replace it with a plain space"
    if line.startswith("```"):
        return "the file holds a Markdown code fence", "remove the lines with ```"
    if re.match(r"<{7}|={7}|>{7}", line) or any(text.startswith("<<<<<<< ") for text in findings.lines):
        return "the file holds a merge conflict", "resolve the conflict and remove its markers"
    if "escape" in problem or "hexdecimal" in problem:
        return "a backslash in double quotes starts an escape", "use single quotes, or write \\\\"
    if value.startswith(("*", "{{", "@", "`", "%", "&", "[ ", "[[", "!")):
        start = "{{" if value.startswith("{{") else value[0]
        return f"a value that starts with {start} must be quoted", quoting_remedy(findings, at)
    if "mapping values" in problem and ": " in value + " " and match.start("value") < at.column - 1:
        return "YAML reads this colon as the start of a mapping", quoting_remedy(findings, at)
    if "mapping values" in problem:
        return "", f"{_INDENTATION}; a title or note above this line needs a # before it"
    if re.match(r"""(["']).*\1.*\S""", value):
        return "text follows the closing quote", quoting_remedy(findings, at)
    if value[:1] in ("[", "{") and ("*" in value or "{{" in value or "${" in value):
        return "", "inside [ ] or { }, quote a value that starts with * or holds { } [ ] or a comma"
    return "", _INDENTATION
