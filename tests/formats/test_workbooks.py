"""Sheets in `.xlsx` files."""

import io
import struct
import tracemalloc
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from orchestrator.manifest.tables.cell_text import cell_text
from orchestrator.manifest.tables.rows import Unreadable
from orchestrator.manifest.tables.workbooks import read_worksheet
from tests.formats.test_sheet_options import ITEMS, outcome, refusal

ROWS = [["id", "dose"], ["a", 1.0], ["b", 2]]
FIRST_SHEET = "xl/worksheets/sheet1.xml"


def workbook(change=lambda book: None, **worksheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in worksheets.items():
        worksheet = book.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    change(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def repacked(data, changes, compression=zipfile.ZIP_DEFLATED):
    """Returns a workbook in which each of some parts has passed through a function."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in dict.fromkeys([*old.namelist(), *changes]):
            part = old.read(name) if name in old.namelist() else b""
            new.writestr(name, changes.get(name, bytes)(part))
    return file.getvalue()


def test_a_worksheet_is_read_like_any_table():
    rows = [["Doses"], [], [None, "ID", "Dose"], [None, " a ", 1], [], [None, "# later"], [None, "b", 2.0]]
    assert outcome(workbook(One=[row[1:] or row for row in rows]), "s.xlsx", comment="#") == (ITEMS, [])
    assert outcome(workbook(One=rows[:5] + rows[6:]), "s.xlsx") == (ITEMS, [])
    assert outcome(workbook(One=[["[Data]"], *ROWS, ["[More]"], ["x"]]), "s.xlsx") == (ITEMS, [])
    assert outcome(workbook(One=ROWS[1:]), "s.xlsx", columns=["id", "dose"]) == (ITEMS, [])


def test_a_message_names_the_row_although_cells_span_lines():
    data = workbook(One=[["id", "dose"], ['a,"\nb', None], ["c", 1], ["c", 2]])
    assert outcome(data, "s.xlsx")[0][0] == {"id": 'a,"\nb', "dose": ""}
    assert 's.xlsx:4: {"id":"c"} is in the sweep twice, first on line 3' in refusal(data, "s.xlsx", key="id")


def test_the_worksheet_is_the_named_one_or_the_first_in_use():
    def hide(book):
        book["Lists"].sheet_state = "hidden"

    other = [["id", "dose"], ["z", 9]]
    assert outcome(workbook(hide, Empty=[], Lists=other, Doses=ROWS), "s.xlsx") == (ITEMS, [])
    assert outcome(workbook(Doses=ROWS, Old=other), "s.xlsx") == (ITEMS, [(1, "several-worksheets")])
    assert outcome(workbook(Old=other, Doses=ROWS), "s.xlsx", sheet="doses") == (ITEMS, [])
    assert 'did you mean "Doses"' in refusal(workbook(Doses=ROWS), "s.xlsx", sheet="Dose")
    assert "no items" in refusal(workbook(Empty=[]), "s.xlsx")


def test_formats_and_dates_come_from_the_file():
    def pad(book):
        book["One"]["A2"].number_format = "000"

    data = workbook(pad, One=[["id", "dose"], [7, date(2027, 1, 31)]])
    assert outcome(data, "s.xlsx") == ([{"id": "007", "dose": "2027-01-31"}], [])


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (5.0, "General", "5"),
        (100.0, "General", "100"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (123456789012.0, "General", "123456789012"),
        (1e100, "General", "1E+100"),
        (-7, "000", "-007"),
        (2.675, "0.00", "2.68"),
        (-0.001, "0.00", "0.00"),
        (1.5, "0.0##", "1.5"),
        (1234.5, "#,##0", "1235"),
        (0.15, "0%", "15%"),
        (99999, "0.00E+00", "1.00E+05"),
        (7, '"S"00', "S07"),
        (5, '0\\ "mg"', "5 mg"),
        (-1.25, "0.0;[Red](0.0)", "-1.25"),
        (True, "General", "TRUE"),
        (datetime(2027, 1, 31), "yyyy-mm-dd hh:mm:ss", "2027-01-31"),
        (datetime(2027, 1, 31, 18), "m/d/yy h:mm", "2027-01-31T18:00:00"),
        (datetime(2027, 1, 31, 18), "[$-x-sysdate]dddd, mmmm dd", "2027-01-31"),
        (time(18, 5), "h:mm", "18:05:00"),
        (timedelta(hours=26, seconds=3), "[h]:mm:ss", "26:00:03"),
    ],
)
def test_a_value_is_what_its_cell_shows(value, number_format, text):
    assert cell_text(value, number_format) == text


def test_a_formula_gives_its_saved_value_and_is_refused_without_one():
    data = workbook(One=[*ROWS[:2], ["b", "=1+1"]])
    assert "s.xlsx:3: the cell B3 holds a formula whose value was never saved" in refusal(data, "s.xlsx")
    saved = repacked(data, {FIRST_SHEET: lambda xml: xml.replace(b"</f>", b"</f><v>2</v>")})
    assert outcome(saved, "s.xlsx") == (ITEMS, [])


def test_a_wrongly_stated_size_loses_no_row():
    data = repacked(workbook(One=ROWS), {FIRST_SHEET: lambda xml: xml.replace(b'ref="A1:B3"', b'ref="A1"')})
    assert outcome(data, "s.xlsx") == (ITEMS, [])


def test_a_damaged_or_locked_workbook_is_refused():
    data = workbook(One=ROWS)
    entities = repacked(data, {FIRST_SHEET: lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml})
    for broken in (b"", data[:-40], b"\xd0\xcf\x11\xe0" + bytes(600), entities):
        assert "the workbook is damaged, locked or not an .xlsx file" in refusal(broken, "s.xlsx")


def with_rows(rows):
    return repacked(workbook(One=ROWS), {FIRST_SHEET: lambda xml: xml.replace(b"</sheetData>", rows + b"</sheetData>")})


def with_one_part_for_many_worksheets():
    more = b"".join(b'<sheet name="s%d" sheetId="%d" r:id="rId1"/>' % (n, n) for n in range(2, 200))
    namespace = b'<sheets xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships">'
    changes = {
        "xl/workbook.xml": lambda xml: xml.replace(b"<sheets>", namespace + more),
        FIRST_SHEET: lambda xml: b" " * 50_000 + xml,
    }
    return repacked(workbook(One=ROWS), changes)


def with_one_text_in_many_cells():
    table = b'<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><t>%s</t></si></sst>'
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    entry = b'<Override PartName="/xl/big.xml" ContentType="%s"/><Override' % kind
    changes = {
        "xl/big.xml": lambda _: table % (b"x" * 30_000),
        "[Content_Types].xml": lambda xml: xml.replace(b"<Override", entry, 1),
        FIRST_SHEET: lambda xml: (
            xml.partition(b"<sheetData>")[0]
            + b"<sheetData>%s</sheetData></worksheet>" % (b'<row><c t="s"><v>0</v></c></row>' * 40)
        ),
    }
    return repacked(workbook(One=ROWS), changes)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: repacked(workbook(One=ROWS), {"padding": lambda _: bytes(2**20)}), "when it is unpacked"),
        (lambda: repacked(workbook(One=ROWS), {}, zipfile.ZIP_BZIP2), "compressed in a way"),
        (lambda: with_rows(b"".join(b'<row><c r="XFD%d"><v>1</v></c></row>' % n for n in range(4, 20))), "cells"),
        (with_one_text_in_many_cells, "MiB of text"),
        (with_one_part_for_many_worksheets, "over and over"),
    ],
)
def test_a_small_workbook_that_stands_for_a_huge_one_is_refused(make, cause):
    with pytest.raises(Unreadable) as raised:
        read_worksheet(make(), "One", 2**20)
    assert cause in raised.value.message


def test_a_row_number_past_the_last_is_refused(monkeypatch):
    monkeypatch.setattr("orchestrator.manifest.tables.workbooks._MOST_ROWS", 100)
    assert "more than 100 rows" in refusal(with_rows(b'<row r="999999999999"><c><v>1</v></c></row>'), "s.xlsx")


def test_a_part_is_not_unpacked_past_its_stated_size():
    size = 16 * 2**20
    data = repacked(workbook(One=ROWS), {"xl/styles.xml": lambda xml: xml.ljust(size)})
    understated = data.replace(struct.pack("<I", size), struct.pack("<I", 1000))
    tracemalloc.start()
    try:
        assert "damaged" in refusal(understated, "s.xlsx")
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()
