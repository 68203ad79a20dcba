"""Measures samerun against native runs, interleaved, and prints Markdown tables."""

import argparse
import os
import platform
import resource
import signal
import sys
from collections.abc import Callable, Sequence

from arms import ARMS, LANE_ARMS
from plan import Plan
from sections import COMPRESSORS, SECTIONS
from server import LOADS


def subset_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if not set(names) <= set(known):
            raise argparse.ArgumentTypeError(f"{text}: choose from {','.join(known)}")
        return [name for name in known if name in names]

    return parse


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    programs = [*LOADS, *COMPRESSORS]
    sections = "".join(f"\n  {name:12}{run.__doc__}" for name, run in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, epilog="sections:" + sections,
        formatter_class=argparse.RawDescriptionHelpFormatter)
    option = parser.add_argument
    option("sections", nargs="*", type=subset_of(list(SECTIONS)), help="default: all")
    option("--loads", type=subset_of(programs), default=programs, metavar="A,B",
           help=f"default: {', '.join(programs)}")
    option("--arms", type=subset_of(ARMS + LANE_ARMS), default=list(ARMS), metavar="A,B",
           help=f"default: {', '.join(ARMS)}; also {', '.join(LANE_ARMS)}")
    option("--seconds", type=positive, default=3, metavar="N", help="of each load; default: 3")
    option("--train", type=positive, metavar="N", help="seconds of training; default: --seconds")
    option("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    option("--clients", type=positive, default=8, metavar="N", help="default: 8")
    return parser.parse_intermixed_args()


def describe_machine() -> str:
    with open("/proc/cpuinfo") as info:
        models = [line.split(":", 1)[1].strip() for line in info if line.startswith("model name")]
    return f"{len(os.sched_getaffinity(0))} cores ({models[0]}), Linux {platform.release()}"


def main() -> int:
    arguments = parse_arguments()
    # Each idle connection takes a descriptor here, and one in the server.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    loads = [load for load in arguments.loads if load in LOADS]
    without_mysql = [load for load in loads if not load.startswith("mysql-")]
    if "MYSQL_HOME" not in os.environ and loads != without_mysql:
        print("bench: skipping the MySQL loads: MYSQL_HOME is not set", file=sys.stderr)
        loads = without_mysql
    plan = Plan(loads=loads, compressors=[name for name in arguments.loads if name in COMPRESSORS],
                arms=arguments.arms, seconds=arguments.seconds,
                train_seconds=arguments.train or arguments.seconds, rounds=arguments.rounds,
                clients=arguments.clients)
    print(f"{describe_machine()}. Clients: {plan.clients}. Rounds: {plan.rounds}, of "
          f"{plan.seconds} s. A ratio is the median over the rounds, with its range.")
    for name in sum(arguments.sections, []) or SECTIONS:
        SECTIONS[name](plan)
    return 1 if plan.failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stops the servers on the way out.
    sys.exit(main())
