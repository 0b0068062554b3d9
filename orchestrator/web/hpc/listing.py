"""What lists of jobs, tasks and nodes share: `properties`, `$filter`, sorting, and both kinds of paging."""

import base64
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from orchestrator.hpcpack import properties, values
from orchestrator.model.errors import BadRequest, UserError
from orchestrator.web.hpc.calls import Call

MOST_ROWS = 10_000

_USUAL_ROWS = 10
_LARGEST_PAGE = 32 * 2**20  # characters in its values. A sweep repeats its command in every row.
_LONGEST_KEY = 128  # characters, since a continuation carries one in a header
_FOR_EACH_PAGE = ("properties", "rowsperread")  # a client may change these as it goes on
_SELECTING = ("$filter", "owner", "expandparametric", "asc", "sortjobsby", "sorttasksby", "sortnodesby")

_Whole = Annotated[int, Meta(ge=0, lt=2**62)]


class Position(NamedTuple):
    """The last row that a client has read."""

    key: float | str  # by which it is sorted
    id: _Whole
    rows_read: _Whole


class _Continuation(Struct, array_like=True):
    path: str
    parameters: dict[str, str]
    position: Position


class Paging:
    """The page that a call asks for. If it continues a list, this gives the call that list's parameters again."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._list = call.request.path.lower().strip("/")
        start_row = call.parameter("startRow", _read_row)
        self.is_counted = start_row is not None
        self.after = None if self.is_counted else call.parameter("queryId", self._resume)
        self.start = self.after.rows_read if self.after else start_row or 0
        rows = call.parameter("rowsPerRead", _read_row)
        self.size = _USUAL_ROWS if rows is None else min(max(rows, 1), MOST_ROWS)
        self.is_descending = call.parameter("asc", values.read_flag) is False

    def report(self, total: int | None, last: tuple[float | str, int] | None) -> None:
        """Sets the answer's headers. `last` is the key and the id of the page's last row, if more rows follow it."""
        if self.is_counted:
            self._call.headers["x-ms-row-count"] = str(total)
        elif last is not None:
            kept = {name: text for name, text in self._call.parameters.items() if name in _FOR_EACH_PAGE + _SELECTING}
            encoded = msgspec.json.encode(_Continuation(self._list, kept, Position(*last, self.start + self.size)))
            # With no padding, since clients put it in a query without escaping it.
            self._call.headers["x-ms-continuation-queryId"] = base64.urlsafe_b64encode(encoded).decode().rstrip("=")

    def ids_on_page(self, values_by_id: Mapping[int, str]) -> list[int]:
        """Sorts a whole list by one value of each row, sets the answer's headers, and returns the page's ids."""
        keys = {row_id: value[:_LONGEST_KEY] for row_id, value in values_by_id.items()}
        places = sorted(((natural_order(key), row_id) for row_id, key in keys.items()), reverse=self.is_descending)
        if self.after:
            last = natural_order(str(self.after.key)), self.after.id
            places = [place for place in places if (place < last if self.is_descending else place > last)]
        else:
            places = places[self.start :]
        ids = [row_id for _, row_id in places[: self.size]]
        self.report(len(keys), (keys[ids[-1]], ids[-1]) if len(places) > len(ids) else None)
        return ids

    def _resume(self, query_id: str) -> Position:
        try:
            continuation = msgspec.json.decode(base64.urlsafe_b64decode(query_id.strip() + "=="), type=_Continuation)
        except (ValueError, msgspec.DecodeError):
            continuation = None
        if continuation is None or continuation.path != self._list:
            raise UserError("it does not continue this list", "copy it from the header x-ms-continuation-queryId")
        own = {name: text for name, text in self._call.parameters.items() if name not in _SELECTING}
        self._call.parameters = continuation.parameters | own
        return continuation.position


def bounded_page(rows: Iterable[dict[str, str]]) -> list[dict[str, str]]:
    """Collects a page's rows. Raises BadRequest as soon as they hold too much text."""
    page: list[dict[str, str]] = []
    size = 0
    for row in rows:
        size += sum(map(len, row.values()))
        if size > _LARGEST_PAGE and page:
            message = f"this page would hold more than {_LARGEST_PAGE // 2**20} MiB"
            raise BadRequest(message, f"ask for fewer properties, or set rowsPerRead to {len(page)} or less")
        page.append(row)
    return page


def too_many_to_sort(rows: str, sort: str, most: int, cheap_sorts: str) -> BadRequest:
    message = f"the list has more than {most:,} {rows}, which is too many to sort by {sort}"
    return BadRequest(message, f"narrow it with $filter, or sort by {cheap_sorts}")


def chosen_properties(call: Call, known: Sequence[str], default: Sequence[str]) -> Sequence[str]:
    """Returns the properties that a call asks for, in its order and in their usual spelling."""
    return call.parameter("properties", each_of(values.one_of(*known))) or default


def sort_property(call: Call, parameter: str, known: Collection[str]) -> str | None:
    """Returns the property to sort by. As in HPC Pack, a name that is not known is no error."""
    wanted = call.parameter(parameter, str.strip) or ""
    return next((name for name in known if name.lower() == wanted.lower()), None)


def filters(call: Call, readers: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    """Reads `$filter`, which is NAME eq VALUE, any number of times, joined by `and`."""

    def read(text: str) -> dict[str, Any]:
        found = {}
        for clause in re.split(" and ", " ".join(text.split()), flags=re.IGNORECASE):
            match = re.fullmatch(r"(\w+) eq(?: (.*))?", clause, re.IGNORECASE)
            if not match:
                raise UserError(f'"{clause[:80]}" is not a filter', f"write it like {next(iter(readers))} eq VALUE")
            name = values.one_of(*readers)(match[1])
            value = (match[2] or "").strip("'\"")
            if name in found:
                raise UserError(f"{name} is given twice", "give it once, with commas between its values")
            if value and value.lower() != "null":
                found[name] = readers[name](value)
        return found

    return call.parameter("$filter", read) or {}


def each_of(read: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: list(dict.fromkeys(map(read, values.read_list(text))))


def states_among(known: Sequence[str]) -> Callable[[str], list[str]]:
    def read(text: str) -> list[str]:
        named = each_of(values.one_of(*known, "All"))(text)
        return [str(state) for state in (known if "All" in named else named)]

    return read


def read_timestamp(text: str) -> float:
    time = properties.read_time(text)
    return time.timestamp() if time else 0.0


def natural_order(text: str) -> tuple[int, str]:
    """Returns a sort key by which whole numbers are in order, and other texts in any letter case."""
    return (int(text), "") if re.fullmatch("-?[0-9]{1,18}", text) else (-(10**18), text.lower())


def _read_row(text: str) -> int:
    return values.read_number(text.strip().removesuffix(".0"))  # the API's description makes startRow a float
