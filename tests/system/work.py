"""Tasks that keep their own ledger, so that a test need not take the controller's word for what has run."""

from collections import Counter

from tests.support.manifests import job, task
from tests.system.guest import until
from tests.system.services import NODES

FOLDER = "/srv/ledgers"


class Ledger:
    """One job's record of each sub-task's start and end, on the guest's root disk. Each line is synced."""

    # A command that has its task answer a stop signal by exiting with 0, although its work is not done.
    trap = "trap 'note trapped; exit 0' TERM HUP; note trapping"

    def __init__(self, guest, name):
        self.guest = guest
        self.name = name
        self.path = f"{FOLDER}/{name}"
        guest.run(f"install -d -m 777 {FOLDER}; install -m 666 /dev/null {self.path}; sync {self.path} {FOLDER}")

    def task(self, command="true", **fields):
        """Returns a task that notes its start, runs the command, and notes its end if the command succeeded."""
        define = f'note() {{ echo "$1" {{{{ index }}}} >> {self.path} && sync {self.path}; }}'
        return task(command=f"{define}; note start && {{ {command}; }} && note end", **{"sweep": "1-1"} | fields)

    @property
    def gate(self):
        """A command that waits for `open_gate`."""
        return f"until [ -e {self.path}.go ]; do sleep 1; done"

    def open_gate(self):
        self.guest.run(f"touch {self.path}.go")

    def count(self, word):
        """Returns how often each index has noted the word."""
        # A power cut can leave zeros in place of a line whose sync had not returned.
        text = self.guest.read(self.path).replace("\0", "")
        entries = [line.split() for line in text.splitlines()]
        assert all(len(entry) == 2 for entry in entries), repr(text)
        return Counter(int(index) for noted, index in entries if noted == word)

    def reaches(self, word, number):
        until(lambda: self.count(word).total() >= number, f"{number} lines of {word} in {self.path}")

    def shows_one_run_each(self, last):
        assert self.count("start") == self.count("end") == Counter(range(1, last + 1))


def start_gated_sweeps(controller, name, nodes=NODES):
    """Starts a sweep of three on each node, and returns their ledgers once two of each are waiting at the gate."""
    ledgers = [Ledger(controller.guest, f"{name}-on-{node}") for node in nodes]
    for node, ledger in zip(nodes, ledgers, strict=True):
        controller.put(job(ledger.name, ledger.task(ledger.gate, sweep="1-3"), requestedNodes=node))
    for ledger in ledgers:
        ledger.reaches("start", 2)
    return ledgers


def finish_gated_sweeps(controller, ledgers):
    """Opens the gates once the controller answers, and checks that every sub-task finishes and has started once."""
    controller.is_up()
    for ledger in ledgers:
        ledger.open_gate()
    for ledger in ledgers:
        assert controller.reaches("Finished", ledger.name)["counts"]["finished"] == 3
        ledger.shows_one_run_each(3)
