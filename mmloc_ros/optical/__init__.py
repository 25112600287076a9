"""Localization from optical channel impulse responses."""
