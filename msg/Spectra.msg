# One angular spectrum for each access point, all measured at header.stamp.
# header.frame_id is the frame of the antenna panel, and identifies it.
# Access points and panels may be sent in separate messages, with equal or different stamps.
std_msgs/Header header

# The name of each row of power_db.
string[] access_points

# The direction of each beam, in radians counter-clockwise from the frame's x axis.
float64[] azimuth

# Received power in dB, row by row: one row for each access point, one column for each beam.
float32[] power_db
