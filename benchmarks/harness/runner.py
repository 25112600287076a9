"""Runs trials on a revision of the estimator, in worker subprocesses, and caches the estimates."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import numpy as np
from _timing import ONE_THREAD

from mmloc_ros.io.poses import PoseFile

from .trials import Trial, create_atomically, hash_directory

PACKAGE = "mmloc_ros"


@dataclass(frozen=True)
class Result:
    """A trial's estimates. `rejection` is the text of an InputError; `crash` is a traceback.

    `findings` are the kinds that `mmloc diagnose` reports; None if the commit or mode has none.
    """

    estimates: PoseFile
    cpu_s: float
    rejection: str
    crash: str
    findings: list[str] | None = None


def export_source(repository: Path, commit: str | None, cache_directory: Path) -> Path:
    """A directory with a copy of the package at `commit`, or for None in the working tree.

    Its name identifies the revision in the cache.
    """

    def run_git(*arguments: str) -> bytes:
        return subprocess.check_output(["git", "-C", repository, *arguments])

    if commit is None:
        name = f"worktree-{hash_directory(repository / PACKAGE, '*.py')}"
    else:
        name = run_git("rev-parse", "--verify", f"{commit}^{{commit}}").decode()[:12]
    source = cache_directory / "sources" / name
    if not source.exists():
        with create_atomically(source) as directory:
            if commit is None:
                shutil.copytree(repository / PACKAGE, directory / PACKAGE)
            else:
                with tarfile.open(fileobj=io.BytesIO(run_git("archive", name, PACKAGE))) as archive:
                    archive.extractall(directory, filter="data")
    return source


def run_trials(
    trials: Sequence[Trial], source: Path, job_count: int = 1
) -> Iterator[Result | None]:
    """The result of each trial, in order, from the package in `source` or from the cache.

    It is None if the trial is not applicable: it has antenna panels, and that package has none.
    """
    idle_workers: SimpleQueue[subprocess.Popen] = SimpleQueue()

    def run_trial(trial: Trial) -> Result | None:
        path = trial.directory / f"{source.name}.npz"
        if not path.exists():
            request = trial.create_request()
            worker = idle_workers.get()
            try:
                with create_atomically(path) as output:
                    request["output"] = str(output)
                    print(json.dumps(request), file=worker.stdin, flush=True)
                    if not worker.stdout.readline():
                        raise RuntimeError(f"the worker exited in {trial.name}, seed {trial.seed}")
            finally:
                idle_workers.put(worker)
        with np.load(path) as data:
            if "not_applicable" in data:
                return None
            estimates = PoseFile(data["time_s"], data["poses"], data["covariance"])
            result = Result(
                estimates,
                float(data["cpu_s"]),
                str(data["rejection"]),
                str(data["crash"]),
                data["findings"].tolist() if "findings" in data else None,
            )
        if result.crash:  # The cause may be the environment, so the next run tries again.
            path.unlink()
        return result

    with ExitStack() as stack:
        for _ in range(job_count):
            idle_workers.put(stack.enter_context(_start_worker(source)))
        yield from stack.enter_context(ThreadPoolExecutor(job_count)).map(run_trial, trials)


def _start_worker(source: Path) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("worker.py"), source],
        env=os.environ | ONE_THREAD | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
