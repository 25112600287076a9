"""From messages in arrival order to validated snapshots in time order."""
