"""Periods, timeouts and buffer sizes of the nodes that are not ROS parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeConfig:
    """Constants of the ROS layer. The localizer's own are in `localizer/config.py`."""

    # Processes.
    stop_poll_period_s: float = 0.2
    stop_timeout_s: float = 30.0
    """Time for a node to finish its bag, model or picture. A second Ctrl-C does not shorten it."""
    respawn_delay_s: float = 2.0

    # Input.
    sensor_queue_depth: int = 1000
    """Each access point and antenna panel may send its own message for one stamp."""
    backlog_age_s: float = 0.02
    """A message that was queued for longer indicates that more are queued behind it."""
    idle_period_s: float = 0.11
    """Just over a sensor's usual period, so that the idle timer fires only without input."""

    # Diagnostics.
    fault_display_s: float = 10.0
    """How long a fault stays in the status message."""
    fault_log_period_s: float = 30.0
    stream_timeout_s: float = 5.0

    # The simulated robot and the player.
    discovery_delay_s: float = 1.0
    """Time for discovery to finish before the first message."""
    player_discovery_delay_s: float = 3.5
    """Other nodes may discover ours only at Fast DDS's next announcement, 3 s later, and a
    subscriber should miss no part of a recording."""
    discovery_timeout_s: float = 60.0
    """Publishing starts after this long even if a node in `wait_for` has not subscribed."""
    delivery_delay_s: float = 1.0
    """Time for subscribers to receive the last message before the node exits."""
    command_timeout_s: float = 0.5
    """The simulated robot stops this long after the last message on cmd_vel."""
    clock_period_s: float = 0.02
    max_playback_pause_s: float = 5.0
    """A longer gap in a recording is shortened to this."""
    max_playback_burst_s: float = 0.05
    """A player that has fallen behind catches up by at most this, so as not to flood the nodes."""

    # The recorder.
    max_unclocked_message_count: int = 1000
    """Messages that may wait for the first /clock; after that, system time is used throughout."""

    # The trainer.
    trainer_niceness: int = 4
    """Enough to yield to the localizer, and not so much that a busy robot never gets a model."""
    trainer_poll_period_s: float = 0.2
    min_labelled_snapshot_count: int = 300
    """With labels:=truth, the number of snapshots of the first training."""
    max_labelled_snapshot_count: int = 10_000
    min_truth_interval_s: float = 0.005
    max_truth_pose_count: int = 100_000

    # The viewer.
    max_viewer_pose_count: int = 50_000
    live_pose_count: int = 1200
    """The poses of each trajectory that the window and RViz show."""
    path_stride: int = 3
    window_idle_ratio: float = 2.0
    """The window idles for this multiple of its drawing time, so that poses are still received."""


CONFIG = NodeConfig()
