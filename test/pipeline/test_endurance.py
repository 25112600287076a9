import gc
import sys
import types

import numpy as np

from mmloc_ros.core.settings import Settings
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.report.metrics import compare

MAX_GROWTH_MB_PER_HOUR = 0.6
"""5% of the node's 80 MB in a shift of eight hours."""
CODE_TYPES = (type, types.ModuleType, types.FunctionType)


def measure_retained_size_mb(root):
    """The size of all objects that are reachable from `root`, except code."""
    visited_ids, stack, byte_count = set(), [root], 0
    while stack:
        item = stack.pop()
        if id(item) not in visited_ids and not isinstance(item, CODE_TYPES):
            visited_ids.add(id(item))
            byte_count += sys.getsizeof(item)
            stack += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return byte_count / 1e6


def test_memory_and_accuracy_are_stable_over_three_hours(simulate_drive):
    recording = simulate_drive(duration_s=3 * 3600, rate_hz=0.5, speed=0.25, radio="paths")
    localizer = Localizer(recording.site, Settings("jade", max_keyframes=600))
    sizes_mb, final_estimates = [], []
    for snapshot in assemble_snapshots(recording.measurements):
        estimate = localizer.step(snapshot).estimate
        if snapshot.time_s >= 2 * 3600:
            final_estimates.append(estimate)
        if snapshot.time_s >= 3600 and snapshot.time_s % 1800 == 0:
            sizes_mb.append(measure_retained_size_mb(localizer))
    assert max(sizes_mb) - sizes_mb[0] < 1.5 * MAX_GROWTH_MB_PER_HOUR
    assert np.median(compare(final_estimates, recording.truth).distance_m) < 0.15
