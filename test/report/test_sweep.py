import os

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.report.papers.sweep import connect_cluster, run_sweep


def test_interrupted_sweep_resumes(tmp_path):
    calls, interrupted_seeds = [], [2]

    def sample_values(seed):
        if seed in interrupted_seeds:
            raise KeyboardInterrupt
        calls.append(seed)
        return {"value": np.random.default_rng(seed).random(3)}

    cases = [{"seed": seed} for seed in (0, 1, 2, 3, 1)]
    with pytest.raises(KeyboardInterrupt):
        run_sweep(sample_values, cases, tmp_path, job_count=1)
    interrupted_seeds.clear()
    results = run_sweep(sample_values, cases, tmp_path, job_count=1)
    assert calls == [0, 1, 2, 3]
    for case, result in zip(cases, results, strict=True):
        assert result["value"].tolist() == np.random.default_rng(case["seed"]).random(3).tolist()


def test_cases_run_in_other_processes_and_keep_their_order(tmp_path):
    def report_worker(number):
        return {"number": number, "process": os.getpid()}

    results = run_sweep(
        report_worker, [{"number": number} for number in range(6)], tmp_path, job_count=2
    )
    assert [result["number"] for result in results] == list(range(6))
    assert os.getpid() not in [result["process"] for result in results]


def test_dask_cluster_runs_the_cases(tmp_path):
    distributed = pytest.importorskip("distributed")

    def report_worker(number):
        return {"square": number**2, "worker": distributed.get_worker().address}

    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "protocol": "tcp://"}
    no_dashboard = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **loopback, **no_dashboard) as local,
        connect_cluster(local.scheduler_address),
    ):
        results = run_sweep(report_worker, [{"number": number} for number in range(6)], tmp_path)
    assert [result["square"] for result in results] == [0, 1, 4, 9, 16, 25]
    assert all(str(result["worker"]).startswith("tcp://127.0.0.1") for result in results)


def test_corrupt_result_is_reported_with_its_path(tmp_path):
    run_sweep(dict, [{"seed": 0}], tmp_path, job_count=1)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match=path.name):
        run_sweep(dict, [{"seed": 0}], tmp_path, job_count=1)
