# A localizer's training samples. Each part replaces the same part of the robot's last message.
string robot

# The robot's map and labelled snapshots, in the encoding of a model file.
uint8[] data
