//! Resizing, in terms that belong to no model format.
//!
//! Axes are resized one at a time. What each output entry reads, and with which weight, is worked out here and kept
//! in small tables. Positions are computed in `f32`, as frameworks compute them: the last bit decides which neighbour
//! is the nearest.

use crate::graph::{Builder, ReduceOp, Result, ScalarOp, Value, ensure};
use crate::tensor::{ElementType, Tensor, TensorType};

/// The most entries in the tables of one axis.
const MAX_TABLE: usize = 1 << 24;
/// Up to this many taps are one formula. More are a reduction, so that the graph stays small.
const MAX_UNROLLED: usize = 4;
/// With fewer channels than this, vectors along them would be mostly empty.
const MIN_CHANNELS: usize = 8;

/// How one axis changes.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub axis: usize,
    /// The new extent.
    pub extent: usize,
    /// About the new extent over the old.
    pub scale: f32,
    pub alignment: Alignment,
}

/// Where output entries lie in the input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Alignment {
    /// The first entries coincide.
    Start,
    /// The first entries coincide, and so do the last.
    Corners,
    /// Entries are the centres of cells, and the first cells start together.
    HalfPixel,
    /// The same, but the middles coincide. That differs when the scale does not give a whole extent.
    Centered,
    /// Output entries are the centres of cells, and input entries their starts.
    OutputHalfPixel,
    /// The first and the last entry lie at these fractions of the input. What is outside it reads `fill`.
    Crop { start: f32, end: f32, fill: f32 },
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Nearest(Rounding),
    Blend(Filter),
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when enlarging, and up when shrinking.
    ByScale,
}

#[derive(Clone, Copy)]
pub(super) struct Filter {
    pub curve: Curve,
    /// Whether the curve widens when shrinking, so that every input entry counts.
    pub antialias: bool,
    /// Whether taps outside the input are left out. Otherwise they read its edge.
    pub exclude_outside: bool,
}

/// A tap's weight, as a function of its distance.
#[derive(Clone, Copy)]
pub(super) enum Curve {
    Linear,
    /// Keys' cubic, with this slope at distance 1.
    Cubic(f64),
}

/// An input entry and its weight.
type Tap = (i64, f64);

impl Stretch {
    fn changes(&self, input: usize) -> bool {
        let crops = matches!(self.alignment, Alignment::Crop { start, end, .. } if (start, end) != (0.0, 1.0));
        self.extent != input || self.scale != 1.0 || crops
    }

    /// Where the output's `entry` lies in an input of extent `input`.
    fn position(&self, entry: usize, input: usize) -> f32 {
        let x = entry as f32;
        let input = input as f32;
        let output = self.extent as f32;
        match self.alignment {
            Alignment::Start => x / self.scale,
            Alignment::Corners => x * (input - 1.0) / (output - 1.0).max(1.0),
            Alignment::HalfPixel => (x + 0.5) / self.scale - 0.5,
            Alignment::Centered => input / 2.0 * (1.0 - output / (self.scale * input)) + (x + 0.5) / self.scale - 0.5,
            Alignment::OutputHalfPixel => (x + 0.5) / self.scale,
            Alignment::Crop { start, end, .. } if self.extent == 1 => 0.5 * (start + end) * (input - 1.0),
            Alignment::Crop { start, end, .. } => {
                start * (input - 1.0) + x * (end - start) * (input - 1.0) / (output - 1.0)
            }
        }
    }
}

impl Rounding {
    fn apply(self, position: f64, scale: f32) -> f64 {
        match self {
            Self::HalfDown => (position - 0.5).ceil(),
            Self::HalfUp => (position + 0.5).floor(),
            Self::Up => position.ceil(),
            Self::ByScale if scale < 1.0 => position.ceil(),
            Self::Down | Self::ByScale => position.floor(),
        }
    }
}

impl Curve {
    /// The distance from which the weight is zero.
    fn radius(self) -> f64 {
        match self {
            Self::Linear => 1.0,
            Self::Cubic(_) => 2.0,
        }
    }

    /// The weight at a distance within the radius.
    fn weight(self, distance: f64) -> f64 {
        match self {
            Self::Linear => 1.0 - distance,
            Self::Cubic(a) if distance < 1.0 => (distance - 1.0) * (((a + 2.0) * distance - 1.0) * distance - 1.0),
            Self::Cubic(a) => a * (distance - 1.0) * (distance - 2.0).powi(2),
        }
    }
}

