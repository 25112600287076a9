"""Opens and checks the files that parameters name."""

from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.recording import Recording
from mmloc_ros.io.model_file import load_model
from mmloc_ros.io.output_guard import MODEL, check_replaceable
from mmloc_ros.io.site_file import find_site
from mmloc_ros.pipeline.model import Model
from mmloc_ros.ros.options import LocalizerOptions, PlayerOptions, TrainerOptions


def parse_path(text: str) -> Path:
    """The path `text`, with `~` expanded: a shell does not expand it after `name:=`."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)


def open_playback_recording(options: PlayerOptions) -> Recording:
    """Open the recording that the player publishes."""
    from mmloc_ros.io.recordings import BagOptions, open_recording

    if not options.recording:
        raise InputError("name a bag or a CSV directory with recording:=PATH")
    site = find_site(options.site) if options.site else None
    bag = BagOptions(odom_frame=options.bag_odom_frame or None)
    return open_recording(parse_path(options.recording), site=site, bag=bag)


def open_training_recording(options: TrainerOptions) -> Recording:
    """Open the recording of the parameter `bag`."""
    from mmloc_ros.io.recordings import open_recording

    recording = open_recording(parse_path(options.bag), truth=options.labels == "truth")
    if options.labels == "truth" and recording.truth is None:
        raise InputError(f"{options.bag}: has no ground truth, which labels:=truth needs")
    return recording


def check_model_output(text: str) -> Path:
    """Return the path `text`, or raise `InputError` if a file other than a model is there."""
    path = parse_path(text)
    check_replaceable(path, MODEL)
    return path


def load_initial_model(options: LocalizerOptions) -> Model | None:
    """Load the file `model`, if any. If it is also `save_model`, it need not exist yet."""
    output_path = check_model_output(options.save_model) if options.save_model else None
    path = parse_path(options.model)
    if not options.model or (path == output_path and not path.exists()):
        return None
    return load_model(path)
