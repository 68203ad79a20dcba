"""The ways of running a program that the benchmark compares."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("SAMERUN_BUILD", BENCH.parent / "build")).resolve()
SAMERUN = str(BUILD / "samerun")
ARMS = ("native", "pinned", "run", "record")
# Not by default, since a check for races is slow.
LANE_ARMS = ("two-lanes", "checked", "ordered")
# What trains the store of an arm.
TRAINING = {"run": "run", "two-lanes": "two-lanes", "checked": "check", "ordered": "check"}
BASELINES = ("pinned", "native")
PATIENCE_SECONDS = 600


class Failure(Exception):
    """A measurement that could not be made."""


def output_of(command: Sequence[object]) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if done.returncode != 0:
        raise Failure(f"{' '.join(words)} ended with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def first_thread_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@dataclass(frozen=True)
class Usage:
    seconds: float
    first_thread_share: float  # Of the CPU time.
    peak_megabytes: float


def usage_of(command: Sequence[str], statuses: Sequence[int] = (0,)) -> Usage:
    """Runs the command with its output thrown away."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                   stderr=errors)
        # With a deadline of its own, subprocess polls, which blurs short times.
        deadline = threading.Timer(PATIENCE_SECONDS, os.kill, (process.pid, signal.SIGKILL))
        deadline.daemon = True
        deadline.start()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        elapsed = time.perf_counter() - start
        deadline.cancel()
        first_thread = first_thread_seconds(process.pid)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in statuses:
            errors.seek(0)
            raise Failure(f"{' '.join(command)} ended with {process.returncode}: "
                          f"{errors.read()[-2000:]!r}")
    return Usage(elapsed, first_thread / (used.ru_utime + used.ru_stime), used.ru_maxrss / 1e3)


def seconds_of(command: Sequence[str]) -> float:
    return usage_of(command).seconds


class Scratch:
    """A directory for one program's store, statistics, recording and data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = path / "store.db"
        self.recording = path / "recording"
        self._stats = path / "stats.json"

    def wrapper(self, arm: str) -> list[str]:
        """What goes before the program. For `record`, it deletes the previous recording."""
        run = [SAMERUN, "run", "--store", str(self.store), "--stats", str(self._stats)]
        checked = ["--store", str(self.path / "checked.db")]
        if arm in ("record", "check"):
            self.recording.unlink(missing_ok=True)
        wrappers: dict[str, list[str]] = {
            "native": [],
            "pinned": ["taskset", "-c", str(max(os.sched_getaffinity(0)))],
            "run": [*run, "--"],
            "frozen": [*run, "--frozen", "--"],
            "record": [SAMERUN, "record", "-o", str(self.recording), "--"],
            "two-lanes": [SAMERUN, "run", f"--store={self.path}/lanes.db", "--lanes=2", "--"],
            "check": [SAMERUN, "record", "-o", str(self.recording), *checked, "--"],
            "checked": [SAMERUN, "run", *checked, "--stats", str(self._stats), "--"],
            "ordered": [SAMERUN, "run", *checked, "--lanes=2", "--"],
        }
        return wrappers[arm]

    def stats(self) -> dict[str, float]:
        """Of the last `run`, `frozen` or `checked`."""
        return dict(json.loads(self._stats.read_text()))


@contextmanager
def new_scratch() -> Iterator[Scratch]:
    path = Path(tempfile.mkdtemp(prefix="samerun-bench-"))
    path.chmod(0o755)  # Servers started by root switch to nobody.
    try:
        yield Scratch(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
