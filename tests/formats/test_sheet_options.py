"""Sheets as common tools write them, and the options that say how to read one."""

import pytest

from orchestrator.manifest.fragments import validated
from orchestrator.manifest.settings import Setting
from orchestrator.model.errors import UserError
from orchestrator.model.spec.specs import job_spec
from tests.support.manifests import document_of, job, read, task

USES_BOTH = "echo {{ item.id }} {{ item.dose }}"
USES_NONE = "./use-the-item"
ITEMS = [{"id": "a", "dose": "1"}, {"id": "b", "dose": "2"}]
SECTIONED = """\
[Header]
FileFormatVersion,2
Description,dose

[Reads]
151

[BCLConvert_Data]
ID,Dose
a,1
b,2

[Cloud_Settings]
GeneratedVersion,1.9

[Cloud_Data]
ID,Project,Library
a,P,a_1
"""


def over(name="s.csv", command=USES_BOTH, **sweep):
    return job("j", task(command=command, sweep={"file": name, **sweep}))


def items_of(document, position=0):
    sweep = job_spec(document).tasks[position].sweep
    return [sweep.item_at(at) for at in range(sweep.size)]


def outcome(text, name="s.csv", command=USES_BOTH, **sweep):
    """Returns the items, or None if the sheet is refused, and the line and code of each diagnostic."""
    file = read(over(name, command, **sweep), **{name.replace(".", "_"): text})
    found = [(entry.line, entry.code) for entry in file.diagnostics]
    if not file.manifests:
        return None, found
    document = file.manifests[0].document
    assert validated(document) == document  # as it must be to pass through a command
    return items_of(document), found


def refusal(text, name="s.csv", command=USES_BOTH, **sweep):
    (entry,) = read(over(name, command, **sweep), **{name.replace(".", "_"): text}).diagnostics
    assert entry.severity == "error"
    return f"{entry.file}:{entry.line}: {entry.message}; {entry.help}"


def padded(text):
    return "".join(line + "," * (3 - line.count(",")) + "\r\n" for line in text.splitlines())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        pytest.param("s.txt", '"id" "dose"\n"1" "a" 1\n"2" "b" 2\n', id="R write.table"),
        pytest.param("s.csv", '"id" "dose"\n"1" "a" 1\n"2" "b" 2\n', id="R write.table to a csv"),
        pytest.param("s.txt", '"id" "dose"\n"a" 1\n"b" 2\n', id="R without row names"),
        pytest.param("s.tsv", '"id"\t"dose"\n"g7"\t"a"\t1\n"g3"\t"b"\t2\n', id="R with named rows"),
        pytest.param("s.tsv", "id\tdose\n1\ta\t1\n2\tb\t2\n", id="R without quotes"),
        pytest.param("s.txt", "id dose\n1 a 1\n2 b 2\n", id="R with spaces and without quotes"),
        pytest.param("s.csv", '"";"id";"dose"\n"1";"a";1\n"2";"b";2\n', id="R write.csv2"),
        pytest.param("s.csv", ",id,dose\n0,a,1\n1,b,2\n", id="pandas"),
        pytest.param("s.txt", "id\tdose\r\na\t1\r\nb\t2\r\n".encode("utf-16"), id="Excel Unicode Text"),
        pytest.param("s.tsv", "#ID\tdose\n#q2:types\tnumeric\na\t1\nb\t2\n", id="QIIME 2"),
        pytest.param("s.tsv", "# Constructed from biom file\n#ID\tdose\na\t1\nb\t2\n", id="biom"),
        pytest.param("s.design", "id\tdose\t\na\t1\t\nb\t2\t\n", id="mothur"),
        pytest.param("s.design", "id   dose\na    1\nb    2\n", id="aligned by hand"),
        pytest.param("s.csv", SECTIONED, id="Illumina"),
        pytest.param("s.csv", padded(SECTIONED), id="Illumina through Excel"),
        pytest.param("s.csv", padded(SECTIONED).replace(",", ";"), id="Illumina through a German Excel"),
    ],
)
def test_what_tools_write_needs_no_options(name, text):
    assert outcome(text, name) == (ITEMS, [])


