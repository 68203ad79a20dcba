"""Sections that look for costs which grow with idle threads, connections or history."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from arms import SAMERUN, Scratch, usage_of
from plan import Plan, Samples, new_samples, versus_baselines
from report import figure, median, ratio, row, table
from server import running

CLIENTS = (1, 64, 1000)
IDLE_CONNECTIONS = 2000
GROWTH = 10
# A database has a thread for each connection, also one that has yet to log in.
ROOM_FOR_CLIENTS: dict[str, list[str]] = {
    "memcached": ["-c", "4096"],
    "mariadb": ["--max-connections=4096", "--connect-timeout=3600", "--max-connect-errors=100000",
                "--max-prepared-stmt-count=100000"],
    "redis": [],
}
ROOM_FOR_CLIENTS["mysql"] = ROOM_FOR_CLIENTS["mariadb"]
SMALL_POOL = "--innodb-buffer-pool-size=8M"  # The tables take 24 MB.


def enlarge(store: Path) -> None:
    """Adds paths and schedules that no request takes."""
    with closing(sqlite3.connect(store)) as database, database:
        edges = database.execute("SELECT * FROM edges").fetchall()
        schedules = database.execute("SELECT * FROM schedules").fetchall()
        for copy in range(1, GROWTH):
            for name, rows, column in ("edges", edges, 3), ("schedules", schedules, 1):
                database.executemany(
                    f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})",
                    ((*old[:column], old[column] ^ copy << 40, *old[column + 1:]) for old in rows))


def scale(plan: Plan) -> None:
    """throughput with few, many and idle clients, a small buffer pool and a large store"""
    def measure(load: str, scratch: Scratch) -> None:
        cases: defaultdict[str, Samples] = defaultdict(new_samples)
        flags = ROOM_FOR_CLIENTS[load.split("-")[0]]
        usual = f"{plan.clients} clients"

        def serve_once(case: str, arm: str, *more_flags: str) -> None:
            with running(load, scratch, scratch.wrapper(arm), [*flags, *more_flags]) as server:
                cases[case][arm].append(server.serve(plan.seconds, plan.clients).rate)

        plan.train(load, scratch)
        for arm in plan.turns():
            with running(load, scratch, scratch.wrapper(arm), flags) as server:
                cases[usual][arm].append(server.serve(plan.seconds, plan.clients).rate)
                with server.idle_connections(IDLE_CONNECTIONS):
                    rate = server.serve(plan.seconds, plan.clients).rate
                cases[f"{IDLE_CONNECTIONS} more, idle"][arm].append(rate)
                for clients in sorted(set(CLIENTS) - {plan.clients}):
                    case = f"{clients} client{'s' * (clients > 1)}"
                    cases[case][arm].append(server.serve(plan.seconds, clients).rate)
            if "-" in load:
                serve_once("A small buffer pool", arm, SMALL_POOL)
        if "run" in plan.arms:
            enlarge(scratch.store)
            for _ in range(plan.rounds):
                serve_once(f"A store {GROWTH} times the size", "run")
        for case, rates in cases.items():
            for arm in list(rates):
                row(load, case, arm, figure(median(rates[arm])), *versus_baselines(rates, arm),
                    ratio(rates[arm], cases[usual][arm]))

    table("Scale", "Load", "Case", "Arm", "Requests/s", "/ pinned", "/ native", "/ the first case")
    plan.for_each([load for load in plan.loads if load.split("-")[0] in ROOM_FOR_CLIENTS], measure)


def commands(plan: Plan) -> None:
    """time and memory of the commands that read a recording or a store, small and large"""
    def measure(load: str, scratch: Scratch) -> None:
        recording, store = str(scratch.recording), f"--store={scratch.store}"
        timed = {
            "show": ["show", recording],
            "replay": ["replay", recording],
            "show --html": ["show", recording, "--no-races", f"--html={scratch.path}/page.html"],
            "races --sample": ["races", "--sample", recording],
            "store learn": ["store", "learn", recording, store],
            **{f"store {verb}": ["store", verb, store] for verb in ("list", "show", "check", "gc")},
        }
        cells: defaultdict[str, list[str]] = defaultdict(list)
        for growth in (1, GROWTH):
            with running(load, scratch, scratch.wrapper("record")) as server:
                server.serve(growth * plan.seconds, plan.clients)
            for name, arguments in timed.items():
                usage = usage_of([SAMERUN, *arguments], statuses=(0, 1))
                cells[name] += [figure(usage.seconds, 2), figure(usage.peak_megabytes)]
            if growth == 1:
                enlarge(scratch.store)
        for name in timed:
            row(load, name, *cells[name])

    if "record" in plan.arms:
        table(f"Commands, on {plan.seconds} s of load and on {GROWTH} times as much", "Load",
              "Command", "s", "Peak MB", "s, large", "Peak MB, large")
        plan.for_each(plan.loads, measure)
