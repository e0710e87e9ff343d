"""castnet's element types as NumPy's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_OWN = {
    "bool": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# Those of `ml_dtypes`, which is imported only for a model that has one.
_ADDED = {
    **{f"i{bits}": f"int{bits}" for bits in (2, 4)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4)},
    **{f"f8{form}": f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{f"f6{form}": f"float6_{form}fn" for form in ("e2m3", "e3m2")},
    "bf16": "bfloat16",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
}
_NAMES = {theirs: ours for ours, theirs in (_OWN | _ADDED).items()}


def dtype_of(name: str) -> np.dtype[Any]:
    if name in _OWN:
        return np.dtype(_OWN[name])
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ADDED[name]))
    return dtype


def name_of(dtype: np.dtype[Any]) -> str | None:
    return _NAMES.get(dtype.name)


def native(array: Array) -> Array:
    """`array` in this machine's byte order, contiguous and aligned. It is copied only if it has to be."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