def test_the_header_of_r_is_found_with_no_column_named():
    assert outcome('"id"\t"dose"\n"1"\t"a"\t1\n"2"\t"b"\t2\n', "s.tsv", USES_NONE) == (ITEMS, [])


@pytest.mark.parametrize("text", ["id,dose\n1,1,5\n2,2,5\n", "id\tdose\ng1\ta\t1\n"])
def test_an_extra_cell_that_may_not_be_a_row_name_is_refused(text):
    assert outcome(text)[0] is None


def test_a_separator_in_one_value_does_not_split_a_single_column():
    assert outcome("name\na\nb;c\n", command=USES_NONE) == ([{"name": "a"}, {"name": "b;c"}], [])


def test_a_file_stays_a_list_unless_a_column_is_named():
    assert outcome("id\tdose\n[a]\n", "s.txt", "echo {{ item }}") == (["id\tdose", "[a]"], [])
    assert outcome("id\tdose\na\t1\nb\t2\n", "s.txt", USES_NONE, header=True) == (ITEMS, [])


def test_a_section_is_chosen_by_its_name_when_several_fit():
    command = "echo {{ item.id }}"
    assert "[BCLConvert_Data], [Cloud_Data]; choose one in the sweep, as in section:" in refusal(
        SECTIONED, "s.csv", command
    )
    assert outcome(SECTIONED, "s.csv", command, section="[cloud data]") == (
        [{"id": "a", "Project": "P", "Library": "a_1"}],
        [],
    )
    assert 'did you mean "Cloud_Data"' in refusal(SECTIONED, section="Clod_Data")
    assert "remove section" in refusal("id,dose\na,1\n", section="Data")
    assert "s.csv:19: the section [Reads] is repeated" in refusal(SECTIONED + "[Reads]\n", section="Reads")


def test_the_data_section_is_read_when_no_column_is_named():
    assert outcome("[Header]\nDate,today\n[Data]\nid,dose\na,1\nb,2\n[More]\nx,y\n", command=USES_NONE) == (ITEMS, [])


@pytest.mark.parametrize(
    ("text", "values"),
    [("id\n[a]\nb\n", ["[a]", "b"]), ("[id]\na\n[b]\n", ["a", "[b]"]), ('[Data]\nid\n"a\n[b]\nc"\n', ["a\n[b]\nc"])],
)
def test_a_value_in_brackets_starts_no_section(text, values):
    assert outcome(text, command="echo {{ item.id }}") == ([{"id": value} for value in values], [])


def test_a_section_below_a_table_that_is_in_none_is_warned_of_and_the_hint_ends_the_table():
    text = "id,dose\na,1\nb,2\n[Settings],\nadapter,ACGT\n"
    assert outcome(text)[1] == [(4, "unexpected-section")]
    assert outcome(f"[Data]\n{text}") == (ITEMS, [])


@pytest.mark.parametrize("label", ["Total", "TOTALS", "Grand Total", "Sum:"])
def test_a_last_row_of_totals_is_warned_of_until_where_settles_it(label):
    text = f"id,dose\na,1\nb,2\n{label},3\n"
    assert outcome(text) == ([*ITEMS, {"id": label, "dose": "3"}], [(4, "totals-row")])
    assert outcome(text, where=f"item.id != '{label}'") == (ITEMS, [])
    assert outcome(f"id,dose\n{label},3\na,1\n")[1] == []


def test_a_list_of_words_in_a_csv_is_pointed_to_header_false():
    assert "if the sheet has no header, add header: false" in refusal("liver\nlung\n", command="echo {{ item }}")
    assert outcome("liver\nlung\n", command="echo {{ item }}", header=False) == (["liver", "lung"], [])


