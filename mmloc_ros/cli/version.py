"""The package's version, whose only source is package.xml."""

from pathlib import Path


def read_version() -> str:
    """The version in package.xml.

    A checkout has that file beside the package. Both pip and colcon install it in
    `share/mmloc_ros/` under the installation prefix, which is an ancestor of the package.
    """
    from xml.etree import ElementTree

    package = Path(__file__).absolute().parents[1]
    installed = [prefix / "share/mmloc_ros/package.xml" for prefix in package.parents]
    for manifest in (package.parent / "package.xml", *installed):
        if manifest.is_file():
            return ElementTree.parse(manifest).findtext("version", "")
    raise FileNotFoundError(f"the installation at {package} has no package.xml")
