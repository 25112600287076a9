import numpy as np

from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.pose_chain import NO_MOTION_CONSTRAINT, create_pose_chain


def test_dead_reckoning_fills_both_directions_but_not_across_a_gap():
    forward = (0.1, np.array([1.0, 0, 0]))
    chain = create_pose_chain(
        [NO_MOTION_CONSTRAINT, forward, forward, NO_MOTION_CONSTRAINT, forward]
    )
    chain = chain.replace_rows(1, poses=[5, 5, np.pi / 2], has_pose=True).fill_by_dead_reckoning(
        MotionModel()
    )
    assert chain.has_pose.tolist() == [True, True, True, False, False]
    assert np.allclose(chain.poses[:3, :2], [[5, 4], [5, 5], [5, 6]])
