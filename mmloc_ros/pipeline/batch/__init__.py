"""Estimators that need a whole recording, or treat each snapshot independently."""
