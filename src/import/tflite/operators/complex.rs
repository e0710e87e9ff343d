//! The Fourier transform, and the ways from its complex numbers back to real ones.

use super::arguments::sizes;
use super::operands::operand_type;
use super::prelude::*;
use crate::import::fourier::{self, Direction, LONG_TRANSFORMS, along_axis, checked_length, resized};
use crate::import::tflite::node::Part::{Imaginary, Real};
use ElementType::F32;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("COMPLEX_ABS", 1, magnitude).complex(),
    Operator::new("IMAG", 1, |_, n| n.input_part(0, Imaginary)).complex(),
    Operator::new("REAL", 1, |_, n| n.input_part(0, Real)).complex(),
    Operator::new("RFFT2D", 1, rfft2d).complex().limits(LONG_TRANSFORMS),
];

/// The last two axes are cut or padded to the lengths of the transform. Converters give one axis a height of 1.
fn rfft2d(b: &Builder, n: &Node) -> Result<Value> {
    operand_type(n, &[F32])?;
    let x = n.input(0)?;
    let rank = b.rank(x);
    ensure!(rank >= 2, "its input must have two axes or more, unlike {}", b.ty(x));
    let [height, width] = &sizes(b, n, 1)?[..] else { bail!("it needs the lengths of two transforms") };
    let [height, width] = [checked_length(b, height)?, checked_length(b, width)?];
    let across = |x| fourier::half_spectrum(b, resized(b, x, &width)?);
    let down = |x| {
        let x = resized(b, x, &height)?;
        if height == 1 { Ok(x) } else { fourier::transform(b, x, Direction::Forward) }
    };
    let lines = along_axis(b, b.unsqueeze(x, rank)?, rank - 1, across)?;
    let is_done = height == 1 && b.extent(x, rank - 2)? == 1;
    n.part.of(b, if is_done { lines } else { along_axis(b, lines, rank - 2, down)? })
}

/// Parts whose squares would leave the range of `f32` are first scaled by a power of two.
fn magnitude(b: &Builder, n: &Node) -> Result<Value> {
    let [real, imaginary] = [n.input_part(0, Real)?, n.input_part(0, Imaginary)?];
    let larger = b.max(b.unary(ScalarOp::Abs, real)?, b.unary(ScalarOp::Abs, imaginary)?)?;
    let power = |exponent: i32| b.scalar(F32, libm::ldexp(1.0, exponent));
    let factor = |exponent: i32| {
        let unless_large = b.select(b.less(larger, power(-50)?)?, power(exponent)?, 1)?;
        b.select(b.less(power(50)?, larger)?, power(-exponent)?, unless_large)
    };
    let square = |part: Value| b.mul(part, factor(90)?).and_then(|scaled| b.mul(scaled, scaled));
    b.mul(b.unary(ScalarOp::Sqrt, b.add(square(real)?, square(imaginary)?)?)?, factor(-90)?)
}

/// A part of the product of the two inputs.
pub(super) fn product(b: &Builder, n: &Node) -> Result<Value> {
    let term = |first, second| b.mul(n.input_part(0, first)?, n.input_part(1, second)?);
    match n.part {
        Real => b.sub(term(Real, Real)?, term(Imaginary, Imaginary)?),
        Imaginary => b.add(term(Real, Imaginary)?, term(Imaginary, Real)?),
    }
}
