"""Timing of functions and of the `mmloc` command, and tables of the results."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
SHARED = Path(__file__).resolve().parents[2] / "shared"

# A child process inherits its parent's peak RSS, so the command reports its own from /proc.
_COMMAND = """
import sys
from mmloc_ros.cli.main import main
try:
    sys.exit(main(sys.argv[1:]))
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@dataclass(frozen=True)
class Cost:
    """A command's CPU time, which equals its wall time on an idle machine, and its peak RSS."""

    cpu_s: float
    peak_mb: float


def measure_cpu_time[T](function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The lowest CPU time in seconds over `repeats` calls of `function`, and the last result."""
    times_s = []
    for _ in range(repeats):
        start_s = time.process_time()
        result = function()
        times_s.append(time.process_time() - start_s)
    return min(times_s), result


def measure_command(line: str, directory: Path, repeats: int = 1) -> Cost:
    """The lowest cost of `repeats` runs of `mmloc <line>` in `directory`, including start-up."""
    costs = []
    for _ in range(repeats):
        before = os.times()
        command = [sys.executable, "-c", _COMMAND, *shlex.split(line)]
        output = subprocess.check_output(command, cwd=directory, text=True)
        cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
        costs.append(Cost(cpu_s, peak_mb=int(output.split()[-1]) / 1024))
    return min(costs, key=lambda cost: cost.cpu_s)


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
