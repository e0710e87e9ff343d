"""castnet's element types as NumPy's."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(kind)
    for name, kind in {
        "bool": np.bool_,
        **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
        **{f"i{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
        **{f"u{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
        **{f"f8{form}": f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
        **{f"f6{form}": f"float6_{form}fn" for form in ("e2m3", "e3m2")},
        "bf16": ml_dtypes.bfloat16,
        "f8e8m0": ml_dtypes.float8_e8m0fnu,
        "f4e2m1": ml_dtypes.float4_e2m1fn,
    }.items()
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def dtype_of(name: str) -> np.dtype[Any]:
    return _DTYPES[name]


def name_of(dtype: np.dtype[Any]) -> str | None:
    return _NAMES.get(dtype)


def native(array: Array) -> Array:
    """`array` in this machine's byte order, contiguous and aligned. It is copied only if it has to be."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
