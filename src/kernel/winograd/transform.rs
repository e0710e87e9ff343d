//! The transforms of inputs, filters and sums, each along one line of a patch.
//!
//! A filter's line is a polynomial, and its transform is the values at 0, ±1, ±2 and infinity, each times a fraction.
//! Filters that a kernel makes leave the fractions to their sums. Those of integers are multiplied by the numerators, and
//! divided at the end, exactly.

use super::Patch;
use crate::kernel::builder::Builder;
use crate::kernel::ir::{Binary, Reg, Unary};

/// What the lanes of a transform hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbers {
    Floats,
    /// Two `i16`. A transform makes a byte at most 100 times as large.
    Pairs,
    /// An `i32`, which may wrap on the way.
    Words,
}

impl Numbers {
    fn add(self, b: &Builder, x: Reg, y: Reg) -> Reg {
        b.binary(if self == Self::Pairs { Binary::AddPairs } else { Binary::Add }, x, y)
    }

    fn sub(self, b: &Builder, x: Reg, y: Reg) -> Reg {
        b.binary(if self == Self::Pairs { Binary::SubPairs } else { Binary::Sub }, x, y)
    }

    /// `x * factor + y`, for a power of two or its negative.
    fn mul_add(self, b: &Builder, x: Reg, factor: i32, y: Reg) -> Reg {
        let multiple = match (self, factor.unsigned_abs()) {
            (_, 1) => x,
            (Self::Floats, _) => return b.mul_add(x, f64::from(factor), y),
            (_, 2) => self.add(b, x, x),
            (Self::Pairs, size) => b.binary(Binary::MulPairs, x, i64::from(size * 0x1_0001)),
            (Self::Words, size) => b.unary(Unary::ShiftLeft(size.ilog2()), x),
        };
        if factor < 0 { self.sub(b, y, multiple) } else { self.add(b, y, multiple) }
    }
}

/// Multiplying by this divides a multiple of 9 by 9, in arithmetic that wraps.
const NINTH: u32 = 0x38e3_8e39;

impl Patch {
    /// A filter's value at each point, from its taps in row-major order.
    pub fn transform_filter(self, taps: [f32; 9]) -> impl Iterator<Item = f32> {
        let line = move |[a, b, c]: [f64; 3]| match self {
            Self::Two => [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c, 0.0, 0.0],
            Self::Four => {
                let near = -(a + c);
                let far = a / 4.0 + c;
                [a * 1.5, near - b, near + b, far + b / 2.0, far - b / 2.0, c * 6.0].map(|x| x * (1.0 / 6.0))
            }
        };
        let columns = [0, 1, 2].map(|x| line([0, 3, 6].map(|y| f64::from(taps[y + x]))));
        (0..self.side())
            .flat_map(move |y| line(columns.map(|column| column[y])).into_iter().take(self.side()))
            .map(|x| x as f32)
    }

    /// The value at `point` of a line of three taps, without its fraction.
    pub(super) fn transform_taps(self, b: &Builder, n: Numbers, point: usize, tap: impl Fn(usize) -> Reg) -> Reg {
        let x = match point {
            0 => return tap(0),
            _ if point == self.side() - 1 => return tap(2),
            _ => [1, -1, 2, -2][point - 1],
        };
        (0..2).rfold(tap(2), |value, power| n.mul_add(b, value, x, tap(power)))
    }

    /// Makes up for the fraction that [`Self::transform_taps`] left out at a point, but for the last shift of integers.
    pub(super) fn weigh(self, b: &Builder, n: Numbers, [y, x]: [usize; 2], sum: Reg) -> Reg {
        // The fractions of a line are these halves or 24ths, and 24² is 9 × 64.
        let (numerators, denominator, odd_part): (&[i32], f64, _) = match self {
            Self::Two => (&[2, 1, 1, 2], 2.0, 1),
            Self::Four => (&[6, -4, -4, 1, 1, 24], 24.0, NINTH),
        };
        let numerator = numerators[y] * numerators[x];
        if n == Numbers::Floats {
            return b.mul(sum, f64::from(numerator) / (denominator * denominator));
        }
        match (numerator as u32).wrapping_mul(odd_part) {
            factor if factor.is_power_of_two() => b.unary(Unary::ShiftLeft(factor.ilog2()), sum),
            factor => b.mul(sum, i64::from(factor)),
        }
    }

    /// The bits by which an integer result is too large after its transform. It must have them to spare.
    pub fn shift(self) -> u32 {
        if self == Self::Two { 2 } else { 6 }
    }
}

pub(super) fn input(b: &Builder, n: Numbers, line: &[Reg]) -> Vec<Reg> {
    match *line {
        [d0, d1, d2, d3] => vec![n.sub(b, d0, d2), n.add(b, d1, d2), n.sub(b, d2, d1), n.sub(b, d1, d3)],
        [d0, d1, d2, d3, d4, d5] => {
            let even = n.mul_add(b, d2, -4, d4);
            let odd = n.mul_add(b, d1, -4, d3);
            let wide_even = n.sub(b, d4, d2);
            let wide_odd = n.sub(b, d3, d1);
            vec![
                n.mul_add(b, d0, 4, n.sub(b, even, d2)),
                n.add(b, even, odd),
                n.sub(b, even, odd),
                n.mul_add(b, wide_odd, 2, wide_even),
                n.mul_add(b, wide_odd, -2, wide_even),
                n.mul_add(b, wide_odd, -4, n.sub(b, d5, d3)),
            ]
        }
        _ => unreachable!("a line has 4 or 6 points"),
    }
}

pub(super) fn sums(b: &Builder, n: Numbers, line: &[Reg]) -> Vec<Reg> {
    let sum = n.add(b, line[1], line[2]);
    let difference = n.sub(b, line[1], line[2]);
    if let [first, _, _, last] = *line {
        return vec![n.add(b, first, sum), n.sub(b, difference, last)];
    }
    let wide_sum = n.add(b, line[3], line[4]);
    let wide_difference = n.sub(b, line[3], line[4]);
    vec![
        n.add(b, n.add(b, line[0], sum), wide_sum),
        n.mul_add(b, wide_difference, 2, difference),
        n.mul_add(b, wide_sum, 4, sum),
        n.mul_add(b, wide_difference, 8, n.add(b, difference, line[5])),
    ]
}
