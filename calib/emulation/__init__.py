"""Gaussian-process emulators of a run table."""
