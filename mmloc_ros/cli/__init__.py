"""Thin commands over the pipeline and the nodes."""
