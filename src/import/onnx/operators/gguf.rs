//! `DequantizePacked`: the block formats of GGUF files.
//!
//! A format is a function from the bytes of all blocks, one block to a row, to their values. Every tensor in between
//! has a row for each block too.

use std::ops::Range;

use super::prelude::*;

use crate::tensor::ElementType::{F8E4M3FN, F8E8M0, F16, F32, I8, I32, U8, U16};
use crate::tensor::power_of_two;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("DequantizePacked", 29, dequantize_packed).limits("No iq1, iq2 or iq3 formats")];

/// The values and the bytes in a block, and how to decode it.
type Format = (usize, usize, fn(&Blocks) -> Result<Value>);

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q1_0", (128, 18, |x| x.scaled(x.half(0)?, x.b.sub(x.b.mul(x.fields(2..18, 1, 1)?, 2)?, 1)?))),
    ("gguf:q2_0", (64, 18, |x| x.scaled(x.half(0)?, x.b.sub(x.fields(2..18, 2, 1)?, 1)?))),
    ("gguf:q4_0", (32, 18, |x| x.scaled(x.half(0)?, x.b.sub(x.fields(2..18, 4, 16)?, 8)?))),
    ("gguf:q4_1", (32, 20, |x| x.b.add(x.scaled(x.half(0)?, x.fields(4..20, 4, 16)?)?, x.half(2)?))),
    ("gguf:q5_0", (32, 22, |x| x.scaled(x.half(0)?, x.b.sub(five_bits(x, 2)?, 16)?))),
    ("gguf:q5_1", (32, 24, |x| x.b.add(x.scaled(x.half(0)?, five_bits(x, 4)?)?, x.half(2)?))),
    ("gguf:q8_0", (32, 34, |x| x.scaled(x.half(0)?, x.signed(2..34)?))),
    ("gguf:q8_1", (32, 36, |x| x.scaled(x.half(0)?, x.signed(4..36)?))),
    ("gguf:q2_k", (256, 84, q2_k)),
    ("gguf:q3_k", (256, 110, q3_k)),
    ("gguf:q4_k", (256, 144, |x| with_six_bit_scales(x, x.fields(16..144, 4, 32)?))),
    ("gguf:q5_k", (256, 176, q5_k)),
    ("gguf:q6_k", (256, 210, q6_k)),
    ("gguf:q8_k", (256, 292, |x| x.scaled(x.b.unary(ScalarOp::Bitcast(F32), x.word(0..4)?)?, x.signed(4..260)?))),
    ("gguf:iq4_nl", (32, 18, |x| x.scaled(x.half(0)?, x.look_up(&IQ4, x.fields(2..18, 4, 16)?)?))),
    ("gguf:iq4_xs", (256, 136, iq4_xs)),
    ("gguf:tq1_0", (256, 54, tq1_0)),
    ("gguf:tq2_0", (256, 66, |x| x.scaled(x.half(64)?, x.b.sub(x.fields(0..64, 2, 32)?, 1)?))),
    ("gguf:mxfp4", (32, 17, mxfp4)),
    ("gguf:nvfp4", (64, 36, nvfp4)),
];

const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the value of each `f4e2m1`.
const DOUBLED_FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn dequantize_packed(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = n.attribute::<Vec<usize>>("shape")?;
    let to = n.attribute_or("output_dtype", F32)?;
    ensure!(!n.attribute::<&str>("format")?.is_empty(), "the attribute \"format\" is empty");
    let (values, size, decode) = n.choice("format", FORMATS)?;
    ensure!(to.is_float() && to.bits() >= 16, "it cannot give {to}: output_dtype must name a wider float");
    let has_whole_blocks = shape.last().is_some_and(|row| row.is_multiple_of(values));
    ensure!(has_whole_blocks, "the rows of the shape {shape:?} are not whole blocks of {values}");
    let count = TensorType::new(to, &shape[..]).len() / values;
    let needed = TensorType::new(U8, [count.saturating_mul(size)]);
    ensure!(b.ty(x) == needed, "the shape {shape:?} is packed into {needed}, not {}", b.ty(x));
    let blocks = Blocks { b, count, bytes: b.reshape(x, &[count, size])? };
    b.narrow(b.reshape(decode(&blocks)?, &shape)?, to)
}

struct Blocks<'a> {
    b: &'a Builder,
    count: usize,
    bytes: Value,
}

