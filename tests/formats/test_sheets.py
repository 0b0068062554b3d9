import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.manifest.fragments import validated
from orchestrator.manifest.together import check_together
from orchestrator.model.errors import UserError
from orchestrator.model.spec.specs import job_spec
from tests.support.manifests import document_of, job, read, task

CLEAN = 'id,dose\n007,"1,5"\nNA,"two\nlines"\nÅ,\n'
ITEMS = [{"id": "007", "dose": "1,5"}, {"id": "NA", "dose": "two\nlines"}, {"id": "Å", "dose": ""}]


def over(name="s.csv", command="echo {{ item.id }} {{ item.dose }}", **sweep):
    return job("j", task(command=command, sweep={"file": name, **sweep}))


def items_of(document):
    sweep = job_spec(document).tasks[0].sweep
    return [sweep.item_at(position) for position in range(sweep.size)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip("\n"),
        'id;dose\n007;1,5\nNA;"two\nlines"\nÅ;\n',
        'id\tdose\n007\t1,5\nNA\t"two\nlines"\nÅ\t\n',
        'sep=:\nid:dose\n007:1,5\nNA:"two\nlines"\nÅ:\n',
        "\n,\n" + CLEAN.replace("\nÅ", "\n\n , \nÅ") + ",\n\n",
        "Samples, batch 7\n\n" + CLEAN,
        "id,\n" + CLEAN,
        'Doses, in mg;\nid;dose\n007;1,5\nNA;"two\nlines"\nÅ;\n',
        CLEAN.replace("id,dose", "#ID,Dose"),
        'id , dose\n 007 , "1,5"\nNA, "two\nlines"\nÅ ,\n',
        'id,dose,,\n007,"1,5",,\nNA,"two\nlines",,\nÅ,,,\n',
        '"",id,dose\n1,007,"1,5"\n2,NA,"two\nlines"\n3,Å,\n',
        'dose,id\n"1,5",007\n"two\nlines",NA\n,Å\n',
    ],
)
def test_a_sheet_gives_the_same_items_however_it_was_saved(text):
    assert read(over(), s_csv=text).diagnostics == []
    assert items_of(document_of(over(), s_csv=text)) == ITEMS


def test_spaces_inside_quotes_are_kept_and_one_column_is_never_split():
    assert items_of(document_of(over(command="echo {{ item.id }}"), s_csv='id\n" a "\nb;c\nd;e\nf;g\n')) == [
        {"id": value} for value in (" a ", "b;c", "d;e", "f;g")
    ]


def test_any_other_file_has_one_value_on_each_line():
    document = document_of(over("s.txt", "echo {{ item }}"), s_txt="\ufeff007\r\n\r\n a, b \r\n".encode())
    assert items_of(document) == ["007", "a, b"]


def test_a_title_is_pointed_out_when_no_named_column_confirms_the_header():
    file = read(over(command="./use-the-item"), s_csv="Batch 7\na;b\n1,5;2,5\n")
    assert [(entry.file, entry.line, entry.code) for entry in file.diagnostics] == [("s.csv", 2, "sheet-title")]
    assert items_of(file.manifests[0].document) == [{"a": "1,5", "b": "2,5"}]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "no items"),
        ("id,dose\n", 1, "no items"),
        ('id,dose\n"x\ny",1\nb', 4, "has 1 cell, but the header on line 1 has 2"),
        ("id,dose\na,1,5\n", 2, "does not name"),
        ("id,,dose\na,b,1\n", 2, "does not name"),
        ('id,dose\na,1\nb,"2\nc,3\n', 3, "not closed"),
        ('id,dose\na,"1"2\n', 2, "text follows a closing quote"),
        ("id,dose\na,1\nÅ,2\n".encode("cp1252"), 3, "not UTF-8"),
        (b"\xef\xbb\xbfid,dose\na,1\n\xe9,2\n", 3, "not UTF-8"),
        ("id,dose\na,1\nb,\0\n", 3, "NUL"),
        (b"PK\3\4\xff", 1, "workbook"),
        ("Id,dose,ID\na,1,b\n", 1, '"id" could mean the column "Id" or "ID"'),
        ("id,dose\na,1\nid,dose\n", 3, "header is repeated"),
        ("id,dose\na,1\nID,Dose\n", 3, "header is repeated"),
        ("id,dose\na,1\nid,dose,note\nb,2,new\n", 3, "after the one on line 1"),
        ("id,dose\n<<<<<<< HEAD\na,1\n", 2, "merge conflict"),
        ("id,dose\na,1\n\nb,1\na,2\n", 5, '{"id":"a"} is in the sweep twice, first on line 2'),
        ("id,dose\na,1\n,2\n", 3, 'has no "id"'),
    ],
)
def test_a_broken_sheet_is_refused_with_its_cause_and_line(text, line, cause):
    file = read(over(key="id"), s_csv=text)
    (entry,) = check_together([file])
    assert (file.manifests, entry.severity, entry.file, entry.line) == ([], "error", "s.csv", line)
    assert cause in entry.message


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (over("other.csv"), '"other.csv" cannot be read: No such file'),
        (over(key="name"), 'no field "name"'),
        (over(command="echo {{ item.dos }}"), 'unknown name "item.dos"'),
        (over(command="echo {{ item.id * 2 }}"), 'arithmetic on the text "NA"'),
        (over(values=["a"]), "exactly one form"),
        (job("j", task(sweep={"start": 1, "end": 2, "key": "id"})), "key is only for"),
        (job("j", task(sweep={"values": ["a"], "key": "id"})), 'no field "id"'),
        (job("j", task(sweep={"values": [{"id": 1, "x": 1}, {"id": 1}], "key": "id"})), "twice"),
        (job("j", sheets={"s.csv": {"values": ["a"]}}), 'unknown field "sheets"'),
        (job(schedule={"cron": "* * * * * *"}), "not five fields"),
        (job(schedule={"cron": "61 * * * *"}), "bad minute"),
        (job(schedule={"cron": "0 0 30 2 *"}), "bad day-of-month"),
        (job(schedule={"cron": "@daily", "timezone": "Europe/Berln"}), "unknown time zone"),
        (job(schedule="@daily"), "must be a mapping"),
        (job(dependsOn={"job": "p", "sameRun": True}), "neither run nor schedule"),
        (job("j", task(command="echo {{ job.scheduledTime }}")), "no schedule"),
    ],
)
def test_what_is_wrong_with_the_manifest_is_said_there(document, cause):
    (entry,) = read(document, s_csv=CLEAN).diagnostics
    assert (entry.file, cause in entry.message) == ("job.yaml", True), entry


