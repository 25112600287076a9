"""Immutable types of the radio map."""