impl Blocks<'_> {
    fn unsigned(&self, range: Range<usize>) -> Result<Value> {
        self.b.cast(self.b.slice(self.bytes, 1, range)?, I32)
    }

    fn signed(&self, range: Range<usize>) -> Result<Value> {
        self.b.cast(self.b.slice(self.bytes, 1, range)?, I8)
    }

    /// Up to four bytes as a little-endian `i32`.
    fn word(&self, mut range: Range<usize>) -> Result<Value> {
        let zero = self.b.scalar(I32, 0)?;
        range.try_rfold(zero, |high, at| self.joined(self.unsigned(at..at + 1)?, 8, high))
    }

    /// The `f16` at this offset, widened.
    fn half(&self, at: usize) -> Result<Value> {
        self.b.widen(self.b.unary(ScalarOp::Bitcast(F16), self.b.cast(self.word(at..at + 2)?, U16)?)?)
    }

    /// Each run of `run` bytes times each of `factors` in turn, modulo 256.
    fn multiples(&self, range: Range<usize>, run: usize, factors: &[i32]) -> Result<Value> {
        let b = self.b;
        let length = range.len();
        let runs = b.reshape(self.unsigned(range)?, &[self.count, length / run, 1, run])?;
        let products = b.mul(runs, b.unsqueeze(b.constant(Tensor::vector(factors))?, 1)?)?;
        b.reshape(b.and(products, 255)?, &[self.count, length * factors.len()])
    }

    /// Fields of `bits` bits. Each run of `run` bytes gives the lowest field of all its bytes, then the next.
    fn fields(&self, range: Range<usize>, bits: usize, run: usize) -> Result<Value> {
        let to_the_top: Vec<i32> = (0..8).step_by(bits).rev().map(|shift| 1 << shift).collect();
        self.shifted_down(self.multiples(range, run, &to_the_top)?, 8 - bits as i32)
    }

    fn shifted_down(&self, x: Value, bits: i32) -> Result<Value> {
        self.b.map(ScalarOp::Shr, &[x.into(), bits.into()])
    }

    /// `high` above the `bits` bits of `low`.
    fn joined(&self, low: Value, bits: u32, high: Value) -> Result<Value> {
        self.b.or(low, self.b.mul(high, 1 << bits)?)
    }

    fn look_up(&self, table: &[i8], codes: Value) -> Result<Value> {
        self.b.take(self.b.constant(Tensor::vector(table))?, 0, self.b.cast(codes, ElementType::I64)?)
    }

    /// `scales` repeated to the length of `like`, so that each serves an equal part of it.
    fn spread(&self, scales: Value, like: Value) -> Result<Value> {
        self.b.repeat_each(scales, 1, self.b.fixed_shape(like)?[1] / self.b.fixed_shape(scales)?[1])
    }

    fn scaled(&self, scales: Value, integers: Value) -> Result<Value> {
        self.b.mul(self.spread(scales, integers)?, self.b.cast(integers, F32)?)
    }

    /// `codes` times their scales, less their minimums. The two `f16` at `at` are the units of both.
    fn affine(&self, at: usize, [scales, minimums]: [Value; 2], codes: Value) -> Result<Value> {
        let minimums = self.spread(self.scaled(self.half(at + 2)?, minimums)?, codes)?;
        self.b.sub(self.scaled(self.scaled(self.half(at)?, scales)?, codes)?, minimums)
    }
}

/// The 32 high bits at `at`, above the nibbles that follow them.
fn five_bits(x: &Blocks, at: usize) -> Result<Value> {
    x.joined(x.fields(at + 4..at + 20, 4, 16)?, 4, x.fields(at..at + 4, 1, 1)?)
}

fn q2_k(x: &Blocks) -> Result<Value> {
    let pairs = x.unsigned(0..16)?;
    x.affine(80, [x.b.and(pairs, 15)?, x.shifted_down(pairs, 4)?], x.fields(16..80, 2, 32)?)
}

fn q3_k(x: &Blocks) -> Result<Value> {
    let scales = x.b.sub(x.joined(x.fields(96..104, 4, 8)?, 4, x.fields(104..108, 2, 4)?)?, 32)?;
    let codes = x.b.sub(x.joined(x.fields(32..96, 2, 32)?, 2, x.fields(0..32, 1, 32)?)?, 4)?;
    x.scaled(x.scaled(x.half(108)?, scales)?, codes)
}

fn q5_k(x: &Blocks) -> Result<Value> {
    with_six_bit_scales(x, x.joined(x.fields(48..176, 4, 32)?, 4, x.fields(16..48, 1, 32)?)?)
}

/// Twelve bytes hold eight scales and eight minimums. The last four of each keep their top bits above the first four.
fn with_six_bit_scales(x: &Blocks, codes: Value) -> Result<Value> {
    let nibbles = x.fields(12..16, 4, 4)?;
    let eight = |at: usize| {
        let first = x.unsigned(4 + at..8 + at)?;
        let last = x.joined(x.b.slice(nibbles, 1, at..at + 4)?, 4, x.shifted_down(first, 6)?)?;
        x.b.concat(&[x.b.and(first, 63)?, last], 1)
    };
    x.affine(0, [eight(0)?, eight(4)?], codes)
}

