"""What to measure, and in which order."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from arms import BASELINES, TRAINING, Failure, Scratch, new_scratch
from report import ratio, row
from server import running

# Each arm's figure in each round. An arm that did not run has none.
Samples = defaultdict[str, list[float]]


def new_samples() -> Samples:
    return defaultdict(list)


@dataclass
class Plan:
    loads: list[str]
    compressors: list[str]
    arms: list[str]
    seconds: int
    train_seconds: int
    rounds: int
    clients: int
    failures: list[str] = field(default_factory=list)

    def turns(self, repeat: int = 1) -> Iterator[str]:
        """The arms, round by round, every other round backwards so that drift cancels."""
        for number in range(self.rounds * repeat):
            yield from reversed(self.arms) if number % 2 else self.arms

    def for_each(self, names: Iterable[str], measure: Callable[[str, Scratch], None]) -> None:
        """One program that fails does not stop the others."""
        for name in names:
            try:
                with new_scratch() as scratch:
                    measure(name, scratch)
            except (Failure, OSError, subprocess.TimeoutExpired) as failure:
                row(name, "FAILED")
                print(f"bench: {failure}", file=sys.stderr)
                self.failures.append(name)

    def trainings(self) -> list[str]:
        return sorted({TRAINING[arm] for arm in self.arms if arm in TRAINING})

    def train(self, load: str, scratch: Scratch) -> None:
        for arm in self.trainings():
            with running(load, scratch, scratch.wrapper(arm)) as server:
                server.serve(self.train_seconds, self.clients)
            if arm == "check" and "data race" not in (scratch.path / "output").read_text():
                raise Failure(f"{load} was not checked for races")


def versus_baselines(samples: Samples, arm: str) -> list[str]:
    return [ratio(samples[arm], samples[baseline]) for baseline in BASELINES]
