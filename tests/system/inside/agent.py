"""Runs in the guest. It reads requests from the host on a virtual serial port, one line of JSON each, and answers."""

import glob
import json
import subprocess
import tempfile


def run(script, input):
    # Files, unlike pipes, are not held open by what the script leaves running in the background.
    with tempfile.TemporaryFile(dir="/run") as stdout, tempfile.TemporaryFile(dir="/run") as stderr:
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, input=input.encode(), stdout=stdout, stderr=stderr)
        return {"returncode": done.returncode, "stdout": text_of(stdout), "stderr": text_of(stderr)}


def text_of(file):
    file.seek(0)
    return file.read().decode(errors="replace")


def send(port, message):
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[port.write(data) :]


def main():
    [path] = glob.glob("/dev/vport*")
    with open(path, "r+b", buffering=0) as port, open(port.fileno(), "rb", closefd=False) as requests:
        send(port, "ready")
        for line in requests:
            send(port, run(**json.loads(line)))


main()
