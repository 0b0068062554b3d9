"""Sends the Submit page's form without a browser."""

import html
import json
import re
from typing import NamedTuple


class Outcome(NamedTuple):
    status: int
    words: str  # the report, without its markup
    commands: list[str]  # those of the preview
    answer: dict


def send(site, button, token=True, **fields):
    """Presses a button. The form is the editor if `text` is given."""
    usual = {"mode": "editor" if "text" in fields else "short", "folder": str(site.workspace.jobs)}
    response = site.request(f"/submit/{button}", usual | fields, token)
    answer = json.loads(response.text)
    report = answer.get("report", "")
    words = " ".join(html.unescape(re.sub("<.*?>", "", report)).split())
    commands = [html.unescape(text) for text in re.findall("<dd><pre>(.*?)</pre>", report, re.DOTALL)]
    return Outcome(response.status, words, commands, answer)


def copy_form(site, job, token=True):
    """Returns the fields with which Copy opens the editor."""
    page = site.request(f"/submit?copy={job}", token=token)
    assert page.status == 200, page.text
    patterns = {
        "text": 'name="text".*?>(.*?)</textarea>',
        "folder": 'name="folder" value="(.*?)"',
        "original": 'name="original" value="(.*?)"',
    }
    return {name: html.unescape(re.search(pattern, page.text, re.DOTALL)[1]) for name, pattern in patterns.items()}
