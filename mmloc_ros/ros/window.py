"""A matplotlib window, for a display without RViz."""

from typing import TYPE_CHECKING

from mmloc_ros.core.errors import InputError

if TYPE_CHECKING:
    from mmloc_ros.report.plots import Scene


class Window:
    """Closing it does not stop the node. Raises `InputError` if no window can be opened."""

    def __init__(self) -> None:
        from matplotlib import pyplot

        self._figure = pyplot.figure("mmloc", figsize=(7, 7.5), layout="constrained")
        if not self._figure.canvas.required_interactive_framework:
            raise InputError("matplotlib cannot open a window; it needs a display and python3-tk")
        self._axes = self._figure.add_subplot()
        self._figure.canvas.mpl_connect("close_event", self._on_close)
        self.is_open = True
        self._figure.show()

    def draw_scene(self, scene: "Scene") -> None:
        """Replace the drawing with `scene`, and process the window's events."""
        from mmloc_ros.report.plots import draw_scene

        self._axes.clear()
        draw_scene(self._axes, scene)
        self._figure.canvas.draw_idle()
        self._figure.canvas.flush_events()

    def _on_close(self, event: object) -> None:
        self.is_open = False