fn q6_k(x: &Blocks) -> Result<Value> {
    let codes = x.b.sub(x.joined(x.fields(0..128, 4, 64)?, 4, x.fields(128..192, 2, 32)?)?, 32)?;
    x.scaled(x.scaled(x.half(208)?, x.signed(192..208)?)?, codes)
}

fn iq4_xs(x: &Blocks) -> Result<Value> {
    let scales = x.b.sub(x.joined(x.fields(4..8, 4, 1)?, 4, x.fields(2..4, 2, 1)?)?, 32)?;
    x.scaled(x.scaled(x.half(0)?, scales)?, x.look_up(&IQ4, x.fields(8..136, 4, 16)?)?)
}

/// Each byte is a fraction of 256 whose leading ternary digits are the codes.
fn tq1_0(x: &Blocks) -> Result<Value> {
    let run =
        |range: Range<usize>, digits: usize| x.multiples(range.clone(), range.len(), &[1, 3, 9, 27, 81][..digits]);
    let fractions = x.b.concat(&[run(0..32, 5)?, run(32..48, 5)?, run(48..52, 4)?], 1)?;
    x.scaled(x.half(52)?, x.b.sub(x.shifted_down(x.b.mul(fractions, 3)?, 8)?, 1)?)
}

/// Half of each scale of type `element`, to go with [`DOUBLED_FP4`].
fn halved(x: &Blocks, codes: Value, element: ElementType) -> Result<Value> {
    x.b.mul(x.b.widen(x.b.unary(ScalarOp::Bitcast(element), x.b.cast(codes, U8)?)?)?, 0.5)
}

fn mxfp4(x: &Blocks) -> Result<Value> {
    let code = x.unsigned(0..1)?;
    // GGUF has no NaN here: the powers go on.
    let scale = x.b.select(x.b.equal(code, 255)?, power_of_two(254), halved(x, code, F8E8M0)?)?;
    x.scaled(scale, x.look_up(&DOUBLED_FP4, x.fields(1..17, 4, 16)?)?)
}

fn nvfp4(x: &Blocks) -> Result<Value> {
    let b = x.b;
    let codes = x.unsigned(0..4)?;
    // GGUF ignores the sign, and reads the two NaNs as 0 and as the number after the greatest.
    let scales = b.select(b.equal(codes, 255)?, 240, halved(x, b.and(codes, 127)?, F8E4M3FN)?)?;
    x.scaled(b.select(b.equal(codes, 127)?, 0, scales)?, x.look_up(&DOUBLED_FP4, x.fields(4..36, 4, 8)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::onnx::testing::*;

    fn decoding(format: &'static str, bytes: &[u8], count: usize) -> TestModel {
        let model = TestModel::new(29).input("x", Tensor::vector(bytes)).node("DequantizePacked", &["x"], &["y"]);
        model.with("format", format).with("shape", [count as i64])
    }

    /// The sums are those of ONNX's reference implementation. Weighting by position catches a wrong order.
    #[test]
    fn each_format_decodes_a_known_block() {
        let sums: [f64; FORMATS.len()] = [
            0.23169708251953125,
            -0.18415546417236328,
            0.20519399642944336,
            -112728.87716674805,
            0.19043970108032227,
            -112730.06811523438,
            -0.8541097640991211,
            -1.6628637313842773,
            -359722.4966201782,
            264.36181640625,
            198898264.34448242,
            198896509.40893555,
            -139221633.6875,
            -8.608218548669933e20,
            2.7981247901916504,
            1125.0193920135498,
            15.919677734375,
            495.0643005371094,
            9.234375,
            46789.0625,
        ];
        for (&(name, (values, size, _)), expected) in FORMATS.iter().zip(sums) {
            let bytes: Vec<u8> = (0..size).map(|i| ((i * i * 7 + i * 11 + 122) % 251) as u8).collect();
            let y = decoding(name, &bytes, values).value("y");
            let sum: f64 = y.scalars().zip(1..).map(|(y, weight)| y.to_f64() * f64::from(weight)).sum();
            assert_eq!(sum, expected, "{name}");
        }
    }

    #[test]
    fn other_formats_and_sizes_are_refused() {
        decoding("gguf:iq1_s", &[0; 50], 256).refuses("y", "must be one of");
        decoding("gguf:q4_0", &[0; 17], 32).refuses("y", "is packed into u8[18]");
        decoding("gguf:q4_0", &[0; 18], 33).refuses("y", "whole blocks of 32");
    }
}
