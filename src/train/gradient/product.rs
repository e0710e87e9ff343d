//! The gradients of products and convolutions, written so that they run on the same tuned kernels.

use super::Backward;
use crate::graph::{Border, Builder, ReduceOp, Result, Spread, Value, View, WindowAxis};
use crate::size::{Shape, Size};

/// The most pixels that one product sums over, so that its operands stay in the cache.
const MAX_PIXELS: usize = 1024;

fn transposed(b: &Builder, x: Value) -> Result<Value> {
    b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2)
}

impl Backward<'_> {
    pub(super) fn dot(&self, operand: usize) -> Result<Value> {
        let &Self { b, inputs, cotangent, .. } = self;
        let other = transposed(b, inputs[1 - operand])?;
        let [left, right] = if operand == 0 { [cotangent, other] } else { [other, cotangent] };
        // A product's columns are side by side, so the gradient of a transposed operand is computed transposed too.
        let is_transposed = b.graph().as_view(inputs[operand]).is_some_and(|(view, _)| {
            view.coordinates.last().is_some_and(|innermost| innermost.steps[view.shape.len() - 2] == 1)
        });
        match is_transposed {
            true => transposed(b, b.matmul(transposed(b, right)?, transposed(b, left)?)?),
            false => b.matmul(left, right),
        }
    }

    pub(super) fn conv_input(&self, window: &[WindowAxis], groups: usize) -> Result<Value> {
        let space = self.b.shape(self.inputs[0]).split_off(2);
        let spreads: Vec<Spread> = window
            .iter()
            .zip(space)
            .map(|(&window, extent)| Spread { window, cut: window.padding[0].into(), extent })
            .collect();
        self.b.conv_transpose(self.cotangent, self.inputs[1], &spreads, groups, Border::Either)
    }

    /// For each group, the cotangent's channels as rows times the input's windows as columns, summed over all pixels.
    pub(super) fn conv_filter(&self, window: &[WindowAxis], groups: usize) -> Result<Value> {
        let &Self { b, inputs, cotangent, .. } = self;
        let input = b.shape(inputs[0]);
        let filter = b.fixed_shape(inputs[1])?;
        let rank = window.len();
        let windows = b.view_or(inputs[0], View::windows(&input, window), 0)?;
        let taps = 2..2 + rank;
        let positions = 2 + rank..2 + 2 * rank;
        if filter[1] == 1 && filter[0] == groups && groups > 1 {
            let spread = taps.clone().try_fold(cotangent, |y, axis| b.unsqueeze(y, axis))?;
            let summed: Vec<usize> = [0].into_iter().chain(positions).collect();
            return b.reshape(b.reduce(ReduceOp::Sum, b.mul(windows, spread)?, &summed)?, &filter);
        }

        let output = b.shape(cotangent);
        let pixels = &output[0] * output[2..].iter().product::<Size>();
        let divided = |chunk: usize| Some([pixels.exactly_over(chunk)?, chunk.into()]);
        let chunks = (MAX_PIXELS / 8..=MAX_PIXELS).rev().find_map(divided).unwrap_or([1.into(), pixels.clone()]);
        let depth = filter[1..].iter().product();
        let by_group = |x: Value, each: usize| {
            b.move_axis(b.reshape(x, [&chunks[..], &Shape::from(&[groups, each])].concat())?, 2, 1)
        };
        let split =
            b.reshape(windows, [&input[..1], &Shape::from(&[groups, filter[1]]), &b.shape(windows)[2..]].concat())?;
        let order: Vec<usize> = [0].into_iter().chain(positions.map(|axis| axis + 1)).chain([1]).collect();
        let order: Vec<usize> = order.into_iter().chain(taps.map(|axis| axis + 1)).chain([2]).collect();
        let columns = by_group(b.transpose(split, &order)?, depth)?;
        let rows = transposed(b, by_group(b.move_axis(cotangent, 1, rank + 1)?, filter[0] / groups)?)?;
        let sums = b.reduce(ReduceOp::Sum, b.matmul(rows, columns)?, &[0])?;
        b.move_axis(b.reshape(sums, [&filter[..1], &filter[2..], &filter[1..2]].concat())?, rank + 1, 1)
    }
}
