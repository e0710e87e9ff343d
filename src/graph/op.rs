//! The operations: a few primitives, and composites that are defined by their expansion into primitives.

use std::sync::Arc;

use castnet_runtime_stub::abi::Status;

use super::{Coding, Graph, View};
use crate::size::{Shape, Size, Variable};
use crate::tensor::{ElementType, Scalar, Tensor};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// A value that the graph's caller supplies.
    Parameter,
    Constant(Literal),
    /// The `i64` vector 0, 1, 2, ... of this length.
    Iota(Size),
    /// An open size, as an `i64` scalar.
    Size(Size),
    /// `(x)` makes the `i64` scalar `x` the value of a variable, or stops the run if it is outside that one's range. Its own
    /// value is only a token.
    Define(Variable),
    /// A scalar operation on the elements of operands that all have one shape.
    Map(ScalarOp),
    /// `(x)`, or `(x, fill)` with a scalar to read where the view leaves `x`.
    View(View),
    /// `(x)`: the adjoint of a view whose shape is that of `x`. Each element of `x` is added to the element of a
    /// zero tensor of `shape` that the view would read, or dropped if there is none.
    Unview {
        view: View,
        shape: Shape,
    },
    /// The same elements in the same row-major order.
    Reshape(Shape),
    Concat {
        axis: usize,
    },
    /// Combines the elements along `axes`, which are ascending, and drops those axes.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
    /// `([batch.., m, k], [batch.., k, n])` gives `[batch.., m, n]`. Bytes times `i8` give `i32`.
    Dot,
    /// `(data, i0, i1, ..)` gives `data[i0, i1, ..]`. There is one `i64` tensor for each axis of `data`, and all have
    /// the result's shape. An index outside its axis is clamped.
    Gather,
    /// `(data, updates, i0, i1, ..)` gives `data` after `data[i0, i1, ..]` has been combined with, or replaced by, each
    /// update in row-major order. The indices are as for `Gather`, with the shape of `updates`.
    Scatter(Option<ReduceOp>),
    /// Combines each element with all those before it along `axis`.
    Cumulate {
        op: ReduceOp,
        axis: usize,
    },
    /// The first `count` of the `i64` positions that sort along `axis`. The sort is stable, and NaN is the greatest value.
    Sort {
        axis: usize,
        order: Order,
        count: Size,
    },
    /// `(condition, captured..)`. Both graphs take the captured values.
    If {
        then: Arc<Graph>,
        otherwise: Arc<Graph>,
    },
    Loop(Loop),
    /// One of the results of an `If` or a `Loop`, whose own value is only a token.
    Result(usize),
    /// `(ok, x)` gives `x`, or stops the run unless the scalar `ok` is true.
    Check(Status),

    /// `([n, c, space..], [m, c / groups, taps..])` gives `[n, m, space..]`. The types are as for `Dot`. A third
    /// operand is a scalar to pad the input with, in place of 0.
    Conv {
        window: Vec<WindowAxis>,
        groups: usize,
        border: Border,
    },
    /// Combines each window of `[n, c, space..]`. Padding takes no part.
    Pool {
        op: ReduceOp,
        window: Vec<WindowAxis>,
    },
    Softmax {
        axis: usize,
    },
    /// Scales to unit size along `axis`. `epsilon` holds the bits of an `f64`.
    Normalize {
        kind: Normalization,
        axis: usize,
        epsilon: u64,
    },
    Attention(Attention),
    /// `(codes, scales, zeros)` is [`dequantize_blocks`](super::Builder::dequantize_blocks), and `(floats)` widens `f16`
    /// or `bf16` to `f32`.
    Dequantize(Coding),
}

impl Op {
    /// Whether elementwise nodes that follow this one can run on its results before they are stored.
    pub fn takes_epilogue(&self) -> bool {
        use Op::*;
        let is_product = matches!(self, Dot | Conv { .. } | Attention(_));
        is_product || matches!(self, Pool { .. } | Reduce { .. } | Softmax { .. } | Normalize { .. })
    }

    /// Whether this only rearranges its one operand, so that a reader can index the operand instead.
    pub fn is_movement(&self, operands: usize) -> bool {
        matches!(self, Self::View(_) | Self::Reshape(_)) && operands == 1
    }
}

/// What a convolution's taps in the padding do. These differ only where a weight is not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Border {
    /// They multiply the padding, so an infinite weight gives NaN.
    Filled,
    /// They take no part, as in a transposed convolution, whose definition has no padded input.
    Absent,
    /// Whichever is cheaper, as in a step of training, which such a weight ends anyway.
    Either,
}

/// A constant, with the name that the model gave it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Literal {
    pub tensor: Tensor,
    pub name: Option<Arc<str>>,
}

/// `(proceed, carried.., captured..)` runs `body` while `proceed` is true, at most `limit` times.
///
/// The body takes `(iteration, carried.., captured..)` and gives `(proceed, carried.., stacked..)`. The loop's
/// results are the last carried values, then each stacked value with a new first axis of extent `limit`, which is
/// zero from the first iteration that did not run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    pub body: Arc<Graph>,
    pub carried: usize,
    pub limit: Size,
}

/// `(queries, keys, values, bias, kept, fill, reach)` gives `softmax(select(kept, scale * queries·keys + bias, fill))·values`.
///
/// The products are `Dot`s, so the keys are columns. The softmax is along the last axis, and the next three operands
/// have its shape. `reach` has an `i32` for each query, and is only a promise: from that key on, the mask leaves no weight. A
/// kernel need not read those keys and their values, so a NaN among them may not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    /// The bits of an `f64`.
    pub scale: u64,
    /// The same. With it, `cap * tanh(scale * queries·keys)` takes the place of the scaled product.
    pub cap: Option<u64>,
    pub nan_weights: NanWeights,
}

