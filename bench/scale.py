"""The section that looks for costs which grow with idle threads, connections or history."""

import shutil
import sqlite3
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from arms import Scratch, new_scratch
from plan import Plan, Samples, new_samples, versus_baselines
from report import figure, median, ratio, row, table
from server import Server, running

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


@dataclass(frozen=True)
class Case:
    name: str
    clients: int
    idle_connections: int = 0
    flags: tuple[str, ...] = ()
    large_store: bool = False


def cases_of(load: str, clients: int) -> list[Case]:
    """The usual one is first."""
    counts = [clients, *sorted(set(CLIENTS) - {clients})]
    cases = [Case(f"{count} client{'s' * (count > 1)}", count) for count in counts]
    cases.append(Case(f"{IDLE_CONNECTIONS} more, idle", clients, IDLE_CONNECTIONS))
    cases.append(Case(f"A store {GROWTH} times the size", clients, large_store=True))
    if "-" in load:
        cases.append(Case("A small buffer pool", clients, flags=(SMALL_POOL,)))
    return cases


def start(stack: ExitStack, load: str, case: Case, arm: str, trained: Scratch) -> Server:
    scratch = stack.enter_context(new_scratch())
    for store in trained.path.glob("*.db"):
        shutil.copy(store, scratch.path)
    if case.large_store and arm == "run":
        enlarge(scratch.store)
    flags = [*ROOM_FOR_CLIENTS[load.split("-")[0]], *case.flags]
    server = stack.enter_context(running(load, scratch, scratch.wrapper(arm), flags))
    stack.enter_context(server.idle_connections(case.idle_connections))
    return server


def scale(plan: Plan) -> None:
    """throughput with few, many and idle clients, a small buffer pool and a large store"""
    def measure(load: str, scratch: Scratch) -> None:
        cases = cases_of(load, plan.clients)
        rates: defaultdict[Case, Samples] = defaultdict(new_samples)
        plan.train(load, scratch)
        # All servers stay up, so that every case can be compared with the usual one in each round.
        with ExitStack() as stack:
            servers = {(case, arm): start(stack, load, case, arm, scratch)
                       for case in cases for arm in plan.arms}
            for number in range(plan.rounds):
                for case, arm in reversed(servers) if number % 2 else servers:
                    served = servers[case, arm].serve(plan.seconds, case.clients)
                    rates[case][arm].append(served.rate)
        for case, arm in servers:
            row(load, case.name, arm, figure(median(rates[case][arm])),
                *versus_baselines(rates[case], arm), ratio(rates[case][arm], rates[cases[0]][arm]))

    table("Scale", "Load", "Case", "Arm", "Requests/s", "/ pinned", "/ native", "/ the first case")
    plan.for_each([load for load in plan.loads if load.split("-")[0] in ROOM_FOR_CLIENTS], measure)
