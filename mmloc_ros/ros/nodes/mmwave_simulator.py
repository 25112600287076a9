"""The simulated mmWave receiver."""

from mmloc_ros.io.messages import PATHS, SPECTRA, Topic
from mmloc_ros.ros.simulator import MeasureFunction, SimulatorNode
from mmloc_ros.sim.world import World


class MmwaveSimulatorNode(SimulatorNode):
    """Publishes spectra, or paths."""

    def create_sensor(self, world: World) -> tuple[Topic, MeasureFunction]:
        return (
            SPECTRA if world.settings.radio == "spectra" else PATHS,
            world.create_mmwave_sensor().measure,
        )


NODE = MmwaveSimulatorNode
