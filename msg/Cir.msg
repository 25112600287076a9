# One optical channel impulse response for each photodiode, all measured at header.stamp.
# header.frame_id is the emitter's frame.
std_msgs/Header header

# The emitter of the pulse: the ceiling's photodiodes receive the pulses of all robots.
string emitter

# The name of each row of current.
string[] photodiodes

# The delay of each sample after the pulse, in seconds. A single sample is a DC signal strength.
float64[] delay

# Photocurrent in amperes, row by row: one row for each photodiode, one column for each delay.
float64[] current