def test_a_row_that_starts_with_a_hash_is_warned_of_until_comment_settles_it():
    text = "id,dose\na,1\n#x,9\nb,2\n"
    every = [ITEMS[0], {"id": "#x", "dose": "9"}, ITEMS[1]]
    assert outcome(text) == (every, [(3, "commented-row")])
    assert outcome(text, comment="none") == (every, [])
    assert outcome(text, comment="#") == (ITEMS, [])
    assert outcome("#ID\tdose\n#A note\na\t1\nb\t2\n", "s.txt") == (ITEMS, [(2, "commented-row")])
    assert outcome("a\n# b\n", "s.txt", "echo {{ item }}") == (["a", "# b"], [(2, "commented-row")])
    assert outcome("a\n# b\n", "s.txt", "echo {{ item }}", comment="#") == (["a"], [])


@pytest.mark.parametrize(
    "text",
    [
        '# a note,"with a stray quote\nid,dose\na,1\n  # more,"\nb,2\n',
        "# id,dose,and other things\nid,dose\na,1\nb,2\n",
        "## note\n" * 200 + "#id,dose\na,1\nb,2\n#id,dose\n",
        'id,dose\n"# from Excel, quoted",\na,1\nb,2\n',
    ],
)
def test_comments_may_hold_anything_and_the_header_may_be_one(text):
    assert outcome(text, comment="#") == (ITEMS, [])


def test_a_line_inside_a_value_is_no_comment_and_an_unconfirmed_commented_header_is_pointed_out():
    assert outcome('id,dose\na,"1\n# 2"\n', comment="#") == ([{"id": "a", "dose": "1\n# 2"}], [])
    assert outcome("# by hand, today\nid,dose\na,1\nb,2\n", command=USES_NONE, comment="#") == (ITEMS, [])
    assert outcome("#id,dose\na,1\n", command=USES_NONE, comment="#") == (
        [{"#id": "a", "dose": "1"}],
        [(1, "sheet-title")],
    )


@pytest.mark.parametrize(
    ("text", "is_likely"),
    [
        ("a.fq\nb.fq\n", True),
        ("liver,10\nkidney,2.5\n", True),
        ("S1,x\nS2,y\n", True),
        ("/data/a\n/data/b\n", True),
        ("liver,tumor\nlung,tumor\n", True),
        ("file\na.fq\nb.fq\n", False),
        ("sample,read1,Sepal.Width\nS1,a.fq,3.5\n", False),
    ],
)
def test_a_header_that_looks_like_an_item_is_warned_of(text, is_likely):
    assert outcome(text, command=USES_NONE)[1] == [(1, "missing-header")] * is_likely
    assert outcome(text, command=USES_NONE, header=True)[1] == []


def test_a_sheet_with_no_header_gives_values_or_numbered_columns():
    assert outcome("a.fq\nb c.fq\n", command="echo {{ item }}", header=False) == (["a.fq", "b c.fq"], [])
    assert outcome("a,1\n", command="echo {{ item.column2 }}", header=False) == ([{"column1": "a", "column2": "1"}], [])


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("s.csv", "a,1\nb,2\n", {}),
        ("s.csv", "a;1;;\nb;2;;\n", {"header": False}),
        ("s.files", "a 1\nb  2\n", {}),
        ("s.csv", "ID,Dose\na,1\nb,2\n", {}),
        ("s.csv", "name,mg\na,1\nb,2\n", {"header": True}),
        ("s.csv", ",dose\na,1\nb,2\n", {"header": True}),
        ("s.tsv", "dose\na\t1\nb\t2\n", {"header": True}),
        ("s.csv", "[Other]\nx\n[Data]\na,1\nb,2\n[More]\ny\n", {"section": "Data"}),
    ],
)
def test_columns_names_the_cells(name, text, options):
    assert outcome(text, name, columns=["id", "dose"], **options) == (ITEMS, [])