impl Filter {
    /// How far the curve reaches, in input entries.
    fn reach(&self, scale: f32) -> f64 {
        self.curve.radius() / if self.antialias { f64::from(scale).min(1.0) } else { 1.0 }
    }

    /// The distinct entries that count at `position`, with weights that are not zero and sum to 1.
    fn taps(&self, position: f32, scale: f32, input: usize) -> Vec<Tap> {
        let reach = self.reach(scale);
        let last = input as i64 - 1;
        let position = f64::from(position).clamp(-reach, last as f64 + reach);
        let mut taps: Vec<Tap> = Vec::new();
        for entry in (position - reach).floor() as i64 + 1..(position + reach).ceil() as i64 {
            let weight = self.curve.weight((entry as f64 - position).abs() / reach * self.curve.radius());
            let inside = entry.clamp(0, last);
            match taps.last_mut() {
                _ if weight == 0.0 || (self.exclude_outside && inside != entry) => {}
                Some((previous, sum)) if *previous == inside => *sum += weight,
                _ => taps.push((inside, weight)),
            }
        }
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        if total == 0.0 {
            return vec![((position as i64).clamp(0, last), 1.0)];
        }
        taps.into_iter().map(|(entry, weight)| (entry, weight / total)).collect()
    }
}

/// Resizes `x`. Blended integers are rounded to the nearest, and saturate.
pub(super) fn resize(b: &Builder, x: Value, stretches: &[Stretch], method: Method) -> Result<Value> {
    let input = b.shape(x);
    let mut ty = b.ty(x);
    stretches.iter().for_each(|stretch| ty.shape[stretch.axis] = stretch.extent);
    let zeros = b.full(&ty, 0)?;
    if ty.is_empty() {
        return Ok(zeros);
    }
    ensure!(!b.ty(x).is_empty(), "cannot resize {}, which has no elements, to {ty}", b.ty(x));
    let mut stretches: Vec<Stretch> = stretches.iter().copied().filter(|s| s.changes(input[s.axis])).collect();
    // What shrinks goes first, and then the inner axes, whose reads are the slowest, while there are fewest of them.
    stretches.sort_by_key(|stretch| (stretch.scale > 1.0, std::cmp::Reverse(stretch.axis)));
    for Stretch { axis, extent, scale, .. } in &stretches {
        let taps = if let Method::Blend(filter) = method { 2.0 * filter.reach(*scale) } else { 1.0 };
        ensure!(*extent as f64 * taps <= MAX_TABLE as f64, "axis {axis} of {ty} is too long to resize");
        super::common::reserve_table(b, (*extent as f64 * taps) as usize, size_of::<Tap>())?;
    }

    let y = match method {
        Method::Nearest(rounding) => stretches.iter().try_fold(x, |x, stretch| nearest(b, x, stretch, rounding))?,
        Method::Blend(_) if stretches.is_empty() => x,
        Method::Blend(filter) => {
            ensure!(ty.element != ElementType::Bool, "cannot interpolate between the elements of {}", b.ty(x));
            let y = blend_all(b, b.cast(x, blending_type(ty.element))?, &stretches, filter)?;
            b.narrow(if ty.element.is_float() { y } else { b.unary(ScalarOp::Round, y)? }, ty.element)?
        }
    };
    stretches.iter().try_fold(y, |y, stretch| fill_outside(b, y, stretch, input[stretch.axis]))
}

/// The float type in which elements of this type are blended.
pub(super) fn blending_type(element: ElementType) -> ElementType {
    if element.size() < 4 || element == ElementType::F32 { ElementType::F32 } else { ElementType::F64 }
}

fn nearest(b: &Builder, x: Value, stretch: &Stretch, rounding: Rounding) -> Result<Value> {
    let input = b.extent(x, stretch.axis)?;
    let rounded = |entry| rounding.apply(stretch.position(entry, input).into(), stretch.scale) as i64;
    let entries: Vec<i64> = (0..stretch.extent).map(|entry| rounded(entry).clamp(0, input as i64 - 1)).collect();
    pick(b, x, stretch.axis, &entries)
}

