"""The benchmark's sections. Each prints one table."""

import math
import random
import time
from collections.abc import Iterable, Sequence

from arms import BASELINES, BUILD, LANE_ARMS, SAMERUN, Scratch, seconds_of, usage_of
from commands import commands
from plan import Plan, new_samples, versus_baselines
from report import figure, median, percent, quotient, ratio, row, table
from scale import scale
from server import running

FIRST_LANE = "First lane's share of CPU time"
COMPRESSORS = {
    "pbzip2": ["pbzip2", "-p2", "-c"],
    "pigz": ["pigz", "-p2", "-c"],
    "xz": ["xz", "-T2", "-1", "-c"],
    "zstd": ["zstd", "-T2", "-9", "-B2M", "-c"],
}


def compare_serving(plan: Plan, title: str, loads: Iterable[str], disk: Sequence[str]) -> None:
    def measure(load: str, scratch: Scratch) -> None:
        rates, p99s, errors, stops, shares = (new_samples() for _ in range(5))
        lanes = math.nan
        plan.train(load, scratch)
        for arm in plan.turns():
            with running(load, scratch, [*disk, *scratch.wrapper(arm)]) as server:
                first_lane, cpu = server.first_lane_seconds(), server.cpu_seconds()
                served = server.serve(plan.seconds, plan.clients)
                if arm in LANE_ARMS:
                    shares[arm].append(quotient(server.first_lane_seconds() - first_lane,
                                                server.cpu_seconds() - cpu))
            if arm == "checked":
                lanes = scratch.stats()["lanes"]
            rates[arm].append(served.rate)
            p99s[arm].append(served.p99_ms)
            errors[arm].append(served.errors)
            if arm == "run":
                stops[arm].append(scratch.stats()["ptrace_stops"])
        for arm in plan.arms:
            row(load, arm, figure(median(rates[arm])), *versus_baselines(rates, arm),
                ratio(rates[arm], rates["run"]) if arm == "record" else "-",
                figure(median(p99s[arm]), 2), ratio(p99s[arm], p99s["pinned"]),
                figure(sum(errors[arm])), figure(median(stops[arm])),
                figure(lanes if arm == "checked" else math.nan), percent(median(shares[arm]), 1))

    table(title, "Load", "Arm", "Requests/s", "/ pinned", "/ native", "/ run", "p99 ms",
          "p99 / pinned", "Errors", "ptrace stops, boot included", "Lanes chosen", FIRST_LANE)
    plan.for_each(loads, measure)


def throughput(plan: Plan) -> None:
    """requests a second, p99, errors and ptrace stops"""
    compare_serving(plan, "Throughput", plan.loads, [])


def fsync(plan: Plan) -> None:
    """the same for the read-write loads, on a slow disk"""
    compare_serving(plan, "Throughput with 2 ms added to each fsync",
                    [load for load in plan.loads if load.endswith("-rw")],
                    [str(BUILD / "bench/slow_fsync"), "2"])


def reuse(plan: Plan) -> None:
    """schedules reused by a restarted server with --frozen"""
    def measure(load: str, scratch: Scratch) -> None:
        plan.train(load, scratch)
        with running(load, scratch, scratch.wrapper("frozen")) as server:
            server.serve(plan.seconds, plan.clients)
        stats = scratch.stats()
        row(load, figure(stats["requests"]), percent(stats["requests_reused"], stats["requests"]),
            figure(stats["windows"]), percent(stats["windows_reused"], stats["windows"]),
            figure(stats["schedules"]), figure(stats.get("window_orders", math.nan)),
            figure(scratch.store.stat().st_size / 1e3))

    if "run" in plan.arms:
        table(f"Reuse after {plan.train_seconds} s of training", "Load", "Requests", "Reused",
              "Windows", "Reused", "Schedules", "Window orders", "Store kB")
        plan.for_each(plan.loads, measure)


