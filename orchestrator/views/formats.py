"""Views as YAML and CSV."""

import io
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.views.report import ReportView


def as_yaml(data: Any) -> str:
    import yaml

    from orchestrator.model.spec.item_types import add_representers

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)

    def represent_list(dumper: yaml.SafeDumper, entries: list[Any]) -> yaml.SequenceNode:
        is_short = len(entries) < 9 and all(re.fullmatch(r"[\w.-]{1,30}", str(entry)) for entry in entries)
        return dumper.represent_sequence("tag:yaml.org,2002:seq", entries, flow_style=is_short)

    Dumper.add_representer(str, represent_text)
    Dumper.add_representer(list, represent_list)
    add_representers(Dumper)
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=10**9)


def report_excel_csv(report: "ReportView") -> bytes:
    """Returns the CSV with the byte order mark without which Excel reads it in the machine's old code page."""
    return report_csv(report, line_end="\r\n").encode("utf-8-sig")


def report_csv(report: "ReportView", line_end: str = "\n") -> str:
    import csv

    writer = csv.writer(text := io.StringIO(), lineterminator=line_end)
    writer.writerow([report.by, *report.total.as_data()])
    writer.writerows(map(_as_cell, row.as_data().values()) for row in report.items)
    return text.getvalue()


def _as_cell(value: object) -> object:
    """Formats a CSV cell. Text that looks like a formula is escaped, also after a separator of another locale."""
    if not isinstance(value, str):
        return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
    return re.sub(r"(^|[;,])(?=[\s\"]*[=+@-])", r"\1'", re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value))
