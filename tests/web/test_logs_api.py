"""Searching and downloading logs, and whose output a log is."""

import json

import pytest

from orchestrator.model.protocol.messages import MAX_LOG_PIECE
from orchestrator.views.log_search import LogSearch
from tests.support.manifests import job, task
from tests.support.workspace import until, wait_for_file

LOG = "/api/v1/jobs/j/logs/t/1"


def found(data, text, limit=1000):
    """Searches as a client does, which asks again until the end is reached."""
    matches = []
    offset = 0
    while offset is not None:
        search = LogSearch(text, offset, limit)
        while search.wants_more:
            search.take(data[search.offset : search.offset + MAX_LOG_PIECE], len(data))
        matches += [(match.offset, match.text) for match in search.result().items]
        offset = search.result().next
    return matches


@pytest.mark.parametrize(
    ("data", "text", "matches"),
    [
        (b"", "a", []),
        (b"one\na.*b\naxb\nA.*B", "a.*b", [(4, "a.*b"), (13, "A.*B")]),
        (b"\x1b[31merror\x1b[0m: x\r\n", "error: x", [(0, "error: x")]),
        (b"\x1b[31mred\n", "31m", []),
        (b"\x1b]0;never closed\nnext\n", "next", [(17, "next")]),
        (b"\xff\xfe\n" + "ÉTÉ\n".encode(), "été", [(3, "ÉTÉ")]),
        (b"at 1%\rat 2%\rdone\n", "at", [(0, "at 2%")]),
        (("ß" * 500 + "x").encode(), "x", [(0, "…" + "ß" * 60 + "x")]),
    ],
)
def test_a_search_finds_plain_text_whatever_its_case_and_colours(data, text, matches):
    assert found(data, text) == matches


@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_a_search_finds_each_line_once_however_it_is_divided(limit):
    data = b"".join(b"line %d\n" % number for number in range(50_000))
    matches = found(data, "777", limit)
    assert [text for _, text in matches] == [f"line {number}" for number in range(50_000) if "777" in str(number)]
    assert all(data.startswith(f"{text}\n".encode(), offset) for offset, text in matches)


@pytest.mark.parametrize("place", [0, MAX_LOG_PIECE - 100, MAX_LOG_PIECE - 3, MAX_LOG_PIECE, 3 * MAX_LOG_PIECE])
def test_a_match_in_a_very_long_line_is_found_once(place):
    ((offset, text),) = found(b"x" * place + b"needle" + b"x" * 2 * MAX_LOG_PIECE, "needle")
    assert (place - MAX_LOG_PIECE < offset <= place, "needle" in text, len(text) <= 302) == (True, True, True)


def test_a_large_log_is_searched_in_steps_and_downloaded_whole_by_those_who_may(workspace, site):
    workspace.put(job("j", task(command="seq 2500000")))
    workspace.reaches("Finished")
    whole = site.request(f"{LOG}?download=true")
    assert whole.text == "".join(f"{number}\n" for number in range(1, 2_500_001))
    assert whole.headers["Content-Disposition"] == 'attachment; filename="job-1-t-1-attempt-1-stdout.log"'
    first = site.get("jobs/j/logs/t/1/search?text=2499999")
    assert (first["items"], first["size"]) == ([], len(whole.text))
    rest = site.get(f"jobs/j/logs/t/1/search?text=2499999&offset={first['next']}")
    assert (rest["items"], rest["next"]) == ([{"offset": len(whole.text) - 16, "text": "2499999"}], None)

    for query in ("", "text=", "text=a%0Ab", f"text={'a' * 201}", "text=a&limit=0", "text=a&offset=-1", "txt=a"):
        assert site.request(f"{LOG}/search?{query}").status == 400, query
    assert site.request(f"{LOG}?download=yes").status == 400
    assert site.request(f"{LOG}/search?text=a&attempt=2").status == 404
    for path in (f"{LOG}?download=true", f"{LOG}/search?text=1"):
        assert site.request(path, token=site.token_of("nobody")).status == 403


def why_gone(site, path):
    response = site.request(path)
    return response.status == 404 and json.loads(response.text)["message"].rpartition("since been ")[2]


def test_a_tasks_own_file_is_shown_only_for_the_attempt_and_run_that_wrote_it(workspace, site):
    workspace.put(job("j", task(command="mktemp -u; exit 1", stdout="out", retries=1)))
    workspace.reaches("Failed")
    assert site.request(LOG).text == (workspace.jobs / "out").read_text()
    assert why_gone(site, f"{LOG}?attempt=1") == "overwritten or changed"
    assert why_gone(site, f"{LOG}/search?attempt=1&text=tmp") == "overwritten or changed"

    workspace.put(job("j", task(command=f"echo again; {wait_for_file('go')}", stdout="out"), run="2"))
    until(lambda: site.request("/api/v1/jobs/2/logs/t/1").text == "again\n")
    assert why_gone(site, "/api/v1/jobs/1/logs/t/1") == "overwritten or changed"
    (workspace.jobs / "out").unlink()
    assert why_gone(site, "/api/v1/jobs/1/logs/t/1") == "deleted or moved"
    assert why_gone(site, "/api/v1/jobs/2/logs/t/1") == "deleted or moved"


def test_the_log_of_a_sub_task_that_an_edit_removed_is_still_read(workspace, site):
    workspace.put(job("j", task(command="echo *", sweep="1-2"), task("other", "echo other")))
    workspace.reaches("Finished")
    workspace.put(job("j", task(command="echo *", sweep="2-2")))
    until(lambda: site.get("jobs/j/tasks")["total"] == 1)
    assert [site.request(path).text for path in (LOG, "/api/v1/jobs/j/logs/other/1")] == ["1\n", "other\n"]
