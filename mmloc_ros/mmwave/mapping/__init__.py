"""The SLAM back end."""
