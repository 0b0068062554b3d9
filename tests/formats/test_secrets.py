"""`fromFile` in manifests, the reading of a secret's file, and masking."""

import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.spec.specs import job_spec, needs_current_runner
from orchestrator.node.slots.masking import Masker
from orchestrator.node.slots.secret_files import read_secrets
from orchestrator.node.slots.streams import NotStarted
from tests.support.manifests import cluster, document_of, job, job_template, read, task

KEY = b'{\n  "id": "line-one",\n  "key": "line-two"\n}'


def secret(path="token", name="TOKEN"):
    return {name: {"fromFile": path}}


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (job(env={"TOKEN": {"fromfile": "x"}}), 'did you mean "fromFile"?'),
        (job(env={"TOKEN": {}}), 'has no "fromFile"'),
        (job(env=secret("")), "is empty"),
        (job(env=secret(["a"])), "must be text"),
        (job(env=secret("{{ vars.nope }}")), 'unknown name "vars.nope"'),
        (job(env=secret("$HOME/token")), "variables are not expanded in fromFile"),
        (job(env=secret(name="PATH")), "PATH cannot be read from a file"),
        (job(env=secret(name="ORCHESTRATOR_MARKER")), "cannot be read from a file"),
        (job("j", task(command="echo {{ env.TOKEN }}"), env=secret()), 'unknown name "env'),
        (
            job("j", task("a", sweep="1-2"), task("b", dependsOn="a", env=secret("{{ tasks.a.items | first }}"))),
            "fromFile cannot use another task's lists",
        ),
        (cluster(env=secret()), "use fromFile in the env of a job"),
    ],
)
def test_a_faulty_secret_is_explained(manifest, said):
    (diagnostic,) = read(manifest).diagnostics
    assert said in f"{diagnostic.message}; {diagnostic.help}"


def test_a_task_may_replace_a_secret_with_text_and_text_with_a_secret():
    own = task("own", env={"A": "text"} | secret("b", "B"))
    spec = job_spec(document_of(job("j", own, task(), env=secret("a", "A") | {"B": "text"})))
    assert [(one.program.env, one.program.secrets) for one in spec.tasks] == [
        ({"A": "text"}, {"B": "b"}),
        ({"B": "text"}, {"A": "a"}),
    ]
    assert needs_current_runner(spec)
    assert read(job_template(defaults={"env": secret()})).diagnostics == []


@pytest.mark.parametrize(
    ("path", "edit", "outdated"),
    [("{{ vars.a }}", {"b": "2"}, False), ("{{ vars.a }}", {"a": "2"}, True), ("other", {}, True), ("1", {}, False)],
)
def test_work_is_outdated_if_its_secret_would_come_from_another_path(rig, path, edit, outdated):
    rig.put(job(env=secret("{{ vars.a }}"), vars={"a": "1", "b": "1"}))
    rig.drain()
    rig.put(job(env=secret(path), vars={"a": "1", "b": "1"} | edit))
    assert rig.conditions() == ["Outdated"] * outdated


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        (b"abc", b"abc"),
        (b"abc\n\n", b"abc"),
        (codecs.BOM_UTF8 + b"abc\r\n", b"abc"),
        (b" a c \n", b" a c "),
        (b"abc\n \t\r\n  ", b"abc"),
        (KEY.replace(b"\n", b"\r\n") + b"\r\n", KEY),
        (b"gr\xf6\xdfe", b"gr\xf6\xdfe"),
        pytest.param(b"x" * 2**16, b"x" * 2**16, id="largest"),
    ],
)
def test_a_file_gives_the_same_value_however_it_was_saved(tmp_path, saved, value):
    (path := tmp_path / "token").write_bytes(saved)
    assert read_secrets({"TOKEN": str(path)}, "n") == {"TOKEN": value}


def make_huge(path):
    path.touch()
    os.truncate(path, 2**40)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file or directory"),
        (lambda path: path.write_bytes(b" \r\n"), "it is empty"),
        (lambda path: path.write_bytes(b"a\0b"), "it has a NUL byte"),
        (lambda path: path.write_text("abc", encoding="utf-16"), "it is in UTF-16"),
        (make_huge, "it is larger than the limit of 64Ki"),
        (os.mkfifo, "it is not a regular file"),
        (os.mkdir, "it is not a regular file"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, make, cause):
    make(path := tmp_path / "token")
    with pytest.raises(NotStarted) as raised:
        read_secrets({"TOKEN": str(path)}, "n")
    assert raised.value.message.startswith(f"could not read the secret TOKEN from {path} on node n: {cause}")


@pytest.mark.parametrize(
    ("secrets", "text", "shown"),
    [
        ([b"s3cret"], b"a s3cret, s3crets3cret, s3cre", b"a ***, ******, s3cre"),
        ([b"1"], b"10 of 21", b"***0 of 2***"),
        ([b"abcdef", b"defghi"], b"<abcdefghi>", b"<***>"),
        ([b"abab"], b"<ababab>", b"<***>"),
        ([b"pass", b"password1"], b"password1 password2", b"*** ***word2"),
        ([b" padded "], b"[padded]", b"[***]"),
        ([KEY], KEY + b"\n", b"***\n"),
        ([KEY], b'> {\r\n> "id": "line-one",\r\n> }', b"> {\r\n> ***\r\n> }"),
    ],
)
def test_what_is_masked(secrets, text, shown):
    masker = Masker(secrets)
    assert b"".join(masker.feed(bytes([byte])) for byte in text) + masker.finish() == shown
    assert Masker(secrets).finish(text) == shown


def test_output_is_held_back_only_while_it_could_be_a_secret():
    masker = Masker([b"s3cret"])
    assert [masker.feed(piece) for piece in (b"50%", b" s3", b"x", b"s3cret")] == [b"50%", b" ", b"s3x", b"***"]


WORDS = st.text("ab", min_size=1, max_size=6).map(str.encode)


@given(st.lists(WORDS, min_size=1, max_size=3), st.lists(WORDS))
def test_no_byte_of_a_secret_shows_wherever_the_stream_is_cut(secrets, pieces):
    text = b"".join(pieces)
    starts = [(at, secret) for at in range(len(text)) for secret in secrets if text.startswith(secret, at)]
    hidden = {at + offset for at, secret in starts for offset in range(len(secret))}
    masker = Masker(secrets)
    shown = b"".join(map(masker.feed, pieces)) + masker.finish()
    assert shown == Masker(secrets).finish(text)
    assert shown.replace(b"*", b"") == bytes(byte for at, byte in enumerate(text) if at not in hidden)