/// What becomes of the NaNs that a softmax gives for a row that is masked whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NanWeights {
    Kept,
    Zeroed,
}

/// An operation on single elements. No operation traps, and integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScalarOp {
    /// `-x`
    Neg,
    /// `|x|`
    Abs,
    /// The square root of a float.
    Sqrt,
    /// Rounds a float down.
    Floor,
    /// Rounds a float up.
    Ceil,
    /// Rounds a float to the nearest integer, ties to even.
    Round,
    /// `e^x`
    Exp,
    /// `e^x - 1`, accurate near zero.
    Expm1,
    /// The natural logarithm.
    Log,
    /// `log(1 + x)`, accurate near zero.
    Log1p,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + e^-x)`
    Sigmoid,
    /// The error function.
    Erf,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The arc tangent.
    Atan,
    /// Inverts a `bool`, or each bit of an integer.
    Not,
    /// `x + y`
    Add,
    /// `x - y`
    Sub,
    /// `x * y`
    Mul,
    /// `(x * y + 2^30) >> 31` on `i32`, with an exact product: the rounded product of two fixed-point fractions.
    MulFixed,
    /// `x / y`. Integers round toward zero, and give 0 if `y` is 0.
    Div,
    /// The remainder of a division that rounds toward zero. Integers give 0 if `y` is 0.
    Rem,
    /// The lesser, or NaN if either is. Of two zeros it is either.
    Min,
    /// The greater, or NaN if either is. Of two zeros it is either.
    Max,
    /// `x^y`. For integers a negative power is rounded toward zero, and is 0 if `x` is 0.
    Pow,
    /// Logical or bitwise and.
    And,
    /// Logical or bitwise or.
    Or,
    /// Logical or bitwise exclusive or.
    Xor,
    /// `x << y`. A count that is negative, or not below the width, shifts every bit out.
    Shl,
    /// `x >> y`, keeping the sign of a signed type. Counts are as for `Shl`.
    Shr,
    /// `x == y`
    Equal,
    /// `x < y`
    Less,
    /// `x <= y`
    LessEqual,
    /// `if x { y } else { z }`
    Select,
    /// Converts. Integers wrap; a float becomes an integer by rounding toward zero and saturating, with NaN as 0.
    Cast(ElementType),
    /// Reads the same bits as another type of the same width.
    Bitcast(ElementType),
}

impl ScalarOp {
    pub(crate) fn arity(self) -> usize {
        use ScalarOp::*;
        match self {
            Neg | Abs | Sqrt | Floor | Ceil | Round | Exp | Expm1 | Log | Log1p | Tanh | Sigmoid | Erf | Sin | Cos
            | Atan | Not | Cast(_) | Bitcast(_) => 1,
            Add | Sub | Mul | MulFixed | Div | Rem | Min | Max | Pow => 2,
            And | Or | Xor | Shl | Shr | Equal | Less | LessEqual => 2,
            Select => 3,
        }
    }
}

/// How a reduction combines elements. On `bool`, `Min` is "all" and `Max` is "any".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Adds them.
    Sum,
    /// Multiplies them.
    Product,
    /// Keeps the least.
    Min,
    /// Keeps the greatest.
    Max,
}

impl ReduceOp {
    pub(crate) fn scalar_op(self) -> ScalarOp {
        match self {
            Self::Sum => ScalarOp::Add,
            Self::Product => ScalarOp::Mul,
            Self::Min => ScalarOp::Min,
            Self::Max => ScalarOp::Max,
        }
    }

    /// The reduction of no elements.
    pub(crate) fn identity(self, element: ElementType) -> Scalar {
        match self {
            Self::Sum => Scalar::Int(0).cast(element),
            Self::Product => Scalar::Int(1).cast(element),
            Self::Min => Scalar::highest(element),
            Self::Max => Scalar::lowest(element),
        }
    }
}

/// The direction of a sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The least first.
    Ascending,
    /// The greatest first.
    Descending,
}

/// What a normalization divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Normalization {
    /// `(x - mean) / sqrt(variance + epsilon)`
    Standard,
    /// `x / sqrt(mean(x * x) + epsilon)`
    RootMeanSquare,
}

/// How a window slides along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    /// The number of taps.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before and after the input.
    pub padding: [usize; 2],
}

impl WindowAxis {
    /// `size` adjacent taps that move by one, without padding.
    pub const fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, padding: [0, 0] }
    }

    /// The distance from the first tap to just past the last.
    pub(crate) fn span(&self) -> usize {
        self.size.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1)
    }

    /// The number of windows that fit in the padded input.
    pub(crate) fn positions(&self, input: &Size) -> Size {
        (input + self.padding[0] + self.padding[1] + self.stride - self.span()).positive().quotient(self.stride)
    }

    /// The taps of the window at `position` that lie inside the input.
    pub(crate) fn taps_inside(&self, position: usize, input: usize) -> std::ops::Range<usize> {
        let [start, end] = self.tap_bounds(position, input);
        if start < end { start..end } else { 0..0 }
    }

    /// Whether some window may lie wholly in the padding.
    pub(crate) fn may_miss(&self, input: &Size) -> bool {
        self.padding[0].max(self.padding[1]) >= self.span()
            || (self.padding != [0, 0] && self.dilation as i64 > input.least())
    }

    /// How many taps of the window at `position` lie before the input's start, and how many before its end.
    pub(crate) fn tap_bounds(&self, position: usize, input: usize) -> [usize; 2] {
        [self.padding[0], self.padding[0] + input]
            .map(|limit| limit.saturating_sub(position * self.stride).div_ceil(self.dilation).min(self.size))
    }
}
