//! Arithmetic on single elements that follow from sizes. A result is given only where it is exactly what a run computes.

use crate::graph::{Op, ReduceOp, ScalarOp};
use crate::interpret::evaluate;
use crate::size::Size;
use crate::tensor::{ElementType, Scalar, Tensor, TensorType};

/// The greatest magnitude of an open integer. Beyond it, arithmetic on sizes could saturate.
const MAX_INTEGER: i64 = 1 << 60;

/// The greatest denominator of a float constant that is taken for a fraction.
const MAX_DENOMINATOR: i64 = 1 << 16;

/// The most atoms in an expression that is followed further.
const MAX_ATOMS: usize = 256;

#[derive(Clone, Debug)]
pub(super) enum Number {
    Constant(Scalar),
    /// A numerator over a positive denominator. Unless that is a power of two, the float is only near this.
    Fraction(Size, i64),
}

impl From<Scalar> for Number {
    fn from(scalar: Scalar) -> Self {
        Self::Constant(scalar)
    }
}

impl From<Size> for Number {
    fn from(size: Size) -> Self {
        Self::Fraction(size, 1)
    }
}

/// What a reduction of `bool` combines with.
pub(super) fn logical(op: ReduceOp) -> ScalarOp {
    if op == ReduceOp::Min { ScalarOp::And } else { ScalarOp::Or }
}

impl Number {
    pub fn scalar(&self) -> Option<Scalar> {
        if let Self::Constant(scalar) = self { Some(*scalar) } else { None }
    }

    pub fn integer(&self) -> Option<Size> {
        self.fraction().filter(|(_, denominator)| *denominator == 1).map(|(size, _)| size)
    }

    fn fraction(&self) -> Option<(Size, i64)> {
        match *self {
            Self::Constant(Scalar::Int(integer)) => Some((i64::try_from(integer).ok()?.into(), 1)),
            Self::Constant(Scalar::Float(float)) => {
                let mut denominators = (0..=MAX_DENOMINATOR.ilog2()).map(|bit| 1i64 << bit);
                let denominator = denominators.find(|&denominator| (float * denominator as f64).fract() == 0.0)?;
                (float.abs() < 1e12).then(|| (((float * denominator as f64) as i64).into(), denominator))
            }
            Self::Fraction(ref size, denominator) => Some((size.clone(), denominator)),
        }
    }

    /// `op` on `operands` of type `from`, which gives `to`.
    pub fn apply(op: ScalarOp, from: ElementType, to: ElementType, operands: &[Self]) -> Option<Self> {
        if let Some(scalars) = operands.iter().map(Self::scalar).collect::<Option<Vec<_>>>() {
            let tensors: Vec<Tensor> = scalars.into_iter().map(|scalar| Tensor::scalar(from, scalar)).collect();
            return Some(evaluate(&Op::Map(op), &TensorType::new(to, []), &tensors).ok()?.reader()(0).into());
        }
        let fractions = operands.iter().map(Self::fraction).collect::<Option<Vec<_>>>()?;
        let (size, denominator) = match &fractions[..] {
            [(x, denominator)] => unary(op, to, x, *denominator)?,
            // All the roundings of a fraction that whole numbers are added to stay below its last place.
            [x, y] if matches!(op, ScalarOp::Add | ScalarOp::Sub) && (x.1 == 1 || y.1 == 1) => binary(op, from, x, y)?,
            all if all.iter().any(|(_, denominator)| !denominator.unsigned_abs().is_power_of_two()) => return None,
            [x, y] => binary(op, from, x, y)?,
            [(condition, 1), (x, 1), (y, 1)]
                if x.least().min(y.least()) >= -MAX_INTEGER && x.most().max(y.most()) <= MAX_INTEGER =>
            {
                (condition.select(x, y), 1)
            }
            _ => return None,
        };
        Self::held_by(to, size, denominator)
    }

    /// The fraction, if `element` holds each of its values.
    fn held_by(element: ElementType, size: Size, denominator: i64) -> Option<Self> {
        let (size, denominator) = size.exactly_over(denominator).map_or((size, denominator), |whole| (whole, 1));
        let (low, high) = match element {
            ElementType::F32 => (-1 << 23, 1 << 23),
            ElementType::F64 => (-1 << 52, 1 << 52),
            _ if element.is_float() => return None,
            _ => (Scalar::lowest(element).to_f64() as i64, Scalar::highest(element).to_f64() as i64),
        };
        let fits =
            low.max(-MAX_INTEGER) <= size.least() && size.most() <= high.min(MAX_INTEGER) && denominator <= 1 << 23;
        (fits && size.index().atoms() <= MAX_ATOMS).then(|| match size.number() {
            Some(number) if denominator == 1 => Self::Constant(Scalar::from(number).cast(element)),
            Some(number) => Self::Constant(Scalar::from(number as f64 / denominator as f64).cast(element)),
            None => Self::Fraction(size, denominator),
        })
    }
}

/// The quotient that rounds toward zero, by a positive divisor.
fn truncated(x: &Size, divisor: &Size) -> Size {
    x.positive().quotient(divisor) - (-x).positive().quotient(divisor)
}

fn magnitude(x: &Size) -> Size {
    x.positive() * 2 - x
}

/// A rounded float lies on the same side of each whole number as its fraction, since the numerator is small.
fn unary(op: ScalarOp, to: ElementType, x: &Size, denominator: i64) -> Option<(Size, i64)> {
    use ScalarOp::*;
    Some(match op {
        Neg => (-x, denominator),
        Abs => (magnitude(x), denominator),
        Floor => (x.quotient(denominator), 1),
        Ceil => (x.div_ceil(denominator), 1),
        Round if denominator == 1 => (x.clone(), 1),
        Not if to == ElementType::Bool => (-x + 1, 1),
        Cast(ElementType::Bool) => (magnitude(x).indicator(), 1),
        Cast(_) if to.is_float() => (x.clone(), denominator),
        Cast(_) => (truncated(x, &denominator.into()), 1),
        _ => return None,
    })
}

fn binary(
    op: ScalarOp,
    element: ElementType,
    (x, below): &(Size, i64),
    (y, under): &(Size, i64),
) -> Option<(Size, i64)> {
    use ScalarOp::*;
    let common = *below.max(under);
    let (a, b) = (x * (common / below), y * (common / under));
    let is_bool = element == ElementType::Bool;
    Some(match op {
        Add => (a + b, common),
        Sub => (a - b, common),
        Mul => (x * y, below * under),
        Min => (a.min(b), common),
        Max => (a.max(b), common),
        Pow if *under == 1 && *y == 2 => (x * x, below * below),
        Div if element.is_float()
            && let Some(divisor @ 1..) = b.number() =>
        {
            (a, divisor)
        }
        Div if element.is_float()
            && b.least() > 0
            && let Some(whole) = a.exactly_over(&b) =>
        {
            (whole, 1)
        }
        // Integers give 0 for a divisor of 0.
        Div if !element.is_float() && y.least() >= 0 => (y.select(truncated(x, y), 0), 1),
        Rem if !element.is_float() && y.least() > 0 => (x - truncated(x, y) * y, 1),
        Equal => (-magnitude(&(a - b)).indicator() + 1, 1),
        Less => ((b - a).indicator(), 1),
        LessEqual => ((b - a + 1).indicator(), 1),
        And if is_bool => (a.min(b), 1),
        Or if is_bool => (a.max(b), 1),
        Xor if is_bool => (magnitude(&(a - b)), 1),
        _ => return None,
    })
}
