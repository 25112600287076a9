"""Runs a launch plan as child processes, where there is no `ros2 launch`."""

import importlib.util
import json
import logging
import os
import signal
import subprocess
import sys
import time

from mmloc_ros.core.errors import InputError
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.launching.plan import LaunchPlan, NodeSpec
from mmloc_ros.ros.signals import PARENT_VARIABLE, STOP_SIGNALS, is_stop_requested

_logger = logging.getLogger(__name__)

_Children = list[tuple[NodeSpec, subprocess.Popen[bytes]]]


def build_command(spec: NodeSpec, plan: LaunchPlan) -> list[str]:
    """The command line that starts `spec`."""
    interpreter = [sys.executable, "-m", "mmloc_ros.ros"] if spec.package == "mmloc_ros" else []
    command = [*interpreter, spec.executable, *spec.arguments, "--ros-args"]
    command += ["--log-level", plan.common.log_level]
    names = ("__node", spec.name), ("__ns", plan.namespace)
    for source, target in (*names, *plan.remappings, *spec.remappings):
        command += ["-r", f"{source}:={target}"]
    for name, value in spec.parameters.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return command


def check_ros_available() -> None:
    """Raise `InputError` unless rclpy and this package's messages are installed."""
    if not all(map(importlib.util.find_spec, ("rclpy", "mmloc_ros.msg"))):
        raise InputError(
            "ROS 2 is not available: source a distribution, or install mmloc_ros[standalone]"
        )


def run_plan(plan: LaunchPlan) -> int:
    """Run until an essential node exits or a signal arrives, and return the exit status."""
    check_ros_available()
    environment = os.environ | plan.environment | {PARENT_VARIABLE: str(os.getpid())}
    environment.setdefault("RCUTILS_CONSOLE_OUTPUT_FORMAT", "[{name}] {severity}: {message}")
    children: _Children = []
    # Children inherit the mask, so that Ctrl-C cannot interrupt their imports.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        for spec in plan.nodes:
            children.append((spec, subprocess.Popen(build_command(spec, plan), env=environment)))
        status = _wait_for_exit(children)
    finally:
        _stop_children(children)
        for pending in STOP_SIGNALS & signal.sigpending():
            signal.sigwait({pending})
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return 2 if any(child.returncode == 2 for _, child in children) else status


def _wait_for_exit(children: _Children) -> int:
    running = list(children)
    while not is_stop_requested():
        time.sleep(CONFIG.stop_poll_period_s)
        for spec, child in [entry for entry in running if entry[1].poll() is not None]:
            running.remove((spec, child))
            if child.returncode not in (0, 2):
                _logger.warning("%s exited with status %d", spec.name, child.returncode)
            if spec.is_essential:
                return 1 if child.returncode else 0
    return 0


def _stop_children(children: _Children) -> None:
    for spec, child in children:
        child.send_signal(signal.SIGINT if spec.package == "mmloc_ros" else signal.SIGKILL)
    deadline_s = time.monotonic() + CONFIG.stop_timeout_s
    for spec, child in children:
        try:
            child.wait(max(deadline_s - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            _logger.warning("%s did not stop, and was killed", spec.name)
            child.kill()
            child.wait()
