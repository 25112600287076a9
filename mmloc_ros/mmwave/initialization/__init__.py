"""The first map, and its registration to the survey."""
