"""One module for each executable; its `NODE` is the class that `mmloc_ros.ros` runs."""
