"""A sweep's `where`, which keeps the items for which an expression is true."""

from collections.abc import Hashable
from itertools import compress
from typing import TYPE_CHECKING

from orchestrator.manifest.sheets import Sheet
from orchestrator.model.errors import UserError
from orchestrator.model.spec.lookups import EXPRESSION
from orchestrator.model.spec.specs import Document, names_read
from orchestrator.model.spec.sweeps import item_shown, listed_sweep
from orchestrator.placeholders.values import Typed, wrap

if TYPE_CHECKING:
    from orchestrator.placeholders.expressions import Expression

MOST_ROWS_FILTERED = 2_000_000  # in one job, where a row counts once for each `where`

_EXAMPLE = "write it like where: item.kind == 'tumor'"


def columns_filtered_on(sweep: Document) -> list[str]:
    """Returns the columns that a sweep's `where` looks up. An empty name stands for the whole item."""
    return names_read("item", {"command": "{{ " + _source(sweep["where"]) + " }}"}, {}) if "where" in sweep else []


class RowFilters:
    """Applies the `where` of each of a job's sweeps."""

    def __init__(self, job: Document) -> None:
        self._vars = wrap("vars", job.get("vars", {}))
        self._rows_left = MOST_ROWS_FILTERED

    def apply(self, sweep: Document, sheet: Sheet) -> Sheet:
        """Returns the part of a sheet that a sweep keeps. Raises UserError if its expression cannot be worked out."""
        expression = _compiled(sweep["where"])
        self._rows_left -= len(sheet.lines)
        if self._rows_left < 0:
            message = f"the job's sweeps apply where to more than {MOST_ROWS_FILTERED:,} rows in all"
            raise UserError(message, "split the sheet into several files")
        items = listed_sweep(sheet.data, [])
        used = columns_filtered_on(sweep)
        columns = sheet.data.get("columns", [])
        places = [at for at, name in enumerate(columns) if name in used]
        # Most rows agree in the few columns that decide, and working out an expression is slow.
        has_few_cases = bool(columns) and "" not in used
        verdicts: dict[Hashable, bool] = {}
        kept = []
        for position, entry in enumerate(items.entries):
            case = tuple(entry[at] for at in places) if has_few_cases else position
            if case not in verdicts:
                item = items.item_at(position)
                try:
                    verdicts[case] = bool(Typed(expression.render({"item": wrap("item", item), "vars": self._vars})))
                except UserError as error:
                    raise UserError(f"for the item {item_shown(item)}, {error.message}", error.remedy) from None
            kept.append(verdicts[case])
        part = {"rows" if columns else "values": list(compress(items.entries, kept))}
        return Sheet(sheet.data | part, list(compress(sheet.lines, kept)))


def check_where(where: str) -> None:
    """Raises UserError if a `where` is wrong whatever the rows are."""
    _compiled(where)


def _source(where: str) -> str:
    """Returns the expression without the braces, which are optional."""
    braces = EXPRESSION.fullmatch(where.strip())
    return (braces[1] if braces else where).strip()


def _compiled(where: str) -> "Expression":
    from orchestrator.placeholders.expressions import compile_expression  # only a `where` needs Jinja

    source = _source(where)
    if not EXPRESSION.fullmatch("{{ " + source + " }}"):
        raise UserError("where must be one expression of up to 2,000 characters, with its quotes closed", _EXAMPLE)
    try:
        expression = compile_expression(f" {source} ")
    except UserError as error:
        raise UserError(f"where: {error.message}", _EXAMPLE) from None
    if others := sorted(expression.names - {"item", "vars"}):
        raise UserError(f"where can use only item and vars, and not {others[0]}", _EXAMPLE)
    if expression.final_filter:
        raise UserError(f"where cannot use {expression.final_filter}", _EXAMPLE)
    return expression
