"""Times every page with a long history and a huge sweep running, and measures what an open page costs the sweep."""

import shutil
import statistics
import time

from bench import Bench, job, scratch, timed, until
from playwright.sync_api import sync_playwright

HISTORY = 10_000
ROUNDS = 25
SECONDS = 4
PAGES = ["/", "/?sort=-duration&search=job&page=100", "/jobs/sweep", "/jobs/sweep/events", "/jobs/sweep/manifest"]
PAGES += ["/jobs/sweep/tasks/t", "/jobs/sweep/tasks/t?state=Failed", "/jobs/sweep/tasks/t/100", "/nodes", "/folder"]
PAGES += ["/reports?since=30d", "/metrics"]


def ended(bench: Bench) -> int:
    return bench.count("sweep", "finished") + bench.count("sweep", "failed")


def rate(bench: Bench) -> float:
    before = ended(bench)
    began = time.perf_counter()
    time.sleep(SECONDS)
    return (ended(bench) - before) / (time.perf_counter() - began)


def measure_cost(bench: Bench) -> None:
    base = bench.link.partition("/?")[0]
    rates: dict[str, list[float]] = {"about:blank": [], f"{base}/": [], f"{base}/jobs/sweep": []}
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules]).new_page()
        page.goto(bench.link)
        for _ in range(ROUNDS):
            for address, seen in rates.items():
                page.goto(address)
                time.sleep(1)  # loading it is not the cost of having it open
                seen.append(rate(bench))
    print(
        f"Sub-tasks a second with a page open in Chromium on this machine: {ROUNDS} alternating rounds of {SECONDS} s"
    )
    for address, seen in rates.items():
        ratio = statistics.median(one / blank for one, blank in zip(seen, rates["about:blank"], strict=True))
        print(f"  {address.removeprefix(base):14} median {statistics.median(seen):5.0f}, ratio {ratio:.3f}")


def time_pages(bench: Bench) -> None:
    print(f"Pages, in ms, after {ended(bench):,} sub-tasks: the median and the slowest of 15")
    for path in PAGES:
        times = [1000 * timed(bench.fetch, path) for _ in range(15)]
        print(f"  {path:40} {statistics.median(times):4.0f} {max(times):4.0f}")


def main() -> None:
    bench = scratch()
    with bench.serving():
        bench.make_history(HISTORY)
        bench.submit(job("sweep", command="(( * % 100 ))", sweep="1-1000000"))  # one in a hundred fails
        try:
            measure_cost(bench)
            time_pages(bench)
        finally:
            bench.call("cancel", "sweep", "--force")
            until(lambda: bench.jobs_in("Canceled"))


if __name__ == "__main__":
    main()
