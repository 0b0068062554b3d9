"""A NodeTemplate's `provision`: the types of its options, what they imply, and what `validate` refuses."""

import pytest

from orchestrator.model.spec.provisions import provision_of, wall_time_in
from tests.support.manifests import document_of, read


def manifest(provision):
    return f"apiVersion: orchestrator/v1\nkind: NodeTemplate\nmetadata: {{name: t}}\nspec:\n  provision: {provision}\n"


def with_options(options, **fields):
    others = "".join(f", {name}: {value}" for name, value in ({"deployer": "slurmcluster", "max": 2} | fields).items())
    return manifest(f"{{options: {options}{others}}}")


def test_options_keep_the_types_that_they_were_written_with():
    options = "{a: 8, b: '8', c: 0.5, d: false, e: null, f: [1, x], g: {h: true}, i: 10:00:00, j: 007, k: 1e999, l: no}"
    provision = provision_of(document_of(with_options(options)))
    assert (provision.deployer, provision.min, provision.idle_for) == ("dask_jobqueue.SLURMCluster", 0, 300)
    assert list(provision.options.values()) == [
        *(8, "8", 0.5, False, None, [1, "x"], {"h": True}),
        *("10:00:00", "007", "1e999", "no"),
    ]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("{cores: 8, memory: 24 GB}", (8, 24 * 10**9)),
        ("{threads_per_worker: 2, memory_limit: 1.5GiB}", (2, 3 * 2**29)),
        ("{worker_options: {nthreads: 4, memory_limit: 0.5}}", (4, None)),
        ("{cores: many, memory_limit: auto}", (None, None)),
    ],
)
def test_a_nodes_size_comes_from_the_options(options, size):
    provision = provision_of(document_of(with_options(options)))
    assert (provision.cores, provision.memory) == size


@pytest.mark.parametrize(
    ("deployer", "text", "seconds"),
    [
        ("SLURMCluster", 90, 5400),
        ("SLURMCluster", "10:30", 630),
        ("SLURMCluster", "01:02:03", 3723),
        ("SLURMCluster", "2-3", 51 * 3600),
        ("SLURMCluster", "1-00:30", 88200),
        ("SLURMCluster", "0", None),
        ("LSFCluster", "10:30", 37800),
        ("LSFCluster", "30", 1800),
        ("PBSCluster", "10:30", 630),
        ("PBSCluster", "3600", 3600),
        ("PBSCluster", "soon", None),
    ],
)
def test_a_wall_time_is_read_as_its_batch_system_reads_it(deployer, text, seconds):
    assert wall_time_in(text, deployer) == seconds


def test_only_what_would_make_the_nodes_differ_needs_another_deployer():
    def key(options, **fields):
        return provision_of(document_of(with_options(options, **fields))).key

    assert key("{a: 1, b: 2}") == key("{b: 2, a: 1}", max=9, min=1, idleFor="1h")
    assert len({key("{a: 1}"), key("{a: '1'}"), key("{a: 1}", wallTime="1h"), key("{a: 1}", deployer="a.B")}) == 4


@pytest.mark.parametrize(
    ("text", "severity", "words"),
    [
        (manifest("{deployer: LocalCluster}"), "error", '"max"'),
        (manifest("{deployer: SlurmClustre, max: 1}"), "error", 'did you mean "SLURMCluster"'),
        (manifest("{deployer: 'a.b; c', max: 1}"), "error", "does not name a deployer"),
        (with_options("{}", min=3), "error", "min is more than max"),
        (with_options("[1]"), "error", "options"),
        (with_options("{n_workers: 3}"), "error", "the controller sets n_workers itself"),
        (with_options("{processes: 4}"), "error", "one worker process"),
        (with_options("{}", wallTime=0), "error", "out of range"),
        (with_options("{walltime: 2 hours}"), "warning", "cannot be read"),
        (with_options("{security: false}"), "warning", "with no TLS"),
    ],
)
def test_mistakes_are_reported_where_they_are(text, severity, words):
    (found,) = read(text).diagnostics
    assert (found.severity, found.line) == (severity, 5)
    assert words in f"{found.message}; {found.help}"
