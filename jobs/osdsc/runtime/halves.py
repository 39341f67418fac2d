"""From float16 to float32, several times as fast as numpy does it."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from osdsc.runtime.kernels import OutFloats, kernel

Halves = Annotated[NDArray[np.uint16], types.Array(types.uint16, 1, "C", readonly=True)]


def widened(cells: NDArray[np.float16]) -> NDArray[np.float32]:
    wide = np.empty(cells.shape, np.float32)
    _widen(np.require(cells, requirements=["C", "A"]).view(np.uint16).ravel(), wide.ravel())
    return wide


@kernel
def _widen(halves: Halves, wide: OutFloats) -> None:
    for place in range(len(halves)):
        magnitude, sign = np.int32(halves[place] & 0x7FFF), np.int32(halves[place] & 0x8000) << 16
        # The exponent's bias grows by 112, or by twice that for infinity and NaN. Subnormals count steps of 2^-24.
        normal = np.int32((magnitude << 13) + ((112 << 23) if magnitude < 0x7C00 else (224 << 23)))
        subnormal = np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.int32)
        wide[place] = np.int32((normal if magnitude >= 0x400 else subnormal) | sign).view(np.float32)
