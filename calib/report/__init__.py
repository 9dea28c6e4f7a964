"""Figures and the HTML page. They draw, and compute nothing."""
