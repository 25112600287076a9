"""The shallow net that regresses a position from one snapshot."""
