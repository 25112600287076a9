"""The simulated photodiodes."""

from mmloc_ros.io.messages import CIR, Topic
from mmloc_ros.ros.simulator import MeasureFunction, SimulatorNode
from mmloc_ros.sim.world import World


class OpticalSimulatorNode(SimulatorNode):
    """Publishes channel impulse responses."""

    def create_sensor(self, world: World) -> tuple[Topic, MeasureFunction]:
        return CIR, world.create_optical_sensor().measure


NODE = OpticalSimulatorNode
