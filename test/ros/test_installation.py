"""What a colcon installation needs: script modes, dependencies and the launch process's imports."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mmloc_ros.io.recordings import write_recording
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate

ROOT = Path(__file__).parents[2]
PLAN_WITHOUT_VENV = """
import sys
sys.modules.update(dict.fromkeys(["rosbags", "torch", "lz4", "backports", "ruamel", "apsw"]))
from mmloc_ros.ros.launching.profiles import PROFILES
for name, profile in PROFILES.items():
    given = {"sim": {"out": "out"}, "replay": {"recording": "bag"}, "localize": {"bag": "bag"}}
    assert profile.create_plan(given.get(name, {"navigation": "true"})).nodes
"""


def test_planning_imports_nothing_that_only_a_virtual_environment_has(tmp_path):
    recording = simulate(named_site("rectangle4"), SimSettings(sensors="mmwave"), 1, seed=0)
    write_recording(recording, tmp_path / "bag")
    subprocess.run([sys.executable, "-c", PLAN_WITHOUT_VENV], cwd=tmp_path, check=True)


def test_pip_dependencies_are_documented_with_their_bounds_and_not_left_to_rosdep():
    keys = [element.text for element in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")]
    assert not [key for key in keys if key.endswith("-pip")]
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for name in ("rosbags", "torch"):
        (requirement,) = [line for line in requirements if line.startswith(name)]
        assert f'"{requirement}"' in (ROOT / "docs/install.md").read_text()


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_target_of_a_symlink_install_is_executable_by_all_users(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(scripts NONE)\n"
        f'include("{ROOT}/cmake/install_script.cmake")\ninstall_script(node bin module "main()")\n'
    )
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build"], check=True)
    assert (tmp_path / "build/scripts/node").stat().st_mode & 0o777 == 0o755
