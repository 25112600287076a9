# The paths that a receiver detected at header.stamp. Each array has one entry for each path.
# header.frame_id is the frame of the antenna panel, and identifies it.
# Access points and panels may be sent in separate messages, with equal or different stamps.
std_msgs/Header header

# The access point that the path came from.
string[] access_points

# Its angle of arrival, in radians counter-clockwise from the frame's x axis.
float64[] azimuth

# Its power in dB. Empty if the receiver does not measure it.
float32[] power_db

# A persistent identifier of the path within its access point. Empty if there is none.
string[] labels
