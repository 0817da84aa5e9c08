from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def plain(value: Any) -> Array:
    """A dense copy in the machine's byte order."""
    array = np.asarray(value)
    return np.array(array, array.dtype.newbyteorder("="), order="C")
