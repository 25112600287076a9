"""The stored form of `Model` and `Samples`. The entry points are in `io/model_file.py`."""
