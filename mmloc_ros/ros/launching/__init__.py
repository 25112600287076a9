"""Selects and starts the nodes of a run.

`ros2 launch` imports this package with the system's Python, so it must import nothing that only
the virtual environment has.
"""