def test_what_columns_leaves_in_doubt_is_said():
    columns = ["id", "dose"]
    assert outcome("a;1,5\n", columns=columns) == ([{"id": "a", "dose": "1,5"}], [])
    assert outcome("a,x;y\n", columns=columns) == ([{"id": "a", "dose": "x;y"}], [(1, "unclear-separator")])
    assert outcome("id,mg\na,1\n", columns=columns)[1] == [(1, "unexpected-header")]
    assert "s.csv:3: the row has 1 cell, but the table has 2" in refusal("a,1\nb,2\nc\n", columns=columns)


def test_columns_that_clash_are_refused_only_where_a_use_is_ambiguous():
    text = "id,Reads,% reads,note,note\na,100,2,x,y\n"
    item = {"id": "a", "Reads": "100", "% reads": "2", "note": "x", "note.1": "y"}
    assert outcome(text, command="echo {{ item.id }}") == ([item], [])
    assert outcome(text, command="echo {{ item.Reads }} {{ item['% reads'] }}", key="% reads") == ([item], [])
    assert '"Reads" or "% reads"; name one exactly' in refusal(text, command="echo {{ item.reads }}")
    assert '"reads" could mean' in refusal(text, command=USES_NONE, key="reads")
    assert "rename one" in refusal(text, command="echo {{ item.note }}")


def test_rows_that_differ_only_in_a_clashing_column_are_different_items():
    for key in ({}, {"key": "% reads"}):
        assert len(outcome("reads,% reads\n1,2\n1,3\n", command="echo {{ item.reads }}", **key)[0]) == 2


def test_an_encoding_is_named_and_never_guessed():
    data = "id,dose\r\na,1\r\nb,5 µg\r\n".encode("cp1252")
    assert "s.csv:3: line 3 is not UTF-8" in refusal(data) and "add encoding: NAME" in refusal(data)
    assert outcome(data, encoding="Windows-1252") == ([ITEMS[0], {"id": "b", "dose": "5 µg"}], [])
    assert "s.csv:3: line 3 is not ascii text" in refusal(data, encoding="ascii")
    assert "remove encoding" in refusal("id,dose\na,1\n".encode("utf-8-sig"), encoding="cp1252")
    assert outcome("id,dose\na,1\nb,2\n".encode("utf-8-sig"), encoding="utf8") == (ITEMS, [])
    (entry,) = read(over(encoding="cp1252"), s_csv=data + "Å\r\n".encode("cp1252")).diagnostics
    assert entry.excerpt == "Å"


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        *(({"file": "s.csv", "encoding": name}, "unknown encoding") for name in ("ansi", "zlib", "punycode")),
        ({"file": "s.xlsx", "encoding": "cp1252"}, "its own encoding"),
        ({"file": "s.csv", "sheet": "One"}, "only for an .xlsx"),
        ({"file": "s.csv", "comment": "true"}, "cannot start with"),
        ({"file": "s.csv", "columns": ["a", "a"]}, "two columns"),
        ({"file": "s.csv", "where": "kind == 1"}, 'unknown name "kind"'),
        ({"file": "s.csv", "where": "item.id = 'a'"}, "not an expression"),
        ({"file": "s.csv", "where": "item.id == 'a"}, "quotes closed"),
        ({"file": "s.csv", "where": "index > 1"}, "only item and vars"),
        ({"file": "s.csv", "where": "item.dos > 1"}, 'unknown name "item.dos"'),
        ({"file": "s.csv", "where": "item.id > 1"}, 'for the item {"dose":"1","id":"a"}'),
        ({"file": "s.csv", "from": "t2", "where": "index"}, "only item and vars"),
        ({"file": "s.csv", "glob": "*"}, "exactly one form"),
        ({"values": ["a"], "where": "item"}, "only for a sweep over a file or a glob"),
        ({"glob": "*", "header": True}, "only for a sweep over a file"),
        ({"glob": "*", "key": "path"}, "known by its path"),
        ({"glob": "runs/*/"}, "not folders"),
        ({"glob": "{{ vars.data }}/*"}, "placeholders"),
        ({"glob": "*", "from": "t2"}, "from needs the file"),
    ],
)
def test_an_option_that_is_wrong_is_said_in_the_manifest(sweep, cause):
    (entry,) = read(job("j", task(sweep=sweep), task("t2")), s_csv="id,dose\na,1\n").diagnostics
    assert (entry.file, entry.severity, cause in entry.message) == ("job.yaml", "error", True), entry


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("item.kind == 'x'", "ac"),
        ("{{ item.kind != 'x' }}", "b"),
        ("item.dose >= vars.least", "bc"),
        ("item['use it']", "a"),
        ("item[vars.column] in ['b', 'c']", "bc"),
    ],
)
def test_where_keeps_the_rows_for_which_it_is_true(where, kept):
    sweep = {"file": "s.csv", "where": where}
    document = job("j", task(command="echo {{ item.id }}", sweep=sweep), vars={"least": 9, "column": "id"})
    text = "ID,Kind,Dose,Use it\na,x,2,TRUE\nb,y,10,no\nc,x,9,\n"
    assert "".join(item["id"] for item in items_of(document_of(document, s_csv=text))) == kept


