"""Paths of the package's data files."""

from pathlib import Path


def get_resource_path(name: str) -> Path:
    """The path of `name` under `msg/`, `config/` or `rviz/`, such as "msg/Cir.msg".

    pip and colcon install those directories inside the package; a checkout has them beside it.
    """
    package = Path(__file__).parents[1]
    installed = package / "share"
    return (installed if installed.is_dir() else package.parent) / name
