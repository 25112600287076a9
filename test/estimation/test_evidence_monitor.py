"""A sudden drop of the map's evidence, against a gradual one."""

import numpy as np

from mmloc_ros.estimation.evidence_monitor import CONFIG, EvidenceMonitor


def run_monitor(log_evidence):
    monitor, is_suspected = EvidenceMonitor(), []
    for value in log_evidence + 2 * np.cos(2.0 * np.arange(len(log_evidence))):
        monitor.add_evidence(value)
        is_suspected.append(monitor.is_jump_suspected)
    return np.flatnonzero(is_suspected).tolist()


def test_sudden_drop_is_suspected_until_the_map_fits_again():
    assert run_monitor(np.repeat([15.0, -8.0, 15.0], [30, 3, 10])) == [30, 31, 32]


def test_gradual_drop_is_not_suspected():
    assert run_monitor(np.linspace(15, -10, 100)) == []


def test_lasting_drop_becomes_the_nominal_level():
    suspected = run_monitor(np.repeat([15.0, -8.0], [30, 60]))
    assert suspected == list(range(30, 30 + CONFIG.max_suspect_count))
