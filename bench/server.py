"""One life of one of bench/workload's servers: boot, load, shutdown."""

import math
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from arms import BENCH, BUILD, PATIENCE_SECONDS, Failure, Scratch, first_thread_seconds, output_of

LOADS = ("memcached", "redis", "apache", "nginx",
         "mariadb-point", "mariadb-rw", "mariadb-sums", "mysql-point", "mysql-rw", "mysql-sums")


@dataclass(frozen=True)
class Served:
    rate: float
    p99_ms: float  # NaN if the load generator reports none.
    errors: int


def workload(*arguments: object) -> str:
    cache = f"WORKLOAD_CACHE={BUILD / 'workload-cache'}"
    return output_of(["env", cache, BENCH / "workload", *arguments])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def proc_fields(path: Path) -> dict[str, str]:
    """The first word of each "Name: value" line; nothing if the process has gone."""
    try:
        lines = [line.split() for line in path.read_text().splitlines()]
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {words[0].rstrip(":"): words[1] for words in lines if len(words) > 1}


def family_of(pid: int) -> set[int]:
    """A process, its descendants, and whatever traces them."""
    family = {pid}
    for task in Path(f"/proc/{pid}/task").glob("*"):
        family.add(int(proc_fields(task / "status").get("TracerPid", 0)))
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in (task / "children").read_text().split():
                family |= family_of(int(child))
    return family - {0}


class Server:
    def __init__(self, load: str, port: int, process: "subprocess.Popen[bytes]") -> None:
        self._load = load
        self._port = port
        self._process = process
        self.pid = process.pid
        self.started = time.perf_counter()
        self.boot_seconds = math.nan

    def wait_until_ready(self) -> None:
        # The workload script polls only ten times a second, so get close to the moment first.
        while time.perf_counter() - self.started < 120:
            if self._process.poll() is not None:
                raise Failure(f"{self._load} ended with {self._process.returncode} while starting")
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    break
            time.sleep(0.005)
        workload("wait", self._load, self._port)
        self.boot_seconds = time.perf_counter() - self.started

    def serve(self, seconds: int, clients: int) -> Served:
        rate, p99, errors = workload("load", self._load, self._port, seconds, clients).split()
        return Served(float(rate), math.nan if p99 == "-" else float(p99), int(errors))

    @contextmanager
    def idle_connections(self, count: int) -> Iterator[None]:
        with ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(socket.create_connection(("127.0.0.1", self._port), 60))
            workload("wait", self._load, self._port)  # It has accepted them all.
            yield

    def first_lane_seconds(self) -> float:
        return first_thread_seconds(self.pid)

    def cpu_seconds(self) -> float:
        ticks = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        """Proportional set size, so that what the processes share counts once."""
        rollups = (Path(f"/proc/{pid}/smaps_rollup") for pid in family_of(self.pid))
        return sum(int(proc_fields(rollup).get("Pss", 0)) for rollup in rollups) * 1024 / 1e6


@contextmanager
def running(load: str, scratch: Scratch, wrapper: Sequence[str],
            flags: Sequence[str] = ()) -> Iterator[Server]:
    """Boots the server on fresh data, and demands a clean shutdown."""
    directory, log, port = scratch.path / "server", scratch.path / "output", free_port()
    workload("prepare", load, directory)
    output_of(["sync", "--file-system", directory])  # Or the first fsync pays for the copy.
    command = [*wrapper, *workload("command", load, directory, port).splitlines(), *flags]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        server = Server(load, port, process)
        server.wait_until_ready()
        yield server
        if process.poll() is None:
            workload("stop", load, directory, port, process.pid)
        if process.wait(PATIENCE_SECONDS) != 0:
            raise Failure(f"{load} ended with {process.returncode}")
    except Failure as failure:
        raise Failure(f"{failure}\n{log.read_text(errors='replace')[-2000:]}") from None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(PATIENCE_SECONDS)
        shutil.rmtree(directory, ignore_errors=True)
