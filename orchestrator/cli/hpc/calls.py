"""One call of `job`, `task` or `node`: its verb, its arguments, and the job that it names."""

import os
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import click

from orchestrator.cli import client
from orchestrator.cli.options import find_state, open_reader
from orchestrator.cli.output import complain, printable
from orchestrator.hpcpack.arguments import Arguments, Misuse, parse_arguments
from orchestrator.hpcpack.values import read_flag
from orchestrator.model.errors import NoController, UserError, suggest
from orchestrator.model.protocol.commands import JobCommand, Reply
from orchestrator.model.records.jobs import JobRecord, Origin
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job

T = TypeVar("T")

_KEY_WIDTH = 33


@dataclass
class Call:
    arguments: Arguments
    state_dir: Path

    @cached_property
    def reader(self) -> Reader:
        if not os.path.exists(self.state_dir):  # to a script, an empty list would mean that its jobs are done
            raise NoController(f"there is no state in {self.state_dir}", "set ORCHESTRATOR_STATE")
        return open_reader(self.state_dir)

    @cached_property
    def user(self) -> str:
        if server := client.server_status(self.state_dir):
            return server.user
        from orchestrator.host.users import own_name

        return own_name()

    def send(self, command: JobCommand) -> Reply:
        return client.send(self.state_dir, command)

    def job(self, reference: str | None = None) -> JobRecord:
        reference = (self.arguments.words[0] if reference is None else reference).strip()
        if reference != "!!":
            return find_job(self.reader, reference)
        for record in reversed(self.reader.jobs()):
            if record.source.origin is Origin.SUBMIT and (record.source.submitter or record.source.owner) == self.user:
                return record
        raise UserError("!! means your last job, and you have submitted none", "give the job's id")

    def is_on(self, flag: str) -> bool:
        return self.read(flag, read_flag, self.arguments.switch(flag))

    @staticmethod
    def read(flag: str, read: Callable[[str], T], text: str) -> T:
        try:
            return read(text)
        except UserError as error:
            raise Misuse(f"/{flag}: {error.message}", error.remedy) from None


class Verb(NamedTuple):
    run: Callable[[Call], None]
    usage: str  # its plain words: capitals, with ... for several and COMMAND for the rest of the line
    flags: Collection[str] = ()


def dispatch(noun: str, verbs: Mapping[str, Verb], words: Sequence[str], state_dir: Path) -> None:
    name = words[0].lower() if words else ""
    try:
        if name in ("/?", "/help", "--help", "-h", "help"):
            click.echo("\n".join(f"{noun} {name} {verb.usage}".rstrip() for name, verb in verbs.items()))
            click.echo(f"\nFor the flags of one: {noun} {next(iter(verbs))} /?")
        elif name not in verbs:
            raise Misuse(f'{noun} has no command "{name}"' if name else f"{noun} needs a command", suggest(name, verbs))
        else:
            _run(f"{noun} {name}", verbs[name], words[1:], state_dir)
    except Misuse as error:
        complain(error.message, error.remedy)
        sys.exit(2)


def _run(title: str, verb: Verb, words: Sequence[str], state_dir: Path) -> None:
    plain = [word for word in verb.usage.split() if "COMMAND" not in word]
    arguments = parse_arguments(words, verb.flags, len(plain) if "COMMAND" in verb.usage else None)
    usage = f"{title} {verb.usage}".rstrip()
    if "help" in arguments:
        click.echo(
            f"{usage}\n\n{textwrap.fill(' '.join(f'/{flag}' for flag in sorted(set(verb.flags))), 100)}".rstrip()
        )
    elif len(arguments.words) < len(plain):
        raise Misuse(f"{title} needs {plain[0].rstrip('.')}", f"write: {usage}")
    elif len(arguments.words) > len(plain) and "..." not in verb.usage:
        raise Misuse(f'{title} does not take "{arguments.words[len(plain)]}"', f"write: {usage} /FLAG:VALUE")
    else:
        verb.run(Call(arguments, find_state(arguments.state) if arguments.state else state_dir))


def print_facts(*blocks: Mapping[str, object]) -> None:
    """Prints each fact on one line, so that no value can pass for another key."""
    texts = ("".join(f"{key:<{_KEY_WIDTH}}: {_line(value)}\n" for key, value in facts.items()) for facts in blocks)
    click.echo("\n".join(texts), nl=False)


def print_list(call: Call, columns: Sequence[str], blocks: Sequence[Mapping[str, object]]) -> None:
    style = (call.arguments.value("format") or "table").lower()
    if style not in ("table", "list"):
        raise Misuse(f'/format: "{style}" is not known', "write /format:table or /format:list")
    if style == "list":
        print_facts(*blocks)
        return
    rows = [list(columns), *([_line(facts[column]) for column in columns] for facts in blocks)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        click.echo(" ".join(map(str.ljust, row, widths)).rstrip())


def clock_time(timestamp: float | None) -> str:
    return "" if timestamp is None else f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"


def _line(value: object) -> str:
    return "" if value is None else printable(re.sub(r"\r?\n", " ", str(value)))
