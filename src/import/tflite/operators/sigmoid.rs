//! The logistic function and the hyperbolic tangent.

use super::operands::{operand_type, real_function};
use super::prelude::*;
use crate::import::tflite::fixed_math::{
    exp, one_minus_over_one_plus, one_over_one_plus, shl, shr, shr_rounded, tabulate,
};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("LOGISTIC", 3, |b, n| Sigmoid::Logistic.import(b, n)),
    Operator::new("TANH", 3, |b, n| Sigmoid::Tanh.import(b, n)),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sigmoid {
    Logistic,
    Tanh,
}

impl Sigmoid {
    fn import(self, b: &Builder, n: &Node) -> Result<Value> {
        let x = n.input(0)?;
        let element = operand_type(n, &[F32, I8, U8, I16])?;
        if matches!(element, F32 | U8) {
            return real_function(b, n, |x| self.of_floats(b, x));
        }
        let (steps, zero_point) = match (element, self) {
            (I8, Self::Logistic) => (256.0, -128),
            (I8, Self::Tanh) => (128.0, 0),
            _ => (32768.0, 0),
        };
        let from = n.input_quantization(0)?;
        let to = n.output_quantization()?;
        let is_standard = (to.scale * steps - 1.0).abs() < 0.01 && to.zero_point == zero_point;
        ensure!(is_standard, "its output must have the scale 1/{steps} and the zero point {zero_point}");
        if element == I8 {
            return tabulate(b, x, from.zero_point, |steps| self.of_bytes(b, steps, from.scale));
        }
        ensure!(from.zero_point == 0, "its input must have the zero point 0");
        // The reference takes a scale that is nearly one of these for the power of two itself.
        let powers = if self == Self::Tanh { &[-12, -11][..] } else { &[-12] };
        let power = powers.iter().find(|&&power| (from.scale.log2() - power as f32).abs() < 1e-3);
        b.cast(self.of_words(b, b.cast(x, I32)?, power.map_or(from.scale, |&power| libm::ldexpf(1.0, power)))?, I16)
    }

    pub fn of_floats(self, b: &Builder, x: Value) -> Result<Value> {
        b.unary(if self == Self::Tanh { ScalarOp::Tanh } else { ScalarOp::Sigmoid }, x)
    }

    /// The `i8` results for multiples of `scale`, through fixed-point numbers with 4 integer bits.
    fn of_bytes(self, b: &Builder, steps: Value, scale: f32) -> Result<Value> {
        let multiplier = Multiplier::new(f64::from(scale) * f64::from(1 << 27))?;
        let radius = (15 << 27) >> multiplier.exponent.max(0);
        let x = rescale(b, steps, &[multiplier])?;
        let falling = b.sub(0, b.unary(ScalarOp::Abs, x)?)?;
        let is_negative = b.less(x, 0)?;
        let code = match self {
            Self::Logistic => {
                let y = one_over_one_plus(b, exp(b, falling, 4)?)?;
                b.sub(shr_rounded(b, b.select(is_negative, b.sub(i32::MAX, y)?, y)?, 23)?, 128)?
            }
            Self::Tanh => {
                let y = one_minus_over_one_plus(b, exp(b, falling, 5)?)?;
                shr_rounded(b, b.select(is_negative, b.sub(0, y)?, y)?, 24)?
            }
        };
        let code = b.select(b.less(steps, radius)?, b.min(code, 127)?, 127)?;
        b.cast(b.select(b.less(-radius, steps)?, code, -128)?, I8)
    }

    /// The results in steps of `2^-15`, for 16-bit multiples of `scale`. Both are held in `i32`.
    pub fn of_words(self, b: &Builder, steps: Value, scale: f32) -> Result<Value> {
        let mut multiplier = f64::from(scale) * 3.0 * 4096.0;
        let mut shift = 0;
        ensure!(multiplier < 65536.0, "the scale {scale} is out of range");
        while multiplier <= 32767.0 / 2.0 && shift <= 30 {
            multiplier *= 2.0;
            shift += 1;
        }
        let x = shr(b, b.add(b.mul(steps, multiplier as i32)?, (1i64 << shift) / 2)?, shift)?;
        // `tanh(x)` is `2 * logistic(2 * x) - 1`, so it reads the same table at twice the pace.
        let (bits, limit) = if self == Self::Tanh { (8, 0xffff << 8) } else { (9, 0x7fff << 10) };
        let magnitude = b.unary(ScalarOp::Abs, x)?;
        let index = shr(b, magnitude, bits)?;
        let table = b.constant(Tensor::vector(&LOGISTIC))?;
        let entry = |index: Value| b.gather(table, &[b.cast(index, I64)?]);
        let low = entry(index)?;
        let high = entry(b.add(index, 1)?)?;
        let between = b.add(shl(b, low, bits)?, b.mul(b.and(magnitude, (1 << bits) - 1)?, b.sub(high, low)?)?)?;
        let y = b.select(b.less(index, 255)?, between, limit)?;
        let y = b.select(b.less(x, 0)?, b.sub((1 << (16 + bits)) - 1, y)?, y)?;
        match self {
            Self::Logistic => shr(b, b.add(y, 1 << 9)?, 10),
            Self::Tanh => shr(b, b.add(y, (1 << 7) - (1 << 23))?, 8),
        }
    }
}

/// The reference's values of `65536 * logistic(i / 24)`, which are not all the nearest integers.
const LOGISTIC: [i32; 256] = [
    32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498, 40149, 40794, 41432, 42064, 42688,
    43304, 43912, 44511, 45102, 45683, 46255, 46817, 47369, 47911, 48443, 48964, 49475, 49975, 50464, 50942, 51409,
    51865, 52311, 52745, 53169, 53581, 53983, 54374, 54755, 55125, 55485, 55834, 56174, 56503, 56823, 57133, 57433,
    57724, 58007, 58280, 58544, 58800, 59048, 59288, 59519, 59743, 59959, 60168, 60370, 60565, 60753, 60935, 61110,
    61279, 61441, 61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666, 62778, 62886, 62990, 63090, 63186,
    63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835, 63903, 63968, 64030, 64090, 64148, 64204, 64257, 64308,
    64357, 64405, 64450, 64494, 64536, 64576, 64614, 64652, 64687, 64721, 64754, 64786, 64816, 64845, 64873, 64900,
    64926, 64950, 64974, 64997, 65019, 65039, 65060, 65079, 65097, 65115, 65132, 65149, 65164, 65179, 65194, 65208,
    65221, 65234, 65246, 65258, 65269, 65280, 65291, 65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360, 65367,
    65374, 65381, 65387, 65393, 65399, 65404, 65410, 65415, 65420, 65425, 65429, 65433, 65438, 65442, 65445, 65449,
    65453, 65456, 65459, 65462, 65465, 65468, 65471, 65474, 65476, 65479, 65481, 65483, 65485, 65488, 65489, 65491,
    65493, 65495, 65497, 65498, 65500, 65501, 65503, 65504, 65505, 65507, 65508, 65509, 65510, 65511, 65512, 65513,
    65514, 65515, 65516, 65517, 65517, 65518, 65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524,
    65525, 65525, 65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529, 65529, 65529, 65530, 65530,
    65530, 65530, 65531, 65531, 65531, 65531, 65531, 65532, 65532, 65532, 65532, 65532, 65532, 65533, 65533, 65533,
    65533, 65533, 65533, 65533, 65533, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65535,
];
