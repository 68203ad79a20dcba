"""The ways of running a program that the benchmark compares."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("SAMERUN_BUILD", BENCH.parent / "build")).resolve()
SAMERUN = str(BUILD / "samerun")
ARMS = ("native", "pinned", "run", "record")
# Not by default, since a check for races is slow. Each has a store of its own.
LANE_ARMS = ("two-lanes", "checked")
# What trains the store of an arm.
TRAINING = {"run": "run", "two-lanes": "two-lanes", "checked": "check"}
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


def seconds_of(command: Sequence[str]) -> float:
    """Wall time, with the output thrown away."""
    # timeout(1) keeps the deadline: with one of its own, subprocess polls, which blurs short times.
    start = time.perf_counter()
    done = subprocess.run(["timeout", "-sKILL", str(PATIENCE_SECONDS), *command],
                          stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE)
    elapsed = time.perf_counter() - start
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)} ended with {done.returncode}: {done.stderr[-2000:]!r}")
    return elapsed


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
            "checked": [SAMERUN, "run", *checked, "--"],
        }
        return wrappers[arm]

    def stats(self) -> dict[str, float]:
        """Of the last `run` or `frozen`."""
        return dict(json.loads(self._stats.read_text()))


@contextmanager
def new_scratch() -> Iterator[Scratch]:
    path = Path(tempfile.mkdtemp(prefix="samerun-bench-"))
    path.chmod(0o755)  # Servers started by root switch to nobody.
    try:
        yield Scratch(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