/// The listed entries of `x` along `axis`: a view if they are evenly spaced or evenly repeated.
pub(super) fn pick(b: &Builder, x: Value, axis: usize, entries: &[i64]) -> Result<Value> {
    let first = entries[0];
    let step = entries.get(1).map_or(0, |second| second - entries[0]);
    if entries.windows(2).all(|pair| pair[1] - pair[0] == step) {
        return b.strided_slice(x, axis, first as usize, step, entries.len());
    }
    let mut shape = b.shape(x);
    let factor = entries.len() / shape[axis];
    if factor * shape[axis] != entries.len() || entries.iter().enumerate().any(|(i, &e)| e as usize != i / factor) {
        return b.take(x, axis, b.constant(Tensor::vector(entries))?);
    }
    let repeated = [&shape[..=axis], &[factor], &shape[axis + 1..]].concat();
    shape[axis] = entries.len();
    b.reshape(b.broadcast(b.unsqueeze(x, axis + 1)?, &repeated)?, &shape)
}

/// Works with the channels innermost, as convolutions do. Each tap then reads whole vectors.
fn blend_all(b: &Builder, x: Value, stretches: &[Stretch], filter: Filter) -> Result<Value> {
    let shape = b.shape(x);
    let last = b.rank(x) - 1;
    let is_kept = |axis: usize| stretches.iter().all(|stretch| stretch.axis != axis);
    let channels = if !is_kept(last) && last > 1 && is_kept(1) && shape[1] >= MIN_CHANNELS { 1 } else { last };
    let y = stretches.iter().try_fold(b.move_axis(x, channels, last)?, |x, stretch| {
        let axis = stretch.axis - usize::from(stretch.axis > channels);
        blend(b, x, &Stretch { axis, ..*stretch }, filter)
    })?;
    b.move_axis(y, last, channels)
}

fn blend(b: &Builder, x: Value, stretch: &Stretch, filter: Filter) -> Result<Value> {
    let axis = stretch.axis;
    let input = b.extent(x, stretch.axis)?;
    let rows = || (0..stretch.extent).map(|entry| filter.taps(stretch.position(entry, input), stretch.scale, input));
    let width = rows().map(|taps| taps.len()).max().unwrap_or(1);
    // Many taps share one table, and each of a few has its own.
    let count = if width > MAX_UNROLLED { 1 } else { width };
    let size = stretch.extent * width / count;
    let mut tables: Vec<_> = (0..count).map(|_| (Vec::with_capacity(size), Vec::with_capacity(size))).collect();
    for (number, tap) in rows().flat_map(|taps| padded(taps, width)).enumerate() {
        tables[number % count].extend([tap]);
    }
    if width == 1 {
        return pick(b, x, axis, &tables[0].0);
    }
    let shape = if width > MAX_UNROLLED { vec![stretch.extent, width] } else { vec![stretch.extent] };
    let weighted = |(entries, weights): (Vec<i64>, Vec<f64>)| {
        let taken = b.take(x, axis, b.constant(Tensor::new(&shape[..], &entries)?)?)?;
        let column = [&shape[..], &vec![1; b.rank(x) - axis - 1]].concat();
        b.mul(taken, b.constant(Tensor::from_fn(TensorType::new(b.element(x), column), |i| weights[i].into())?)?)
    };
    let terms = tables.into_iter().map(weighted).collect::<Result<Vec<_>>>()?;
    if width > MAX_UNROLLED {
        return b.reduce(ReduceOp::Sum, terms[0], &[axis + 1]);
    }
    // In pairs, so that the halves and quarters of one entry add up to it exactly.
    let pair = |tap| if tap + 1 < width { b.add(terms[tap], terms[tap + 1]) } else { Ok(terms[tap]) };
    if width > 2 { b.add(pair(0)?, pair(2)?) } else { pair(0) }
}

/// Makes `width` taps by halving some. A tap of weight zero would turn an infinity into NaN.
fn padded(mut taps: Vec<Tap>, width: usize) -> Vec<Tap> {
    while taps.len() < width {
        for tap in 0..taps.len().min(width - taps.len()) {
            taps[tap].1 /= 2.0;
            taps.push(taps[tap]);
        }
    }
    taps
}

fn fill_outside(b: &Builder, y: Value, stretch: &Stretch, input: usize) -> Result<Value> {
    let Alignment::Crop { fill, .. } = stretch.alignment else { return Ok(y) };
    let is_inside = |entry| (0.0..=(input - 1) as f32).contains(&stretch.position(entry, input));
    let inside: Vec<bool> = (0..stretch.extent).map(is_inside).collect();
    if !inside.contains(&false) {
        return Ok(y);
    }
    b.select(b.broadcast_along(b.constant(Tensor::vector(&inside))?, stretch.axis, &b.shape(y))?, y, fill)
}
