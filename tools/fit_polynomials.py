"""Fits the polynomials of src/kernel/math, and prints its coefficients.rs. Needs mpmath.

python tools/fit_polynomials.py | rustfmt > src/kernel/math/coefficients.rs
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

mp.prec = 200
Real = Any
GRID_POINTS = 400
EXCHANGES = 12


@dataclass
class Fit:
    """A polynomial P, fitted for each x in an interval.

    `sample(x)` gives the argument of P, the value that P should have, and the relative error of the finished function
    for each unit of error in P.
    """

    name: str
    meaning: str
    interval: tuple[float, float]
    sample: Callable[[Real], tuple[Real, Real, Real]]
    terms: dict[str, int]


def remez(fit: Fit, terms: int) -> tuple[list[Real], Real]:
    """The coefficients with the least greatest error, lowest power first, and that error."""
    low, high = fit.interval
    nodes = [(1 - mp.cospi((i + 0.5) / GRID_POINTS)) / 2 for i in range(GRID_POINTS)]
    grid = [fit.sample(low + (high - low) * node) for node in nodes]
    reference = [(2 * i + 1) * GRID_POINTS // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(EXCHANGES):
        points = [grid[i] for i in reference]
        rows = [[u**k for k in range(terms)] + [(-1) ** i / weight] for i, (u, _, weight) in enumerate(points)]
        coefficients = list(mp.lu_solve(rows, [value for _, value, _ in points]))[:terms]
        errors = [(mp.polyval(coefficients[::-1], u) - value) * weight for u, value, weight in grid]
        sizes = [abs(error) for error in errors]
        runs = groupby(range(GRID_POINTS), key=[error > 0 for error in errors].__getitem__)
        reference = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(reference) > terms + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)
    return coefficients, max(sizes)


def exp(r: Real) -> tuple[Real, Real, Real]:
    return r, mp.expm1(r) / r, abs(r) / mp.exp(r)


def expm1(r: Real) -> tuple[Real, Real, Real]:
    return r, (mp.expm1(r) - r) / r**2, r**2 / abs(mp.expm1(r))


def odd(f: Callable[[Real], Real]) -> Callable[[Real], tuple[Real, Real, Real]]:
    return lambda x: (x**2, (f(x) - x) / x**3, x**3 / f(x))


def atanh_tail(s: Real) -> tuple[Real, Real, Real]:
    return s**2, (mp.atanh(s) - s - s**3 / 3) / s**5, s**4


def log(s: Real) -> tuple[Real, Real, Real]:
    return s**2, 2 * (mp.atanh(s) - s) / s**3, s**2 / 2


def cos(r: Real) -> tuple[Real, Real, Real]:
    return r**2, (mp.cos(r) - 1 + r**2 / 2) / r**4, r**4 / mp.cos(r)


def erf_tangent(x: Real) -> tuple[Real, Real, Real]:
    cosine_squared = 1 - mp.erf(x) ** 2
    value = mp.erf(x) / mp.sqrt(cosine_squared) / x
    return x**2, value, cosine_squared / value


def erf_near_zero(x: Real) -> tuple[Real, Real, Real]:
    return x**2, mp.erf(x) / x - 1, x / mp.erf(x)


def erf_tail(x: Real) -> tuple[Real, Real, Real]:
    return (x - 2) / (x + 2), mp.erfc(x) * mp.exp(x**2), mp.exp(-(x**2)) / mp.erf(x)


FITS = [
    Fit("EXP", "exp(r) = 1 + r P(r)", (-0.3467, 0.3467), exp, {"F32": 5, "F64": 11}),
    Fit("EXPM1", "exp(r) - 1 = r + r² P(r)", (-0.3467, 0.3467), expm1, {"F32": 5, "F64": 11}),
    Fit("TANH", "tanh(r) = r + r³ P(r²)", (0, 0.1734), odd(mp.tanh), {"F32": 2, "F64": 6}),
    Fit("LOG", "2 atanh(s) = 2 s + s³ P(s²)", (0, 0.1716), log, {"F32": 3, "F64": 7}),
    Fit("ATANH_TAIL", "atanh(s) = s + s³ / 3 + s⁵ P(s²)", (0, 0.1716), atanh_tail, {"F32": 3, "F64": 8}),
    Fit("SIN", "sin(r) = r + r³ P(r²)", (0, 0.786), odd(mp.sin), {"F32": 3, "F64": 6}),
    Fit("COS", "cos(r) = 1 - r² / 2 + r⁴ P(r²)", (0, 0.786), cos, {"F32": 3, "F64": 6}),
    Fit("ATAN", "atan(t) = t + t³ P(t²)", (0, 1), odd(mp.atan), {"F32": 8, "F64": 20}),
    Fit("ERF_TANGENT", "tan(asin(erf(x))) = x P(x²)", (0, 3.6), erf_tangent, {"F32": 9}),
    Fit("ERF_NEAR_ZERO", "erf(x) = x + x P(x²)", (0, 1), erf_near_zero, {"F64": 12}),
    Fit("ERF_TAIL", "erf(x) = 1 - exp(-x²) P((x - 2) / (x + 2))", (1, 5.8), erf_tail, {"F64": 13}),
]


def print_polynomials() -> None:
    for fit in FITS:
        for precision, terms in fit.terms.items():
            coefficients, error = remez(fit, terms)
            low, high = fit.interval
            print(f"\n/// `{fit.meaning}` from {low} to {high}, with a relative error of {float(error):.1e}.")
            print(f"pub const {fit.name}_{precision}: &[f64] = &{[float(c) for c in coefficients]};")


def print_pi() -> None:
    mp.prec = 1400
    for precision, short, whole in (("F32", 12, 24), ("F64", 33, 53)):
        rest, parts = mp.pi / 2, []
        for bits in (short, short, short, whole):
            with mp.workprec(bits):
                parts.append(float(+rest))
            rest -= parts[-1]
        print(f"\n/// Parts whose sum is π/2. All but the last have {short} bits.")
        print(f"pub const HALF_PI_PARTS_{precision}: [f64; 4] = {parts};")
    words = [int(mp.ldexp(2 / mp.pi, 64 * i)) % 2**64 for i in range(20)]
    print("\n/// The bits of 2/π. The binary point follows the first word.")
    print(f"pub const TWO_OVER_PI_WORDS: [u64; 20] = [{', '.join(f'{word:#018x}' for word in words)}];")


if __name__ == "__main__":
    print("//! Written by `tools/fit_polynomials.py`. Each polynomial `P` starts with its lowest power.")
    print('\n#![allow(clippy::approx_constant, reason = "a fitted coefficient may lie near a well-known number")]')
    print_polynomials()
    print_pi()