@pytest.mark.parametrize(
    ("parent", "child", "cause"),
    [
        (None, "1-3", "a has no sweep"),
        ("1-3", None, "b has no sweep"),
        ("1-3", "1-4", "no item 4"),
        ("1-9:2", "1-9", "no item 2"),
        ("1-9", "3-7:2", None),
        ("1-3", {"values": [1]}, "only one of the two sweeps is a range"),
        ({"values": ["x", "y", "z"]}, {"values": ["z", "x"]}, None),
        ({"values": ["x", "y"]}, {"values": ["y", "w", "x"]}, 'no item "w"'),
        ({"file": "s.csv", "key": "id"}, {"file": "s.csv"}, None),
        ({"file": "s.csv", "key": "id"}, {"values": [{"id": "NA", "more": 1}], "key": "id"}, None),
    ],
)
def test_each_needs_every_item_in_the_parent(parent, child, cause):
    document = job("j", task("a", sweep=parent), task("b", sweep=child, dependsOn=[{"task": "a", "each": "yes"}]))
    found = [entry.message.partition("item by item: ")[2] for entry in read(document, s_csv=CLEAN).diagnostics]
    assert [cause in message for message in found] == [True] * bool(cause), found


def test_same_run_is_warned_of_where_the_times_differ():
    def codes(parent_cron):
        child = job("c", schedule={"cron": "0 2 * * *"}, dependsOn={"job": "p", "sameRun": True})
        return [entry.code for entry in check_together([read(child), read(job("p", schedule={"cron": parent_cron}))])]

    assert (codes("@hourly"), codes("0 2 * * Mon-Fri")) == ([], ["unmatched-times"])


def test_a_sheet_over_the_limit_is_refused_unread():
    assert [entry.code for entry in read(over(), s_csv=bytes(64 * 2**20 + 1)).diagnostics] == ["limit"]


@given(st.lists(st.text(' ,;"\n\tab=', max_size=5), min_size=1, max_size=4, unique=True))
def test_a_job_keeps_its_sheet_through_a_command(doses):
    rows = [[f"s{number}", dose] for number, dose in enumerate(doses)]
    document = over()
    document["spec"]["sheets"] = {"s.csv": {"columns": ["id", "dose"], "rows": rows}}
    assert validated(document) == document


@pytest.mark.parametrize("sheets", [5, {"s.csv": 5}, {"s.csv": {"columns": ["id", "dose"], "rows": [["a"], 5]}}])
def test_a_forged_sheet_is_refused(sheets):
    with pytest.raises(UserError):
        validated(over() | {"spec": over()["spec"] | {"sheets": sheets}})


def test_a_pattern_in_place_of_a_sheet_is_pointed_to_glob():
    assert '{glob: "*.fastq"}' in read(over("*.fastq")).diagnostics[0].help
