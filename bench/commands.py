"""The section that times the commands which read a running guest, a recording or a store."""

from collections import defaultdict

from arms import SAMERUN, Scratch, usage_of
from plan import Plan
from report import figure, row, table
from scale import GROWTH, enlarge
from server import running


def on_guest(scratch: Scratch, pid: int) -> dict[str, list[str]]:
    return {
        "status": ["status", str(pid)],
        "save": ["save", str(pid), "--force", f"--output={scratch.path}/saved"],
    }


def on_recording(scratch: Scratch) -> dict[str, list[str]]:
    recording = str(scratch.recording)
    return {
        "show": ["show", recording],
        "replay": ["replay", recording],
        "show --html": ["show", recording, "--no-races", f"--html={scratch.path}/page.html"],
        "races --sample": ["races", "--sample", recording],
        "store learn": ["store", "learn", recording, f"--store={scratch.store}"],
    }


def on_store(scratch: Scratch) -> dict[str, list[str]]:
    store, copy = f"--store={scratch.store}", f"{scratch.path}/copy.db"
    return {
        **{f"store {verb}": ["store", verb, store] for verb in ("list", "show", "check")},
        "store export": ["store", "export", store, "--force", f"--output={copy}"],
        "store merge": ["store", "merge", store, copy],
        "store approve": ["store", "approve", store, "--all"],
        "store gc": ["store", "gc", store],
    }


def commands(plan: Plan) -> None:
    """time and memory of the commands that read a guest, a recording or a store, small and large"""
    def measure(load: str, scratch: Scratch) -> None:
        cells: defaultdict[str, list[str]] = defaultdict(list)

        def time_each(timed: dict[str, list[str]]) -> None:
            for name, arguments in timed.items():
                usage = usage_of([SAMERUN, *arguments], statuses=(0, 1))
                cells[name] += [figure(usage.seconds, 2), figure(usage.peak_megabytes)]

        for growth in (1, GROWTH):
            scratch.store.unlink(missing_ok=True)
            with running(load, scratch, scratch.wrapper("record")) as server:
                server.serve(growth * plan.seconds, plan.clients)
                time_each(on_guest(scratch, server.pid))
            time_each(on_recording(scratch))
            if growth != 1:
                enlarge(scratch.store)
            time_each(on_store(scratch))
        for name, figures in cells.items():
            row(load, name, *figures)

    if "record" in plan.arms:
        table(f"Commands, on {plan.seconds} s of load and on {GROWTH} times as much", "Load",
              "Command", "s", "Peak MB", "s, large", "Peak MB, large")
        plan.for_each(plan.loads, measure)
