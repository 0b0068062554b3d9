"""The text that a cell of a workbook shows, as far as that does not depend on the reader's language."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

_LITERAL = r'(?:"[^"]*"|\\.|[-+$ ])*'
# The formats of one part, such as 000, 0.00, 0%, 0.00E+00 and "S"00.
_NUMBER_FORMAT = re.compile(
    rf"(?P<before>{_LITERAL})[#,]*(?P<whole>0+)(?:\.(?P<fixed>0*)(?P<optional>#*))?"
    rf"(?:(?P<percent>%)|E\+(?P<exponent>0+))?(?P<after>{_LITERAL})"
)
_LONGEST_FORMAT = 255  # Excel's own limit
_AS_EXCEL_ROUNDS = Context(prec=1000, rounding=ROUND_HALF_UP)


def cell_text(value: object, number_format: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "TRUE" if value else "FALSE"
        case int() | float():
            return _number_text(value, number_format)
        case datetime() if value.time() == time() or not _shows_time(number_format):  # pandas gives all dates a time
            return value.date().isoformat()
        case datetime() | time():
            return value.isoformat(timespec="milliseconds" if "s.0" in number_format else "seconds")
        case date():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
            return f"{'-' if value < timedelta() else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value).replace("_x000D_", "").strip()  # which is how Excel stores the CR of a pasted line break


@lru_cache(maxsize=256)
def _shows_time(number_format: str) -> bool:
    codes = re.sub(r'"[^"]*"|\\.|\[[^\]]*\]', "", number_format[:_LONGEST_FORMAT])
    return bool(re.search("[hs]", codes, re.IGNORECASE))


def _number_text(value: int | float, number_format: str) -> str:
    # Excel keeps 15 digits, so that 0.1 + 0.2 is 0.3.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    parts = _NUMBER_FORMAT.fullmatch(number_format[:_LONGEST_FORMAT])
    if parts is None or not number.is_finite() or abs(number.adjusted()) > 400:
        return f"{number:f}" if abs(number.adjusted()) < 21 else f"{number:E}"
    size = abs(number) * (100 if parts["percent"] else 1)
    suffix = parts["percent"] or ""
    fixed = len(parts["fixed"] or "")
    places = fixed + len(parts["optional"] or "")
    if parts["exponent"]:
        size = Context(prec=places + 1, rounding=ROUND_HALF_UP).plus(size)
        exponent = size.adjusted() if size else 0
        suffix = f"E{exponent:+0{len(parts['exponent']) + 1}}"
        size = size.scaleb(-exponent)
    rounded = size.quantize(Decimal(1).scaleb(-places), context=_AS_EXCEL_ROUNDS)
    whole, _, fraction = f"{rounded:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(fixed, "0")
    digits = whole.zfill(len(parts["whole"])) + (f".{fraction}" if fraction else "")
    sign = "-" if number < 0 and rounded else ""
    return f"{sign}{_literal(parts['before'])}{digits}{suffix}{_literal(parts['after'])}".strip()


def _literal(code: str) -> str:
    return re.sub(r'"([^"]*)"|\\(.)', r"\1\2", code)
