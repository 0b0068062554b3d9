"""Kills a cluster's processes, at moments when the ledger shows that work is going on."""

import time
from collections import defaultdict
from contextlib import suppress

import psutil

from tests.soak.cluster import NODES, REMOTE

_SPARED_RUNNERS = ("near-a", "far-a")
_GRANTED_AHEAD = 1.5  # seconds for which a node that is cut off may go on starting what it has been granted


class Killer:
    def __init__(self, cluster, ledger, random):
        self.cluster = cluster
        self.ledger = ledger
        self.random = random
        self.spares_runners = False
        self._killed_at = defaultdict(float)  # by node
        self._cut_off_at = defaultdict(float)

    def kill(self, victim, is_hasty):
        """Returns what it killed, or None if there is no such process, or none that is at work again."""
        if victim in ("slot", "runner", "runner and slots"):
            return self._kill_on_a_node(victim, is_hasty)
        connected = [name for name in REMOTE if is_hasty or self._is_connected(name)]
        if not connected:
            return None
        cut_off = [self.random.choice(connected)] if victim == "agent" else REMOTE
        if victim in ("scheduler", "gateway"):
            is_killed = _kill(self.cluster.helper(victim))
        elif victim == "agent":  # one in four stays away for so long that its node is lost
            is_killed = self.cluster.kill_daemon(cut_off[0], down_for=self.random.choice([0, 0, 0, 2.5]))
        else:
            is_killed = self.cluster.kill_daemon(victim, down_for=self.random.choice([0, 0, 0, 1]))
        if not is_killed:
            return None
        self._cut_off_at |= dict.fromkeys(cut_off, time.time())
        return f"the agent of {cut_off[0]}" if victim == "agent" else f"the {victim}"

    def has_all_recovered(self):
        """Says whether each node has started work since the last kill that concerned it."""
        return all(self._is_connected(name) and self.ledger.last_start[name] > self._killed_at[name] for name in NODES)

    def _is_connected(self, name):
        return self.ledger.last_start[name] > self._cut_off_at[name] + _GRANTED_AHEAD

    def _kill_on_a_node(self, victim, is_hasty):
        for name in self.random.sample(NODES, len(NODES)):
            is_spared = self.spares_runners and name in _SPARED_RUNNERS and victim != "slot"
            is_at_work = self.ledger.last_start[name] > max(self._killed_at[name], time.time() - 0.5)
            if not is_spared and (is_at_work or is_hasty) and (runner := self.cluster.runner(name)):
                processes = self._choose(victim, runner, is_hasty)
                if sum(map(_kill, processes)):
                    self._killed_at[name] = time.time()
                    return f"the {victim} of {name} ({', '.join(str(process.pid) for process in processes)})"
        return None

    def _choose(self, victim, runner, is_hasty):
        if victim == "runner":
            return [runner]
        with suppress(psutil.Error):
            family = runner.children(recursive=True)
            parents = {process: process.ppid() for process in family}
            slots = [one for one in family if parents[one] == runner.pid and one.cmdline() == runner.cmdline()]
            if victim != "slot":
                return [runner, *slots]
            slots = [slot for slot in slots if is_hasty or slot.pid in parents.values()]
            return self.random.sample(slots, min(1, len(slots)))
        return []


def _kill(process):
    """Returns whether there was a process to kill."""
    with suppress(psutil.NoSuchProcess):
        if process:
            process.kill()
            return True
    return False
