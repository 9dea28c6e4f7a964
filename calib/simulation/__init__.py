"""Designs, and campaigns that run a simulator over them."""