def startup(plan: Plan) -> None:
    """time added to /bin/true and to a database's boot"""
    def time_once(name: str, scratch: Scratch, arm: str) -> float:
        if name not in plan.loads:
            return seconds_of([*scratch.wrapper(arm), name])
        with running(name, scratch, scratch.wrapper(arm)) as server:
            return server.boot_seconds

    def measure(name: str, scratch: Scratch) -> None:
        times = new_samples()
        for arm in plan.turns(repeat=1 if name in plan.loads else 10):
            times[arm].append(1e3 * time_once(name, scratch, arm))
        for arm in plan.arms:
            row(name, arm, figure(median(times[arm]), 1),
                figure(median(times[arm]) - median(times["native"]), 1),
                *versus_baselines(times, arm))

    table("Start-up", "Program", "Arm", "ms", "ms over native", "/ pinned", "/ native")
    databases = {load.split("-")[0]: load for load in reversed(plan.loads) if "-" in load}
    plan.for_each(["/bin/true", *sorted(databases.values())], measure)


def memory(plan: Plan) -> None:
    """memory added, halfway through the load and at its end"""
    def measure(load: str, scratch: Scratch) -> None:
        sizes = new_samples()
        for arm in plan.arms:
            with running(load, scratch, scratch.wrapper(arm)) as server:
                for _ in range(2):
                    server.serve(max(1, plan.seconds // 2), plan.clients)
                    sizes[arm].append(server.megabytes())
        for arm in plan.arms:
            added = [sizes[arm][-1] - median(sizes[baseline][-1:]) for baseline in BASELINES]
            row(load, arm, *(figure(size, 1) for size in sizes[arm] + added))

    table("Memory: proportional set size of all processes, the supervisor included", "Load", "Arm",
          "MB halfway", "MB at the end", "MB over pinned", "MB over native")
    plan.for_each(plan.loads, measure)


def recording(plan: Plan) -> None:
    """bytes on disk for each request, and replay time"""
    def measure(load: str, scratch: Scratch) -> None:
        # A database reads its tables once, during the warm-up.
        with running(load, scratch, scratch.wrapper("record")) as server:
            warm_up = server.serve(plan.train_seconds, plan.clients).rate
        warm_size = scratch.recording.stat().st_size
        with running(load, scratch, scratch.wrapper("record")) as server:
            more = server.serve(plan.train_seconds, plan.clients).rate - warm_up
            requests = server.serve(plan.seconds, plan.clients).rate * plan.seconds
            requests += more * plan.train_seconds
        recorded = time.perf_counter() - server.started
        size = scratch.recording.stat().st_size
        replayed = seconds_of([SAMERUN, "replay", str(scratch.recording)])
        row(load, figure(warm_size / 1e6, 1), figure(size / 1e6, 1),
            figure(quotient(size - warm_size, requests), 1), figure(recorded, 1),
            figure(replayed, 1), ratio([replayed], [recorded]))

    if "record" in plan.arms:
        table("Recordings", "Load", "MB after the warm-up", "MB with load",
              "Bytes a request", "Recorded s", "Replayed s", "Replayed / recorded")
        plan.for_each(plan.loads, measure)


def text(seed: int, size: int) -> bytes:
    """Words from a small vocabulary."""
    source = random.Random(seed)
    words = [source.randbytes(source.randint(1, 6)).hex() for _ in range(5000)]
    return " ".join(source.choices(words, k=size // 7)).encode()[:size]


def compress(plan: Plan) -> None:
    """time of pbzip2, pigz, xz and zstd on two threads"""
    megabytes = 8 * plan.seconds

    def measure(name: str, scratch: Scratch) -> None:
        file = scratch.path / "input"
        command = [*COMPRESSORS[name], str(file)]
        file.write_bytes(training)
        for arm in plan.trainings():
            seconds_of([*scratch.wrapper(arm), *command])
        file.write_bytes(measured)
        times, shares = new_samples(), new_samples()
        for arm in plan.turns():
            usage = usage_of([*scratch.wrapper(arm), *command])
            times[arm].append(usage.seconds)
            if arm in LANE_ARMS:
                shares[arm].append(usage.first_thread_share)
        for arm in plan.arms:
            row(name, arm, figure(median(times[arm]), 2), *versus_baselines(times, arm),
                percent(median(shares[arm]), 1))

    training, measured = text(1, 8 * plan.train_seconds * 10**6), text(2, megabytes * 10**6)
    table(f"Compressing {megabytes} MB (ratios of time: lower is better)", "Program", "Arm", "s",
          "/ pinned", "/ native", FIRST_LANE)
    plan.for_each(plan.compressors, measure)


SECTIONS = {
    section.__name__: section
    for section in (throughput, reuse, fsync, startup, memory, recording, compress, scale, commands)
}
