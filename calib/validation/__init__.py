"""Checks. Each returns a verdict, and none draws."""
