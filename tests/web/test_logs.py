"""The log viewer, in Chromium."""

import re
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, accessibility_faults
from tests.support.manifests import cluster, job, task
from tests.support.workspace import until, wait_for_file

pytestmark = pytest.mark.slow


def open_log(page, site, query=""):
    page.goto(f"{site.base}/jobs/j/tasks/t/1{query}")
    return page.get_by_label("Standard output")


def numbers_in(log):
    """Returns the numbers that the viewer holds in whole lines, which must follow one another."""
    numbers = [int(line) for line in log.text_content().split("\n")[:-1]]
    assert [pair for pair in pairwise(numbers) if pair[1] != pair[0] + 1] == []
    return numbers


def click(page, name):
    page.locator("#stdout").get_by_role("button", name=name, exact=True).click()


def test_following_shows_every_line_once_and_in_order_in_bounded_memory_and_leaves_a_reader_in_peace(
    workspace, site, page
):
    steps = ["seq 10", wait_for_file("a"), "seq 11 50000", wait_for_file("b"), "seq 50001 400000"]
    steps += [wait_for_file("c"), "seq 400001 700000"]
    workspace.put(job("j", task(command="; ".join(steps))))
    workspace.has_running()
    log = open_log(page, site)
    until(lambda: numbers_in(log) == list(range(1, 11)))
    (workspace.jobs / "a").touch()
    until(lambda: numbers_in(log)[-1] == 50_000)
    assert numbers_in(log)[0] == 1

    log.evaluate("log => log.scrollTop = 5000")
    expect(page.locator("#stdout .log-note")).to_contain_text("Press End to follow")
    (workspace.jobs / "b").touch()
    expect(page.locator("#stdout .log-note")).to_contain_text("of 2,688,895")
    assert (numbers_in(log)[0], log.evaluate("log => log.scrollTop")) == (1, 5000)
    click(page, "End")
    until(lambda: numbers_in(log)[-1] == 400_000)
    (workspace.jobs / "c").touch()
    until(lambda: numbers_in(log)[-1] == 700_000)
    assert len(log.text_content()) < 2**20


def test_a_follower_that_falls_far_behind_moves_to_the_end_and_can_scroll_back_with_no_gap(workspace, site, page):
    workspace.put(job("j", task(command=f"seq 10; {wait_for_file('a')}; seq 11 1500000; {wait_for_file('b')}")))
    workspace.has_running()
    log = open_log(page, site)
    until(lambda: numbers_in(log) == list(range(1, 11)))
    (workspace.jobs / "a").touch()
    until(lambda: numbers_in(log)[-1:] == [1_500_000])
    first = numbers_in(log)[0]
    log.evaluate("log => log.scrollTop = 0")
    until(lambda: numbers_in(log)[0] < first)
    (workspace.jobs / "b").touch()


def test_any_part_of_a_large_log_is_reached_searched_and_downloaded(workspace, site, page):
    workspace.put(job("j", task(command="seq 1000000")))
    workspace.reaches("Finished")
    log = open_log(page, site)
    until(lambda: numbers_in(log)[-1:] == [1_000_000])
    for _ in range(5):
        first = numbers_in(log)[0]
        log.evaluate("log => log.scrollTop = 0")
        until(lambda first=first: numbers_in(log)[0] < first)
    assert numbers_in(log)[-1] < 1_000_000
    click(page, "Start")
    until(lambda: numbers_in(log)[0] == 1)
    assert log.text_content().endswith("\n")
    last = numbers_in(log)[-1]
    log.evaluate("log => log.scrollTop = log.scrollHeight")
    until(lambda: numbers_in(log)[-1] > last)
    page.get_by_label("Place in stdout").fill("500")
    until(lambda: 510_000 in numbers_in(log))

    page.get_by_label("Search stdout").fill("7777")
    click(page, "Search")
    expect(page.locator("#stdout [role=status]")).to_have_text("Matches 1 to 100.")
    click(page, "Next matches")
    click(page, "777712")
    expect(log.locator(".found")).to_have_text("777712")
    until(lambda: numbers_in(log)[0] < 777_712)
    expect(log.locator(".found")).to_be_in_viewport()
    with page.expect_download() as download:
        page.locator("#stdout").get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_text().split() == [str(number) for number in range(1, 1_000_001)]


