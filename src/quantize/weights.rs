//! Rounds constants to symmetric `i8`, with a scale for each entry along one axis.

use std::sync::Arc;

use super::outliers::MAX_FLOAT_CHANNELS;
use super::plan::stored;
use super::range::Scheme;
use crate::graph::{Builder, Graph, Literal, Op, Result, Value};
use crate::interpret::run;
use crate::tensor::ElementType::{F32, I8};
use crate::tensor::{Element, Tensor};

/// A weight that is this many times the mean magnitude of its column is an outlier.
const OUTLIER: f32 = 12.0;
/// The share of the squared rounding error that the outliers in a row must cause, for the row to be worth floats.
const LEAST_SHARE: f64 = 0.1;

/// Float weights or a table, in row-major order.
pub(super) struct FloatMatrix {
    tensor: Tensor,
    name: Option<Arc<str>>,
    /// Each entry along this axis gets a scale.
    axis: usize,
}

impl FloatMatrix {
    /// The weights of a product, with a scale for each channel of its result.
    pub fn of_product(graph: &Graph, product: Value) -> Result<Self> {
        let node = &graph[product];
        Self::read(graph, node.inputs[1], if node.op == Op::Dot { node.ty.rank() - 1 } else { 0 })
    }

    /// The table of a lookup, with a scale for each row.
    pub fn of_lookup(graph: &Graph, lookup: Value) -> Result<Self> {
        Self::read(graph, graph[lookup].inputs[0], 0)
    }

    fn read(graph: &Graph, value: Value, axis: usize) -> Result<Self> {
        let Literal { name, .. } = stored(graph, value).expect("the plan takes only stored weights");
        let b = Builder::new();
        let source = b.apply(graph[graph.viewed(value)].op.clone(), &[])?;
        let arranged = graph.as_view(value).map_or(Ok(source), |(view, _)| b.view(source, view.clone()))?;
        let tensor = run(&b.extract(&[], &[b.cast(arranged, F32)?])?, &[])?.remove(0);
        Ok(Self { tensor, name: name.clone(), axis })
    }

    pub fn floats(&self) -> &[f32] {
        self.tensor.as_slice().expect("they were cast to f32")
    }

    /// The codes in row-major order, and the scales.
    pub fn rounded(&self, scheme: Scheme) -> (Vec<i8>, Vec<f32>) {
        let shape = self.tensor.shape();
        let run_length = shape[self.axis + 1..].iter().product();
        let by_channel = || self.floats().chunks(run_length).zip((0..shape[self.axis]).cycle());
        let mut magnitudes = vec![0.0f32; shape[self.axis]];
        for (run, channel) in by_channel() {
            magnitudes[channel] = run.iter().fold(magnitudes[channel], |most, weight| most.max(weight.abs()));
        }
        let scales: Vec<f32> = magnitudes.iter().map(|&most| scheme.symmetric_scale(most.into())).collect();
        let mut codes = Vec::with_capacity(self.tensor.len());
        for (run, channel) in by_channel() {
            codes.extend(run.iter().map(|weight| (weight / scales[channel]).round_ties_even() as i8));
        }
        (codes, scales)
    }

    /// The codes and the vector of scales, as constants.
    pub fn constants(&self, b: &Builder, scheme: Scheme) -> Result<(Value, Value)> {
        let (codes, scales) = self.rounded(scheme);
        let codes = b.literal(Literal { tensor: tensor(self.tensor.shape(), &codes)?, name: self.name.clone() })?;
        Ok((codes, b.constant(Tensor::vector(&scales))?))
    }

    /// The codes times their scales.
    pub fn dequantized(&self, b: &Builder, scheme: Scheme) -> Result<Value> {
        let (codes, scales) = self.constants(b, scheme)?;
        b.dequantize(codes, b.broadcast_along(scales, self.axis, self.tensor.shape())?, b.scalar(I8, 0)?)
    }

    /// The rows of the matrices that hold the worst outliers. One weight can be a hundred times the others of its
    /// column, whose step it sets, and then cause most of the error of the whole product.
    pub fn rows_with_outliers(&self) -> Vec<usize> {
        let width = self.tensor.shape()[self.axis];
        let depth = self.tensor.shape()[self.axis - 1];
        let mut sums = vec![0.0f32; width];
        let mut counts = vec![0.0f32; width];
        let mut greatest = vec![0.0f32; width];
        for row in self.floats().chunks(width) {
            for (((weight, sum), count), greatest) in row.iter().zip(&mut sums).zip(&mut counts).zip(&mut greatest) {
                *sum += weight.abs();
                *count += f32::from(*weight != 0.0);
                *greatest = greatest.max(weight.abs());
            }
        }
        let limits: Vec<f32> = sums.iter().zip(counts).map(|(sum, count)| OUTLIER * sum / count.max(1.0)).collect();
        let square = |&x: &f32| f64::from(x).powi(2);
        let mut errors = vec![0.0; depth];
        for (weights, row) in self.floats().chunks(width).zip((0..depth).cycle()) {
            let outliers = weights.iter().zip(&limits).filter(|(weight, limit)| weight.abs() > **limit);
            errors[row] += outliers.map(|(weight, _)| square(weight)).sum::<f64>();
        }
        let least = LEAST_SHARE * greatest.iter().map(square).sum::<f64>();
        let mut rows: Vec<usize> = (0..depth).filter(|&row| errors[row] > least).collect();
        rows.sort_by(|&a, &b| errors[b].total_cmp(&errors[a]));
        rows.truncate(MAX_FLOAT_CHANNELS);
        rows
    }

    /// These rows of each matrix as a float constant, and the weights with zeros in their place.
    pub fn split(self, b: &Builder, rows: &[usize]) -> Result<(Value, Self)> {
        let mut shape = self.tensor.shape().to_vec();
        let width = shape[self.axis];
        let mut others = self.floats().to_vec();
        let mut taken = Vec::new();
        for matrix in others.chunks_mut(shape[self.axis - 1] * width) {
            for &row in rows {
                taken.extend(matrix[row * width..][..width].iter_mut().map(std::mem::take));
            }
        }
        let others = Self { tensor: tensor(&shape, &others)?, ..self };
        shape[others.axis - 1] = rows.len();
        Ok((b.constant(tensor(&shape, &taken)?)?, others))
    }
}

fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Result<Tensor> {
    Ok(Tensor::new(shape, values)?)
}
