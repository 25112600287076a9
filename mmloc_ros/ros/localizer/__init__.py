"""The parts of the localizer node: its adapter, its publishers and its model manager."""
