"""Seeded, resumable sweeps over many cases, on all cores or on a cluster."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from joblib import Parallel, delayed, parallel_config
from numpy.typing import ArrayLike, NDArray
from tqdm import tqdm

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.atomic import check_file_output, replace_atomically

type Case = Mapping[str, Any]
type Result = dict[str, NDArray[Any]]


def run_sweep(
    run: Callable[..., Mapping[str, ArrayLike]],
    cases: Sequence[Case],
    cache_directory: Path,
    job_count: int = -1,
) -> list[Result]:
    """`run(**case)` for each case, in the order of the cases.

    A case holds JSON values, including its seed, and fully determines its result. Results are
    cached in `cache_directory`, so a repeated sweep runs only the missing cases. Only this process
    accesses the cache, so a cluster's workers need no shared file system.
    """
    paths = [cache_directory / f"{run.__name__}-{_hash_case(case)}.npz" for case in cases]
    missing = {path: case for path, case in zip(paths, cases, strict=True) if not path.exists()}
    for path in missing:
        check_file_output(path)
    parallel = Parallel(job_count, return_as="generator", batch_size=1)
    results = parallel(delayed(run)(**case) for case in missing.values())
    progress = tqdm(results, "trials", len(missing), leave=False, disable=None)
    for result, path in zip(progress, missing, strict=True):
        arrays: dict[str, Any] = dict(result)
        with replace_atomically(path) as temporary_path:
            np.savez(temporary_path, **arrays)
    return [_load_result(path) for path in paths]


@contextmanager
def connect_cluster(address: str | None) -> Iterator[None]:
    """Within this block, sweeps run on the Dask scheduler at `address`, if one is given."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a cluster needs Dask: pip install "dask[distributed]"') from None
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: cannot connect to a Dask scheduler: {error}") from None
    with client, parallel_config(backend="dask"):
        yield


def _hash_case(case: Case) -> str:
    return hashlib.sha256(json.dumps(dict(case), sort_keys=True).encode()).hexdigest()[:16]


def _load_result(path: Path) -> Result:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile):
        raise InputError(f"{path}: is corrupt; remove it to run its case again") from None
