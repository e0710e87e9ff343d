//! Transposed convolution, as plain convolutions that multiply no inserted zeros.
//!
//! Tap `k` carries input entry `i` to output entry `i * stride + k * dilation`. So the output entries of one *phase*,
//! which are those with the same remainder by the stride, are a convolution of stride 1 with some of the taps. Phases
//! that have equally many taps share a convolution, each with filters of its own, and the results are interleaved.

use std::ops::Range;

use super::{Affine, Border, Builder, Op, Result, Value, ValueType, View, WindowAxis, ensure};
use crate::size::{Shape, Size};

/// How a transposed convolution spreads one axis.
#[derive(Clone)]
pub(crate) struct Spread {
    /// Its padding plays no part.
    pub window: WindowAxis,
    /// What is cut from the start of the output.
    pub cut: Size,
    /// The output's extent. It may reach past the last window.
    pub extent: Size,
}

/// Up to this many phases of a grouped filter get a convolution each, which keeps a depthwise one depthwise.
const MAX_SEPARATE_PHASES: usize = 64;
/// The most convolutions for one node. Only a filter that is both strided and dilated comes near it.
const MAX_CONVOLUTIONS: usize = 4096;
const MAX_PHASES: usize = 1 << 16;

/// Adjacent phases along one axis that share a convolution.
#[derive(Clone)]
struct Run {
    phases: Range<usize>,
    /// The first phase's first tap. Each further phase starts one tap later.
    first_tap: usize,
    /// The number of taps in each phase, which may be zero.
    taps: usize,
}

/// One spatial axis. Its output is computed in *blocks*, which hold one entry of each phase.
struct Axis {
    window: WindowAxis,
    first_block: usize,
    blocks: Size,
    runs: Vec<Run>,
    /// The distance between the taps of a phase, in the filter and in the input.
    tap_step: usize,
    input_step: usize,
}

impl Axis {
    fn new(&Spread { window, ref cut, ref extent }: &Spread, longest_run: usize) -> Self {
        let WindowAxis { size, stride, dilation, .. } = window;
        let common = gcd(stride, dilation);
        let tap_step = stride / common;
        let mut starts: Vec<_> = (0..size.min(tap_step)).map(|tap| (tap * dilation % stride, tap)).collect();
        starts.sort_unstable();
        let mut runs = Vec::<Run>::new();
        let mut next = 0;
        let gap = |phases: Range<usize>| (!phases.is_empty()).then_some(Run { phases, first_tap: 0, taps: 0 });
        for (phase, first_tap) in starts {
            runs.extend(gap(next..phase));
            next = phase + 1;
            let taps = (size - first_tap).div_ceil(tap_step);
            match runs.last_mut() {
                Some(run) if dilation == 1 && run.taps == taps && run.phases.len() < longest_run => run.phases.end += 1,
                _ => runs.push(Run { phases: phase..next, first_tap, taps }),
            }
        }
        runs.extend(gap(next..stride));
        let first_block = cut.least().max(0) as usize / stride;
        let blocks = ((cut + extent).div_ceil(stride) - first_block).positive();
        Self { window, first_block, blocks, runs, tap_step, input_step: dilation / common }
    }

