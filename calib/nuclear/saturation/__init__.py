"""Published figures and simple relations for the saturation point and the symmetry energy."""
