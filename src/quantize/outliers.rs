//! Decides from histograms how finely the input of each product is scaled.
//!
//! A byte's step follows the greatest value that shares its scale, so what counts is the *crest*: that value over a
//! typical one. Rounding adds noise of about a typical value times `crest / 900`. A histogram does not say where the
//! outliers lie, so they are taken to be spread over all rows, which is the worst case.

use std::collections::BTreeMap;
use std::fmt;

use super::histogram::{Histogram, Magnitudes};
use crate::graph::{Affine, Graph, Op, ScalarOp, Value, View};
use crate::optimize::integer::Obstacle;
use crate::size::Size;
use crate::tensor::dense_strides;

/// A tensor with a higher crest has outliers.
const TENSOR_CREST: f64 = 32.0;
/// A tensor with a higher crest has a tail so long that other samples are likely to pass its measured range.
const TAIL_CREST: f64 = 8.0;
/// A row with a higher crest needs a second byte.
const ROW_CREST: f64 = 40.0;
/// The noise of all layers adds up, so this bounds the root of the sum of the squares of their rows' crests.
const TOTAL_CREST: f64 = 90.0;
/// An outlier also multiplies the rounding error of its weight. Past this crest, times the root of the depth, that error
/// is a quarter of what the typical values sum to.
const WEIGHT_CREST: f64 = 32.0;
/// With one scale and a higher crest, a typical value is less than a step.
const RUINOUS_CREST: f64 = 255.0;
/// The most channels of one input that are multiplied in float.
pub(super) const MAX_FLOAT_CHANNELS: usize = 16;

pub(super) const OUTLIERS: Obstacle = "the outliers of its input leave no steps for the other values";

/// How the input of a product becomes bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaling {
    /// With one scale, from the profile.
    Tensor,
    /// With a scale for each row, found at run time.
    Rows(RowScaling),
}

/// What is done about the outliers within a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowScaling {
    /// Whether a second product multiplies what rounding to the first byte lost.
    pub has_second_byte: bool,
    /// The positions in a row that are multiplied in float, because they or their weights are outliers.
    pub float_channels: Vec<usize>,
    /// Those of them that are outliers themselves, and so are left out of the row's range.
    pub(super) masked: Vec<usize>,
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Rows(rows) = self else { return f.write_str("one scale") };
        f.write_str(if rows.has_second_byte { "scaled by row, in two bytes" } else { "scaled by row" })?;
        match rows.float_channels.len() {
            0 => Ok(()),
            1 => f.write_str(", with 1 channel in float"),
            count => write!(f, ", with {count} channels in float"),
        }
    }
}

/// Whether one scale for `range` would round most of a tensor with this many channels to nothing.
pub(super) fn is_ruinous(histogram: &Histogram, [low, high]: [f64; 2], channels: usize) -> bool {
    high.max(-low) > RUINOUS_CREST * typical(&histogram.magnitudes(), channels)
}

/// How to scale the left operands of a graph's matrix products, given what was measured of each.
///
/// If one has outliers, all are scaled by row. In such a model the others vary from one input to the next as well, and
/// the layers with outliers magnify their errors. Where scaling by row `is_free`, a long tail is reason enough.
pub(super) fn scale_matrices(
    graph: &Graph,
    operands: &BTreeMap<Value, &Histogram>,
    is_free: bool,
) -> BTreeMap<Value, Result<Scaling, Obstacle>> {
    let limit = if is_free { TAIL_CREST } else { TENSOR_CREST };
    let has_outliers = |(&x, histogram): (&Value, &&Histogram)| {
        histogram.magnitude() > limit * typical(&histogram.magnitudes(), depth(graph, x))
    };
    if !operands.iter().any(has_outliers) {
        return operands.keys().map(|&x| (x, Ok(Scaling::Tensor))).collect();
    }
    let mut measured: Vec<_> = operands.iter().map(|(&x, histogram)| (x, Row::new(graph, x, histogram))).collect();
    measured.sort_by(|(_, a), (_, b)| a.crest.total_cmp(&b.crest));
    let mut squares = 0.0;
    let choose = |(x, Row { crest, is_resolved, masked })| {
        if crest > WEIGHT_CREST * (depth(graph, x) as f64).sqrt() {
            return (x, Err(OUTLIERS));
        }
        squares += crest * crest;
        let has_second_byte = !is_resolved || crest > ROW_CREST || squares > TOTAL_CREST * TOTAL_CREST;
        (x, Ok(Scaling::Rows(RowScaling { has_second_byte, float_channels: masked.clone(), masked })))
    };
    measured.into_iter().map(choose).collect()
}