    /// The entries that `run` reads from an input of this extent, and the window that slides over them. Where a run
    /// decides how far the blocks reach past the input, the window has the most padding, and may give blocks to spare.
    fn reads(&self, run: &Run, input: &Size) -> Option<(Range<Size>, WindowAxis)> {
        let delay = (run.first_tap * self.window.dilation / self.window.stride) as i64;
        let start = self.first_block as i64 - delay - (run.taps.checked_sub(1)? * self.input_step) as i64;
        let overhang = (&self.blocks + self.first_block - delay - input).most();
        let inside = Size::from(start.max(0))..input + overhang.min(0);
        let padding = [-start, overhang].map(|amount| amount.max(0) as usize);
        let window = WindowAxis { size: run.taps, stride: 1, dilation: self.input_step, padding };
        (!inside.end.is_at_most(&inside.start)).then_some((inside, window))
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

struct Transposed<'b> {
    b: &'b Builder,
    x: Value,
    /// `[c, m / groups, taps..]`
    filter: Value,
    groups: usize,
    border: Border,
    axes: Vec<Axis>,
}

impl Builder {
    /// The adjoint of a convolution with `filter`, of shape `[c, m / groups, taps..]`, applied to `[n, c, space..]`.
    pub(crate) fn conv_transpose(
        &self,
        x: Value,
        filter: Value,
        spreads: &[Spread],
        groups: usize,
        border: Border,
    ) -> Result<Value> {
        let b = self;
        let weights = self.fixed_shape(filter)?;
        let why = || format!("the filter {} does not fit the input {} in {groups} group(s)", b.ty(filter), b.ty(x));
        ensure!((1..=weights[0].max(1)).contains(&groups) && weights[0].is_multiple_of(groups), "{}", why());
        let mut input = self.shape(x);
        input[1] = weights[0].into();
        let x = b.conform(x, &input, why)?;
        let mut shape = vec![input[0].clone(), (groups * weights[1]).into()];
        shape.extend(spreads.iter().map(|spread| spread.extent.clone()));
        let zeros = b.full(ValueType::new(b.element(x), &shape), 0)?;
        if b.ty(zeros).is_empty() || b.ty(x).is_empty() {
            return Ok(zeros);
        }

        let is_moderate = |spread: &Spread| spread.window.size.min(spread.window.stride) <= MAX_PHASES;
        ensure!(
            spreads.iter().all(is_moderate),
            Limit,
            "its strides pass the limit of {MAX_PHASES} phases along an axis"
        );
        let phases = spreads.iter().map(|spread| spread.window.stride).fold(1, usize::saturating_mul);
        let longest_run = if groups > 1 && phases <= MAX_SEPARATE_PHASES { 1 } else { usize::MAX };
        let axes: Vec<Axis> = spreads.iter().map(|spread| Axis::new(spread, longest_run)).collect();
        let convolutions = axes.iter().map(|axis| axis.runs.len()).fold(1, usize::saturating_mul);
        ensure!(convolutions <= MAX_CONVOLUTIONS, Limit, "its strides and dilations make too many distinct phases");
        let mut whole = shape[..2].to_vec();
        whole.extend(axes.iter().map(|axis| &axis.blocks * axis.window.stride));
        let transposed = Transposed { b, x, filter, groups, border, axes };
        let y = b.reshape(transposed.interleaved(&[])?, &whole)?;
        spreads.iter().zip(&transposed.axes).enumerate().try_fold(
            y,
            |y, (i, (Spread { window, cut, extent }, axis))| {
                b.strided_slice(y, 2 + i, cut - axis.first_block * window.stride, 1, extent)
            },
        )
    }
}

impl Transposed<'_> {
    /// `[n, m, (block, phase)..]`, for the `chosen` runs along the first axes and every phase along the others.
    fn interleaved(&self, chosen: &[&Run]) -> Result<Value> {
        let Some(axis) = self.axes.get(chosen.len()) else { return self.convolved(chosen) };
        let parts = axis.runs.iter().map(|run| self.interleaved(&[chosen, &[run]].concat()));
        self.b.concat(&parts.collect::<Result<Vec<_>>>()?, 3 + 2 * chosen.len())
    }

    /// `[n, m, (block, phase)..]`, for one run along each axis.
    fn convolved(&self, runs: &[&Run]) -> Result<Value> {
        let &Self { b, mut x, groups, .. } = self;
        let input = b.shape(x);
        let columns = b.fixed_shape(self.filter)?[1];
        let pairs = self.axes.iter().zip(runs).flat_map(|(axis, run)| [axis.blocks.clone(), run.phases.len().into()]);
        let shape: Shape = [input[0].clone(), (groups * columns).into()].into_iter().chain(pairs).collect();
        let mut window = Vec::new();
        for (i, (axis, run)) in self.axes.iter().zip(runs).enumerate() {
            let Some((entries, slide)) = axis.reads(run, &input[2 + i]) else {
                return b.full(ValueType::new(b.element(x), shape), 0);
            };
            x = b.slice(x, 2 + i, entries)?;
            window.push(slide);
        }
        let y = b.widened(Op::Conv { window, groups, border: self.border }, &[x, self.filters(runs)?])?;

        // One view splits the channels, where a reshape would hide that they stay the innermost axis.
        let split = Shape::from([&[input[0].clone(), groups.into(), columns.into()], &shape[2..]].concat());
        let rank = split.len();
        let blocks = (0..runs.len()).map(|i| 3 + 2 * i);
        let mut coordinates: Vec<Affine> = [0, 2].into_iter().chain(blocks).map(|i| Affine::axis(i, rank)).collect();
        let mut step = columns;
        for outer in (0..runs.len()).rev().map(|i| 4 + 2 * i).chain([1]) {
            coordinates[1].steps[outer] = step as i64;
            step *= split[outer].room();
        }
        b.reshape(b.view(y, View { shape: split, coordinates })?, &shape)
    }

    /// The filters `[(group, phase.., column), c / groups, taps..]` of these runs, with their taps reversed.
    fn filters(&self, runs: &[&Run]) -> Result<Value> {
        let source = self.b.fixed_shape(self.filter)?;
        let count = runs.len();
        let depth = source[0] / self.groups;
        let columns = source[1];
        let (phases, taps): (Vec<usize>, Vec<usize>) = runs.iter().map(|run| (run.phases.len(), run.taps)).unzip();
        let shape = [&[self.groups], &phases[..], &[columns, depth], &taps].concat();
        let rank = shape.len();
        let mut coordinates = vec![Affine::axis(count + 2, rank), Affine::axis(count + 1, rank)];
        coordinates[0].steps[0] = depth as i64;
        for (i, (axis, run)) in self.axes.iter().zip(runs).enumerate() {
            let last_tap = run.first_tap + (run.taps - 1) * axis.tap_step;
            let mut tap = Affine { offset: last_tap.into(), ..Affine::axis(1 + i, rank) };
            tap.steps[count + 3 + i] = -(axis.tap_step as i64);
            coordinates.push(tap);
        }
        let merged = [&[shape[..count + 2].iter().product(), depth], &taps[..]].concat();
        self.b.reshape(self.b.view(self.filter, View { shape: shape.into(), coordinates })?, &merged)
    }
}
