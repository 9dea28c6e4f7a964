"""The physics: pressure, symmetry energy, event files, flow and the transport model."""
