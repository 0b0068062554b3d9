"""Reads the Standard Workload Format."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from orchestrator.model.errors import UserError
from orchestrator.model.values import pluralize

MAX_JOBS = 5_000_000
MAX_LINE = 10_000
# A small compressed file can unpack to a great many blank lines or comments, which MAX_JOBS does not count.
MAX_UNPACKED_LINES = 2 * MAX_JOBS
MAX_UNPACKED_CHARACTERS = 2**30

_GZIP = b"\x1f\x8b"
_FIELDS = 18
_PART_STATUS = re.compile(r"\+?0*[234](\.0*)?")  # to be continued; the last part, completed; the last part, failed
_LARGEST = 10**12
_SIZE_HEADER = re.compile(
    r";\s*max\s?(?P<unit>procs|nodes)\s*[:=]\s*(?P<size>[0-9]{1,9})(?![0-9]|[.,][0-9])", re.IGNORECASE
)
_USER_NOTE = re.compile(r';\s*note:\s*user\s+(?P<number>[0-9]+)\s+is\s+"(?P<name>.{1,100})"$', re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]{1,2})?")


class _Field(IntEnum):
    """The fields that are used, by the numbers that the format gives them."""

    JOB_NUMBER = 1
    SUBMIT_TIME = 2
    RUN_TIME = 4
    ALLOCATED_PROCESSORS = 5
    REQUESTED_PROCESSORS = 8
    REQUESTED_TIME = 9
    STATUS = 11
    USER = 12
    GROUP = 13


class TraceJob(NamedTuple):
    submitted: float
    cores: int
    run_time: float
    duration: float
    owner: str
    project: str = ""


class Trace(NamedTuple):
    cores: int
    jobs: list[TraceJob]  # in order of submission
    skipped: int
    without_run_time: int = 0  # how many of the jobs state none
    user_names: Mapping[str, str] = {}  # by the number that stands for each, if the header gives them


class _Record(NamedTuple):
    """One line of a trace: a whole job, or one stretch of a job that was suspended or checkpointed."""

    job_number: str
    is_part: bool
    submitted: float
    cores: int
    requested_time: float
    duration: float
    owner: str
    project: str

    def as_job(self) -> TraceJob:
        run_time = self.requested_time if self.requested_time > 0 else self.duration
        return TraceJob(self.submitted, self.cores, run_time, min(self.duration, run_time), self.owner, self.project)


def lines_of(name: str, data: bytes) -> Iterator[str]:
    """Yields the lines of a trace file, which may be compressed with gzip."""
    if not data.startswith(_GZIP):
        yield from _decoded(io.BytesIO(data))
        return
    characters = 0
    try:
        for number, line in enumerate(_decoded(gzip.GzipFile(fileobj=io.BytesIO(data))), 1):
            characters += len(line)
            if number > MAX_UNPACKED_LINES or characters > MAX_UNPACKED_CHARACTERS:
                limits = f"{MAX_UNPACKED_LINES:,} lines or {MAX_UNPACKED_CHARACTERS:,} characters"
                raise UserError(f"{name} unpacks to more than {limits}", "cut it down")
            yield line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is a damaged gzip file: {error}", "download or copy it again") from None


def read_trace(name: str, lines: Iterable[str], cores: int | None = None) -> Trace:
    """Parses the lines of a trace into its jobs. If `cores` is given, it replaces the size in the header."""
    sizes: dict[str, int] = {}
    user_names = {}
    records = []
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{name}:{number}: the line is over {MAX_LINE:,} characters", "is this an SWF trace?")
        if match := _SIZE_HEADER.match(line.strip()):
            sizes.setdefault(match["unit"].lower(), int(match["size"]))
        elif match := _USER_NOTE.match(line.strip()):
            user_names[match["number"]] = match["name"]
        if fields := line.partition(";")[0].split():
            records.append(_record_of(f"{name}:{number}", fields))
        if len(records) > MAX_JOBS:
            raise UserError(f"{name} has more than {MAX_JOBS:,} jobs", "cut it down")
    rows = _whole_jobs(records)
    size = cores or sizes.get("procs") or sizes.get("nodes")
    if not rows:
        raise UserError(f"{name} holds no job", f"each is a line of {_FIELDS} numbers, separated by spaces")
    if not size:
        raise UserError(f"{name} does not say how large the machine is", 'add "; MaxProcs: 100", or use --cores')
    usable = [record for record in rows if record.duration > 0 and 0 < record.cores <= size]
    jobs = sorted((record.as_job() for record in usable), key=lambda job: job.submitted)
    if not jobs:
        raise UserError(
            f"no job in {name} has a duration and fits {pluralize(size, 'core')}", "check fields 4, 5 and 8"
        )
    without_run_time = sum(record.requested_time <= 0 for record in usable)
    return Trace(size, jobs, len(rows) - len(jobs), without_run_time, user_names)


def _decoded(file: io.BytesIO | gzip.GzipFile) -> Iterator[str]:
    """Yields the file's lines. One that is too long is cut just past the limit, so that it is never held whole."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors="replace")
    while line := text.readline(MAX_LINE + 1):
        yield line


def _whole_jobs(records: list[_Record]) -> list[_Record]:
    """Returns one record for each job: the line that sums it up if there is one, or else its parts joined."""
    summed_up = {record.job_number for record in records if not record.is_part}
    jobs: list[_Record] = []
    places: dict[str, int] = {}
    for record in records:
        if not record.is_part:
            jobs.append(record)
        elif record.job_number in places:
            place = places[record.job_number]
            jobs[place] = _continued(jobs[place], record)
        elif record.job_number not in summed_up:
            places[record.job_number] = len(jobs)
            jobs.append(record)
    return jobs


def _continued(job: _Record, part: _Record) -> _Record:
    duration = max(job.duration, 0) + max(part.duration, 0)  # -1 stands for unknown
    return job._replace(cores=max(job.cores, part.cores), duration=round(duration, 3))


def _record_of(place: str, fields: list[str]) -> _Record:
    if len(fields) != _FIELDS:
        remedy = 'separate them with spaces or tabs, and start any other line with ";"'
        raise UserError(f"{place}: a job has {_FIELDS} fields, but this line has {len(fields)}", remedy)

    texts = dict(enumerate(fields, 1))

    def value(field: _Field) -> float:
        text = texts[field]
        if not _NUMBER.fullmatch(text) or abs(float(text)) > _LARGEST:
            remedy = 'write plain digits, with "." for decimals and -1 for unknown; start a heading with ";"'
            raise UserError(f'{place}: field {field} is "{text[:40]}", which is not a usable number', remedy)
        return round(float(text), 3)

    cores = value(_Field.REQUESTED_PROCESSORS)
    if cores <= 0:
        cores = value(_Field.ALLOCATED_PROCESSORS)
    if not cores.is_integer():
        raise UserError(f"{place}: a job cannot have {cores:g} processors", "check fields 5 and 8")
    return _Record(
        job_number=texts[_Field.JOB_NUMBER],
        is_part=_PART_STATUS.fullmatch(texts[_Field.STATUS]) is not None,
        submitted=value(_Field.SUBMIT_TIME),
        cores=int(cores),
        requested_time=value(_Field.REQUESTED_TIME),
        duration=value(_Field.RUN_TIME),
        owner=texts[_Field.USER],
        project="" if texts[_Field.GROUP].startswith("-") else texts[_Field.GROUP],  # -1 stands for unknown
    )