SHOWN = {
    "10%\r100%\n": "100%\n",
    "a long line\rshort\r\n": "shortg line\n",
    "a long line\r\x1b[Kshort\n": "short\n",
    "abc\b\bX\x07\n": "aXc\n",
    "one 1\ntwo 1\n\x1b[2Aone 2\ntwo 2\n": "one 2\ntwo 2\n",
    "\x1b[?25l\x1b[2J\x1b[H\x1b(Bkept\x1b[?25h\n": "kept\n",
    "\x1b]0;title\x07\x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\\n": "link\n",
    "\x1b[38;5;208m\x1b[48;2;1;2;3mé😀\x1b[38:2::9:9:9m.\x1b[38;2m\x1b[m\n": "é😀.\n",
    "\x1b[999999999Cx\n": " " * 250 + "x\n",
    "".join(f"\r{number:7}" for number in range(100_000)) + "\n": "  99999\n",
    f"\x1b[1;31m{MARKUP}\x1b[0m\n": f"{MARKUP}\n",
    "\x1b[30mblack \x1b[0;47mon white \x1b[0;7minverse\x1b[0;2m faint\x1b[0m\n": "black on white inverse faint\n",
    "half an escape \x1b[3": "half an escape ",
}


def test_output_is_shown_as_a_terminal_would_and_the_page_is_accessible_on_a_phone(workspace, site, page):
    (workspace.jobs / "output").write_bytes("".join(SHOWN).encode())
    workspace.put(job("j", task(command="cat output")))
    workspace.reaches("Finished")
    page.set_viewport_size({"width": 360, "height": 740})
    log = open_log(page, site)
    expect(page.locator("#stdout .log-note")).to_contain_text("All ")
    assert log.text_content() == "".join(SHOWN.values())
    expect(log.locator(".bold")).to_have_css("color", "rgb(240, 90, 95)")
    expect(page.locator("#stderr .log-note")).to_have_text("Nothing has been written.")
    page.get_by_label("Search stdout").fill("<img")
    click(page, "Search")
    expect(page.locator(".log-matches li")).to_have_text(MARKUP)
    assert page.evaluate("[document.querySelectorAll('#x, .log a').length, document.body.scrollWidth]") == [0, 360]
    assert accessibility_faults(page) == {}


def test_a_capped_log_ends_up_as_it_is_on_disk(workspace, site, page):
    workspace.put(cluster(maxLogSize="200KiB"), job("j", task(command=f"seq 100000; {wait_for_file('go')}; echo end")))
    workspace.has_running()
    log = open_log(page, site)
    expect(log).to_contain_text("the latest follows")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    whole = site.request("/api/v1/jobs/j/logs/t/1").text
    until(lambda: log.text_content() == whole)


def test_every_attempt_is_reached_and_shows_its_own_output_or_that_it_is_gone(workspace, site, page):
    command = "echo try {{ attempt }} | tee /dev/stderr; exit 1"
    workspace.put(job("j", task(command=command, stdout="out", retries=52)))
    workspace.reaches("Failed")
    log = open_log(page, site)
    expect(log).to_have_text("try 53")
    (workspace.jobs / "out").unlink()
    expect(page.locator("#stdout .log-note")).to_have_text(re.compile("This log is gone.*deleted or moved"))
    expect(log).to_be_empty()
    (workspace.jobs / "out").write_text("try 53\n")
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name="Attempt 1", exact=True).click()
    expect(page.locator("#attempts .current")).to_contain_text("Attempt 1")
    expect(page.get_by_label("Standard error")).to_have_text("try 1")
    expect(page.locator("#stdout .log-note")).to_contain_text("overwritten or changed")
    expect(log).to_be_empty()
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("#attempts tbody tr")).to_have_count(50)
