"""The columns of each CSV file, for the readers and the writers alike."""

from mmloc_ros.io.csv.header import Layout

POSE_COLUMNS = ("time", "x", "y", "yaw_deg")
COVARIANCE_COLUMNS = ("var_x", "cov_xy", "var_y", "std_yaw_deg")
ANNOTATION_COLUMNS = ("source", "protection_level_m")
"""Written to pose files, but not read: the protection level follows from the covariance."""

SPECTRA = Layout(("time",), ("ap", "panel"), ("panel",), axis="a beam's azimuth in degrees")
PATHS = Layout(
    ("time", "azimuth_deg", "power_db"),
    ("ap", "path", "panel"),
    optional=("power_db", "path", "panel"),
)
CIR = Layout(("time",), ("photodiode",), axis="a sample's delay in ns")
MOUNTS = Layout(("x", "y", "yaw_deg"), ("sensor",))
TRAJECTORY = Layout(POSE_COLUMNS)
POSES = Layout(
    POSE_COLUMNS + COVARIANCE_COLUMNS,
    optional=("yaw_deg", *COVARIANCE_COLUMNS),
    unused=ANNOTATION_COLUMNS,
)

MMWAVE_SENSOR = "mmwave"
"""The default receiver, panel "", in the columns `sensor` and `panel`."""

OPTICAL_SENSOR = "optical"
BUILT_IN_SENSORS = (MMWAVE_SENSOR, OPTICAL_SENSOR)
