"""Runs a soak in parts, and adds up their counts: python -m tests.soak --help"""

import argparse
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from orchestrator.host.processes import adopt_orphans
from tests.soak.leaks import spare_memory
from tests.soak.session import soak

_RESULT = "result.json"


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m tests.soak",
        description="Kills parts of a working cluster, and audits what its tasks recorded.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--kills", type=positive, default=10_000, help="in all")
    parser.add_argument("--part-size", type=positive, default=500, help="the kills of each part, on a fresh cluster")
    parser.add_argument("--parallel", type=positive, default=1, help="how many parts run at once")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="the first part's; the rest count up")
    return parser.parse_args()


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def start_part(folder, seed, kills):
    """Forks a process that leaves its result in the folder, and returns its id."""
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)  # Ctrl-C reaches it once, through its parent, so nothing interrupts its clearing up
        result = soak(folder, seed, kills)
        (folder / _RESULT).write_text(json.dumps(result))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


class Totals:
    def __init__(self):
        self.tally = Counter()
        self.growth = {}
        self.clean_parts = 0
        self.failed_parts = 0
        self._began = time.monotonic()

    def add(self, folder, seed):
        path = folder / _RESULT
        tally, growth, problems = json.loads(path.read_text()) if path.exists() else ({}, {}, ["it left no result"])
        self.tally += Counter(tally)
        self.growth |= {name: max(rise, self.growth.get(name, rise)) for name, rise in growth.items()}
        outcome = f"{len(problems)} problems, and {folder} is kept" if problems else "clean"
        so_far = f"{kills_in(self.tally):,} kills after {time.monotonic() - self._began:,.0f} s"
        print(f"seed {seed}: {kills_in(tally):,} kills, {outcome} ({so_far})", *problems[:30], sep="\n    ", flush=True)
        if problems:
            self.failed_parts += 1
        else:
            self.clean_parts += 1
            shutil.rmtree(folder)

    def show(self):
        for what, number in sorted(self.tally.items()):
            print(f"{number:10,} {what}")
        for name, rise in sorted(self.growth.items()):
            allowed = spare_memory(name) // 1024
            print(f"{rise // 1024:10,} KiB was the most that {name} grew in a part, of {allowed:,} allowed")
        if self.clean_parts and not self.tally["full disks: controller"]:
            print("Full disks were left out, since mounting a tmpfs needs root.")
        if os.geteuid():
            print("All jobs had one owner, since running them for other accounts needs root.")
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = (usage.ru_utime + usage.ru_stime) / max(1, kills_in(self.tally))
        parts = f"{self.clean_parts} parts were clean, and {self.failed_parts} had problems"
        print(f"{kills_in(self.tally):,} kills, at {cost:.2f} s of CPU each; {parts}")


def kills_in(tally):
    return sum(number for what, number in tally.items() if what.startswith("kills: "))


def main():
    options = parse_options()
    adopt_orphans()  # so that the CPU time of a runner counts although its controller was killed
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sizes = [min(options.part_size, options.kills - done) for done in range(0, options.kills, options.part_size)]
    waiting, running, totals = list(enumerate(sizes, options.seed)), {}, Totals()
    print(f"{options.kills:,} kills in {len(sizes)} parts, from seed {options.seed}", flush=True)
    with suppress(KeyboardInterrupt):
        while waiting or running:
            while waiting and len(running) < options.parallel:
                seed, kills = waiting.pop(0)
                folder = Path(tempfile.mkdtemp(prefix=f"soak-{seed}-"))
                running[start_part(folder, seed, kills)] = folder, seed
            if part := running.pop(os.wait()[0], None):
                totals.add(*part)
    for pid, (folder, seed) in running.items():
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
        shutil.rmtree(folder)
        print(f"seed {seed}: interrupted, so it does not count")
    totals.show()
    sys.exit(1 if totals.failed_parts or waiting or running else 0)


main()
