"""The pip build: compiles the ROS messages with CMake, against the ROS wheels.

colcon does not use this file; it builds from CMakeLists.txt.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
IGNORED_FILES = shutil.ignore_patterns("*.c", "*.egg-info", "__pycache__")


def get_cmake_projects() -> list[Path]:
    """The projects to compile. A sourced distribution's own tf2_msgs must stay in use."""
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    has_tf = any(Path(prefix, "share/tf2_msgs/srv").is_dir() for prefix in prefixes)
    return [ROOT] if has_tf else [ROOT, ROOT / "cmake/tf2_msgs"]


def compile_interfaces(source: Path, build_directory: Path, install_directory: Path) -> None:
    import ament_package

    prefix = str(Path(ament_package.__file__).parents[4])  # pip's build environment
    environment = os.environ | {"AMENT_PREFIX_PATH": prefix, "CMAKE_PREFIX_PATH": prefix}
    options = {
        "INTERFACES_ONLY": "ON",
        "BUILD_TESTING": "OFF",
        "CMAKE_INSTALL_PREFIX": install_directory,
        "Python3_EXECUTABLE": sys.executable,
    }
    for arguments in (
        [
            "-S",
            source,
            "-B",
            build_directory,
            *(f"-D{name}={value}" for name, value in options.items()),
        ],
        ["--build", build_directory, "--parallel", str(os.cpu_count() or 1), "--target", "install"],
    ):
        subprocess.run(["cmake", *arguments], env=environment, check=True)


class BuildInterfaces(build_ext):
    """Adds the compiled messages to the wheel, and writes nothing into the source tree."""

    def run(self) -> None:
        build_directory = Path(self.build_temp).resolve()
        # An old CMake cache names a deleted build environment.
        shutil.rmtree(build_directory, ignore_errors=True)
        install_directory = build_directory / "stage"
        package_directory = build_directory / "python"
        for source in get_cmake_projects():
            compile_interfaces(source, build_directory / f"build_{source.name}", install_directory)
        shutil.copytree(
            next(install_directory.glob("lib/python*/*-packages")),
            package_directory,
            ignore=IGNORED_FILES,
        )
        (package_directory / "mmloc_ros/__init__.py").unlink()

        self.add_data_files(
            install_directory, "lib/*.so", "share/*/msg/*", "share/*/srv/*", "share/*/package.xml"
        )
        self.add_data_files(install_directory, "share/ament_index/resource_index/*/*")
        if self.editable_mode:
            # mmloc_ros/__init__.py joins this part of the package to the one in the checkout.
            packages = Path(sysconfig.get_path("platlib", "posix_prefix", {"platbase": "."}))
            self.add_data_files(package_directory, "**/*.py", "**/*.so", destination=packages)
        else:
            shutil.copytree(package_directory, self.build_lib, dirs_exist_ok=True)
            for directory in ("config", "msg", "rviz"):
                share = Path(self.build_lib, "mmloc_ros/share", directory)
                shutil.copytree(ROOT / directory, share, dirs_exist_ok=True)

    def add_data_files(self, directory: Path, *patterns: str, destination: Path = Path()) -> None:
        """Install the matching files of `directory` at the same paths under `destination`."""
        for file in (file for pattern in patterns for file in directory.glob(pattern)):
            target = destination / file.parent.relative_to(directory)
            self.distribution.data_files.append((str(target), [str(file)]))

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class DistributionWithData(Distribution):
    def has_data(self) -> bool:
        """An editable install asks this before it installs any data file."""
        return True


setup(
    version=ElementTree.parse(ROOT / "package.xml").findtext("version"),
    distclass=DistributionWithData,
    ext_modules=[Extension("mmloc_ros.interfaces", sources=[])],
    cmdclass={"build_ext": BuildInterfaces},
    data_files=[],
)