/// The usual row of a matrix.
struct Row {
    /// Without the `masked` channels.
    crest: f64,
    /// Whether the crest is known. A few huge values make the bins so wide that all the others fall in the first.
    is_resolved: bool,
    masked: Vec<usize>,
}

impl Row {
    fn new(graph: &Graph, x: Value, histogram: &Histogram) -> Self {
        let magnitudes = histogram.magnitudes();
        let depth = depth(graph, x);
        let typical = typical(&magnitudes, depth);
        let greatest = |skipped: usize| magnitudes.exceeded_by((skipped as f64 + 0.5) / depth as f64);
        let bounds = bounds(graph, x).filter(|_| greatest(0) > ROW_CREST * typical);
        let masked = bounds.map_or_else(Vec::new, |bounds| amplified(&bounds, histogram.magnitude()));
        let is_resolved = typical > 0.6 * histogram.width();
        Self { crest: greatest(masked.len()) / typical, is_resolved, masked }
    }
}

/// The length of the rows of a product's left side, which its weights fix.
fn depth(graph: &Graph, x: Value) -> usize {
    graph[x].ty.shape.last().map_or(1, Size::room)
}

/// The mean magnitude, without zeros and without as many of the greatest values as a few channels hold.
fn typical(magnitudes: &Magnitudes, channels: usize) -> f64 {
    magnitudes.mean_without((4.0 / channels as f64).min(0.125))
}

/// The channels whose bounds stand out, if no other channel can reach `outlier`.
fn amplified(bounds: &[f64], outlier: f64) -> Vec<usize> {
    let mut channels: Vec<usize> = (0..bounds.len()).collect();
    channels.sort_by(|&a, &b| bounds[b].total_cmp(&bounds[a]));
    let median = bounds[channels[bounds.len() / 2]];
    let count = channels.iter().take(MAX_FLOAT_CHANNELS).take_while(|&&channel| bounds[channel] > 2.0 * median).count();
    channels.truncate(if bounds[channels[count]] < outlier { count } else { 0 });
    channels.sort_unstable();
    channels
}

/// The greatest magnitude that each channel of `x` can have, if `x` is a normalization with a gain and a bias.
fn bounds(graph: &Graph, mut x: Value) -> Option<Vec<f64>> {
    let depth = depth(graph, x);
    // `x` is at most `gain * |y| + bias`, where `y` is the value that the search has reached.
    let mut gain = vec![1.0; depth];
    let mut bias = vec![0.0; depth];
    loop {
        let node = &graph[x];
        let rank = node.ty.rank();
        let has_same_rows = |source: Value| graph[source].ty.shape.last() == node.ty.shape.last();
        x = match (&node.op, &node.inputs[..]) {
            (&Op::Normalize { axis, .. }, _) if axis + 1 == rank => {
                return Some(gain.iter().zip(bias).map(|(gain, bias)| gain * (depth as f64).sqrt() + bias).collect());
            }
            (Op::Reshape(_), &[source]) if has_same_rows(source) => source,
            (Op::View(view), &[source]) if has_same_rows(source) => {
                (view.coordinates.last() == Some(&Affine::axis(rank.checked_sub(1)?, rank))).then_some(source)?
            }
            (&Op::Map(op @ (ScalarOp::Add | ScalarOp::Mul)), &[a, b]) => {
                let with_constant = |(y, constant)| Some((y, by_channel(graph, constant)?));
                let (y, constant) = [(a, b), (b, a)].into_iter().find_map(with_constant)?;
                for ((gain, bias), constant) in gain.iter_mut().zip(&mut bias).zip(constant) {
                    if op == ScalarOp::Add { *bias += *gain * constant } else { *gain *= constant }
                }
                y
            }
            _ => return None,
        };
    }
}

/// The magnitudes in a row of `x`, if it is a constant whose rows are all alike.
fn by_channel(graph: &Graph, x: Value) -> Option<Vec<f64>> {
    let tensor = graph.constant(graph.viewed(x))?;
    let shape = &graph[x].ty.shape;
    let last = shape.len().checked_sub(1)?;
    let identity = View::identity(shape);
    let view = graph.as_view(x).map_or(&identity, |(view, _)| view);
    let Affine { offset, steps } = view.position(dense_strides(tensor.shape()));
    let offset = offset.number()?;
    let read = tensor.reader();
    let row = (0..shape[last].number()?).map(|channel| read((offset + channel * steps[last]) as usize).to_f64().abs());
    (0..last).all(|axis| shape[axis] == 1 || steps[axis] == 0).then(|| row.collect())
}
