//! Operations that stay whole because they have kernels of their own, and the expansions that define them.

use super::{
    Affine, Attention, Border, Builder, Graph, NanWeights, Normalization, Op, ReduceOp, Result, ScalarOp, Value, View,
    WindowAxis,
};
use crate::size::{Shape, Size};
use crate::tensor::ElementType;

impl Builder {
    /// Convolves `x`, of shape `[n, c, space..]`, with `filter`, of shape `[m, c / groups, taps..]`.
    pub fn conv(&self, x: Value, filter: Value, window: &[WindowAxis], groups: usize) -> Result<Value> {
        let (taps, mut shape) = (self.fixed_shape(filter)?, self.shape(x));
        if let (Some(channels), Some(depth)) = (shape.get_mut(1).filter(|channels| channels.is_open()), taps.get(1)) {
            *channels = Size::from(depth) * groups;
        }
        let x =
            self.conform(x, shape, || format!("the filter {} does not fit the input {}", self.ty(filter), self.ty(x)))?;
        self.widened(Op::Conv { window: window.to_vec(), groups, border: Border::Filled }, &[x, filter])
    }

    /// Combines each window of `x`, of shape `[n, c, space..]`. Padding takes no part.
    pub fn pool(&self, op: ReduceOp, x: Value, window: &[WindowAxis]) -> Result<Value> {
        self.widened(Op::Pool { op, window: window.to_vec() }, &[x])
    }

    /// `exp(x)` divided by its sum along `axis`, without overflow.
    pub fn softmax(&self, x: Value, axis: usize) -> Result<Value> {
        self.widened(Op::Softmax { axis }, &[x])
    }

    /// Scales `x` to unit size along `axis`.
    pub fn normalize(&self, kind: Normalization, x: Value, axis: usize, epsilon: f64) -> Result<Value> {
        self.widened(Op::Normalize { kind, axis, epsilon: epsilon.to_bits() }, &[x])
    }

    /// Computes a composite from primitives. Returns `None` for a primitive.
    pub(crate) fn expand(&self, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
        Ok(Some(match *op {
            Op::Conv { ref window, groups, border: Border::Absent } => self.expand_by_tap(inputs, window, groups)?,
            Op::Conv { ref window, groups, .. } => self.expand_conv(inputs, window, groups)?,
            Op::Pool { op, ref window } => {
                let x = inputs[0];
                let windows = self.view_or(x, View::windows(&self.shape(x), window), op.identity(self.element(x)))?;
                self.reduce(op, windows, &(2..2 + window.len()).collect::<Vec<_>>())?
            }
            Op::Softmax { axis } => {
                let shifted = self.sub(inputs[0], self.reduce_keeping(ReduceOp::Max, inputs[0], &[axis])?)?;
                let weights = self.unary(ScalarOp::Exp, shifted)?;
                self.div(weights, self.reduce_keeping(ReduceOp::Sum, weights, &[axis])?)?
            }
            Op::Normalize { kind, axis, epsilon } => {
                let x = match kind {
                    Normalization::Standard => self.sub(inputs[0], self.mean_keeping(inputs[0], &[axis])?)?,
                    Normalization::RootMeanSquare => inputs[0],
                };
                let variance = self.mean_keeping(self.mul(x, x)?, &[axis])?;
                self.div(x, self.unary(ScalarOp::Sqrt, self.add(variance, f64::from_bits(epsilon))?)?)?
            }
            Op::Attention(Attention { scale, cap, nan_weights }) => {
                let &[queries, keys, values, bias, kept, fill, _] = inputs else {
                    unreachable!("it has seven operands")
                };
                let mut scores = self.mul(self.push(Op::Dot, &[queries, keys])?, f64::from_bits(scale))?;
                if let Some(cap) = cap {
                    scores = self.mul(self.unary(ScalarOp::Tanh, scores)?, f64::from_bits(cap))?;
                }
                let scores = self.add(scores, bias)?;
                let weights = self.softmax(self.select(kept, scores, fill)?, self.rank(scores) - 1)?;
                let weights = match nan_weights {
                    NanWeights::Kept => weights,
                    NanWeights::Zeroed => self.select(self.equal(weights, weights)?, weights, 0)?,
                };
                self.push(Op::Dot, &[weights, values])?
            }
            Op::Dequantize(ref coding) => self.expand_dequantize(coding, inputs)?,
            _ => return Ok(None),
        }))
    }

