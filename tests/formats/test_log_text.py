"""The view of a Windows task's log as UTF-8 with plain newlines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node.windows import log_text
from orchestrator.node.windows.log_text import LogTexts


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(log_text, "_BLOCK", 5)


@given(st.text("aé日\r\n", max_size=30), st.sampled_from(["utf-8", "utf-16-le", "cp932"]), st.integers(1, 9))
def test_a_reader_who_follows_a_growing_log_gets_its_whole_text(tmp_path, text, encoding, step):
    data = text.encode(encoding, "replace")
    texts = LogTexts(str(tmp_path))
    seen = b""
    for written in range(0, len(data) + step, step):
        (tmp_path / "log").write_bytes(data[:written])
        while piece := texts.read("log", encoding, len(seen), 4)[1]:
            seen += piece
    assert seen.decode() == data.decode(encoding).replace("\r\n", "\n").removesuffix("\r")
    assert texts.read("log", encoding, 0, 0) == (len(seen), b"")


def test_a_file_that_is_written_anew_is_converted_anew(tmp_path):
    texts = LogTexts(str(tmp_path))
    for text in ("ééééé\r\nééééé\r\n", "aaaaaaaaaaaaaaaaaaaaaa", "b"):
        (tmp_path / "log").write_bytes(text.encode("cp850"))
        shown = text.replace("\r\n", "\n").encode()
        assert texts.read("log", "cp850", 3, 100) == (len(shown), shown[3:])
