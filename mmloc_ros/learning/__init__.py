"""Shallow nets and their training."""