@pytest.mark.parametrize("missing", ["NA", ""])
def test_following_the_hint_about_a_missing_number_in_where_works(missing):
    text = f"id,dose\na,1\nz,{missing}\nb,2\n"
    said = refusal(text, where="item.dose > 0")
    assert f'cannot compare the text "{missing}" with a number' in said
    assert outcome(text, where=said.partition("as in: ")[2].replace("VALUE", "item.dose")) == (ITEMS, [])


def test_a_key_need_be_unique_only_among_the_rows_that_are_kept():
    assert outcome("id,dose\na,9\na,1\nb,2\n", key="id", where="item.dose < 5") == (ITEMS, [])
    assert "s.csv:4:" in refusal("id,dose\nz,9\na,1\na,2\n", key="id", where="item.dose < 5")


def test_a_task_cannot_follow_one_whose_where_keeps_nothing():
    parent = task("a", sweep={"file": "s.csv", "where": "item.dose > 5"})
    child = task("b", sweep={"file": "s.csv"}, dependsOn={"task": "a", "each": True})
    codes = [entry.code for entry in read(job("j", parent, child), s_csv="id,dose\na,1\n").diagnostics]
    assert codes == ["no-match", "unpaired-items"]


def test_filtering_is_limited(monkeypatch):
    monkeypatch.setattr("orchestrator.manifest.row_filters.MOST_ROWS_FILTERED", 1)
    assert "more than 1 rows" in refusal("id,dose\na,1\nb,2\n", where="item.dose")


def test_two_tasks_read_one_file_with_different_options():
    tasks = [
        task("a", USES_BOTH, sweep={"file": "s.csv"}),
        task("b", "echo {{ item.project }}", sweep={"file": "s.csv", "section": "Cloud_Data"}),
        task("c", USES_BOTH, sweep={"file": "s.csv", "where": "item.dose > 1"}),
    ]
    document = document_of(job("j", *tasks), s_csv=SECTIONED)
    found = [items_of(document, position) for position in range(3)]
    assert found == [ITEMS, [{"ID": "a", "project": "P", "Library": "a_1"}], ITEMS[1:]]
    # These names are stored.
    assert {*document["spec"]["sheets"]} == {"s.csv", 's.csv (section: "Cloud_Data")', 's.csv (where: "item.dose > 1")'}


def test_a_copy_may_select_other_rows_but_cannot_read_the_file_anew():
    document = document_of(over(where="item.dose == 1"), s_csv="id,dose\na,1\nb,2\n")
    assert (
        items_of(validated(document, settings=[Setting("sweep.where", "item.dose == 2", prefers_task=True)]))
        == ITEMS[1:]
    )
    with pytest.raises(UserError, match="read one in a new way"):
        validated(document, settings=[Setting("sweep.header", "false", prefers_task=True)])