    /// For each image and group, the filters as rows times the windows as columns.
    fn expand_conv(&self, inputs: &[Value], window: &[WindowAxis], groups: usize) -> Result<Value> {
        let is_of_bytes = self.element(inputs[1]) == ElementType::I8;
        let operand = |x: Value| if is_of_bytes { self.cast(x, ElementType::I32) } else { Ok(x) };
        let x = operand(inputs[0])?;
        let filter = operand(inputs[1])?;
        let fill = inputs.get(2).map_or_else(|| self.scalar(self.element(x), 0), |&fill| operand(fill))?;
        let input = self.shape(x);
        let taps = self.shape(filter);
        let windows = View::windows(&input, window);
        let space = windows.shape[2 + window.len()..].to_vec();
        let depth: Size = taps[1..].iter().product();
        let columns = [input[0].clone(), groups.into(), depth.clone(), space.iter().product()];
        let columns = self.reshape(self.view_or(x, windows, fill)?, columns)?;
        let rows = self.reshape(filter, [1.into(), groups.into(), taps[0].quotient(groups), depth])?;
        self.reshape(self.matmul(rows, columns)?, [&input[..1], &taps[..1], &space].concat())
    }

    /// Each tap times every pixel of the input, and then the sum over each window of the products that belong to it.
    fn expand_by_tap(&self, inputs: &[Value], window: &[WindowAxis], groups: usize) -> Result<Value> {
        let [input, filter] = [0, 1].map(|operand| self.shape(inputs[operand]));
        let taps: Size = filter[2..].iter().product();
        let rows = self.move_axis(inputs[1], 1, filter.len() - 1)?;
        let rows =
            self.reshape(rows, [1.into(), groups.into(), filter[0].quotient(groups) * taps, filter[1].clone()])?;
        let columns =
            self.reshape(inputs[0], [input[0].clone(), groups.into(), filter[1].clone(), input[2..].iter().product()])?;
        let shape = [&input[..1], &filter[..1], &filter[2..], &input[2..]].concat();
        let products = self.reshape(self.matmul(rows, columns)?, &shape)?;

        let mut windows = View::windows(&[&shape[..2], &input[2..]].concat(), window);
        let axes: Vec<usize> = (2..filter.len()).collect();
        windows.coordinates.splice(2..2, axes.iter().map(|&axis| Affine::axis(axis, shape.len())));
        self.reduce(ReduceOp::Sum, self.view_or(products, windows, 0)?, &axes)
    }
}

impl Graph {
    /// The expansion of the composite `op`, with a parameter for each operand.
    pub(crate) fn of_expansion(op: &Op, operands: impl Iterator<Item = impl Into<super::ValueType>>) -> Result<Self> {
        let builder = Builder::new();
        let parameters = operands.map(|ty| builder.parameter(ty)).collect::<Result<Vec<_>>>()?;
        let result = builder.expand(op, &parameters)?.expect("a composite has an expansion");
        builder.extract(&parameters, &[result])
    }
}

impl View {
    /// The view `[n, c, taps.., positions..]` of every window over a tensor of shape `[n, c, space..]`.
    pub(crate) fn windows(source: &[Size], window: &[WindowAxis]) -> Self {
        let rank = 2 + 2 * window.len();
        let mut shape = Shape::from(&source[..2]);
        shape.extend(window.iter().map(|axis| Size::from(axis.size)));
        shape.extend(window.iter().zip(&source[2..]).map(|(axis, extent)| axis.positions(extent)));
        let mut coordinates = vec![Affine::axis(0, rank), Affine::axis(1, rank)];
        for (i, axis) in window.iter().enumerate() {
            let mut coordinate = Affine::constant(-(axis.padding[0] as i64), rank);
            coordinate.steps[2 + i] = axis.dilation as i64;
            coordinate.steps[2 + window.len() + i] = axis.stride as i64;
            coordinates.push(coordinate);
        }
        Self { shape, coordinates }
    }
}
