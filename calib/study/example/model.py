import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def predict(amplitude: Array, tau: Array, background: Array) -> dict[str, Array]:
    """Each argument holds many points. Return an array for each observable, with one value a point."""
    return {f"rate_{time}": amplitude * np.exp(-time / tau) + background for time in range(9)}
