"""Mixing the predictions of several models through a conjugate normal-inverse-Wishart update."""
