"""Commissioning of a site from one drive: its diagnosis and its survey."""
