"""Shows a racy program made repeatable, then a stock server reusing its schedules."""

import sys
from collections import Counter

from arms import BUILD, Failure, new_scratch, output_of
from report import percent
from server import running

RUNS = 20
SECONDS = 2
CLIENTS = 8


def show_racy_program() -> None:
    command = [str(BUILD / "integration/guests/racy"), "lost_updates"]
    print("Four threads each add 2,000,000 to one counter, without a lock.")
    for arm, label in (("native", "Natively"), ("run", "Under samerun, each with a new store")):
        totals: Counter[int] = Counter()
        for _ in range(RUNS):
            with new_scratch() as scratch:
                totals[int(output_of([*scratch.wrapper(arm), *command]).split()[0])] += 1
        print(f"\n  {label}: {len(totals)} distinct in {RUNS} runs")
        for total, count in totals.most_common(4):
            print(f"    {total:>9,}  x{count}")


def show_server() -> None:
    print(f"\nStock memcached, four worker threads, {CLIENTS} clients with random keys.\n")
    steps = (("native", "Natively"), ("run", "Under samerun, learning"),
             ("frozen", "Restarted with --frozen"))
    with new_scratch() as scratch:
        for arm, label in steps:
            with running("memcached", scratch, scratch.wrapper(arm)) as server:
                served = server.serve(SECONDS, CLIENTS)
            print(f"  {label:24} {served.rate:>9,.0f} requests/s, {served.errors} errors")
        stats = scratch.stats()
    print(f"\n  After the restart, {percent(stats['requests_reused'], stats['requests'])} of "
          f"{stats['requests']:,} requests followed one of {stats['schedules']} stored schedules.")


if __name__ == "__main__":
    try:
        show_racy_program()
        show_server()
    except Failure as failure:
        sys.exit(f"demo: {failure}")
