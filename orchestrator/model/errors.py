"""The errors that users are meant to see, and the codes by which programs tell them apart."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypedDict


class ErrorCode(StrEnum):
    """The kinds of error. The values are public, and never change."""

    BAD_REQUEST = "BadRequest"
    NOT_AUTHENTICATED = "NotAuthenticated"
    NOT_PERMITTED = "NotPermitted"
    NOT_FOUND = "NotFound"
    REFUSED = "Refused"
    TOO_LARGE = "TooLarge"
    WRONG_HOST = "WrongHost"
    INTERNAL_ERROR = "InternalError"
    NO_CONTROLLER = "NoController"


CHECK_OUTCOME = "the command may or may not have taken effect; check with: orchestrator get events"

# No two codes share a status, so a client can tell the code from an answer that does not name it.
HTTP_STATUSES = {
    ErrorCode.BAD_REQUEST: 400,
    ErrorCode.NOT_AUTHENTICATED: 401,
    ErrorCode.NOT_PERMITTED: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.REFUSED: 409,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.WRONG_HOST: 421,
    ErrorCode.INTERNAL_ERROR: 500,
    ErrorCode.NO_CONTROLLER: 503,
}


class Problem(TypedDict):
    """A diagnostic of a manifest that came in a request, and so has no place in a file."""

    severity: str
    code: str
    message: str
    help: str


class UserError(Exception):
    """Something a person can put right: what is wrong and, where known, the remedy."""

    code = ErrorCode.REFUSED

    def __init__(self, message: str, remedy: str = "", spec_field: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.spec_field = spec_field  # the field under a manifest's `spec` that the error is about, if any
        self.diagnostics: list[Problem] = []  # all that is wrong with a manifest, if the error is about one


class BadRequest(UserError):
    """A request is malformed, or has an unknown parameter."""

    code = ErrorCode.BAD_REQUEST


class NotFound(UserError):
    code = ErrorCode.NOT_FOUND


class LogGone(NotFound):
    """A task's own file no longer holds an attempt's output."""


class NotAuthenticated(UserError):
    code = ErrorCode.NOT_AUTHENTICATED


class NotPermitted(UserError):
    code = ErrorCode.NOT_PERMITTED


class NoController(UserError):
    """No controller is running, or it went away before it answered."""

    code = ErrorCode.NO_CONTROLLER


def error_with_status(status: int, message: str, remedy: str) -> UserError:
    """Returns the error for which a controller answers with this HTTP status."""
    code = next((code for code, its_status in HTTP_STATUSES.items() if its_status == status), ErrorCode.REFUSED)
    kinds = (BadRequest, NotAuthenticated, NotPermitted, NotFound, NoController)
    error = next((kind for kind in kinds if kind.code is code), UserError)(message, remedy)
    error.code = code
    return error


def describe_exception(error: BaseException) -> str:
    """Names an unexpected exception and the line that raised it, in one line that a bug report can quote."""
    import traceback  # only error paths pay for the import

    text = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")[:300]
    text = text.encode(errors="backslashreplace").decode()
    frames = list(traceback.walk_tb(error.__traceback__))
    if not frames:
        return text
    frame, line = frames[-1]
    return f"{text} (in {frame.f_code.co_filename.rpartition('/')[2]}, line {line})"


def closest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known word that `word` most likely misspells."""
    import difflib  # only error paths pay for the import

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a remedy for an unknown word: the likely one, or else the choices."""
    choices = list(known)
    if match := closest(word, choices):
        return f'did you mean "{match}"?'
    if not choices:
        return "none is defined"
    return "use one of: " + ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")


def controller_went_away() -> NoController:
    return NoController("the controller went away before it answered", CHECK_OUTCOME)


def request_too_large(most_bytes: int) -> UserError:
    message = f"the request is larger than {most_bytes // 2**20} MiB"
    remedy = "split the job, or submit it on the controller's machine"
    return error_with_status(HTTP_STATUSES[ErrorCode.TOO_LARGE], message, remedy)


def no_such_task(job: str, task: str, known: Iterable[str]) -> NotFound:
    return NotFound(f'{job} has no task "{task}"', suggest(task, known))
