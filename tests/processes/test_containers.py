"""`container` on a node with no runtime. `tests/containers/` has the tests with real ones."""

from tests.support.manifests import job


def test_run_and_explain_say_what_to_install(workspace):
    workspace.env["PATH"] = str(workspace.path)
    done = workspace.run(job(container={"image": "./root"}), status=None)
    said = done.stdout + done.stderr
    assert "has no apptainer or podman to run its container" in said
    assert "help: install that runtime" in said
    assert workspace.json("explain", "j")["help"].startswith("install apptainer or podman")

    (workspace.path / "apptainer").touch(mode=0o755)  # it is never run, since the image is missing
    workspace.run(job(container={"image": "./root"}), status=1)
    (subtask,) = workspace.subtasks()
    assert subtask["reason"] == "FileNotOpened"
    assert f"could not find its image {workspace.jobs}/root on node" in subtask["message"]
