//! Whether a matrix of weights may be [crossed](Crossing), and what that takes.

use half::{bf16, f16};

use super::stock::Matrices;
use crate::kernel::{Balancing, Crossing};
use crate::tensor::{ElementType, Tensor};

/// The level to which columns are scaled. It is low, so that no sum overflows which otherwise would not.
const EVEN_LEVEL: f32 = 1.0 / 1024.0;
/// By how much a weight may be less than the level, and one in how many of a column may be less still.
const SPREAD: [(f32, usize); 2] = [(16.0, 2), (512.0, 2 * Balancing::SHARE)];
/// Weights that are all multiples of this part of the level have so few digits that plain sums of them may be exact.
const COARSE: f32 = 1024.0;
/// No column's own level may be greater by this factor.
const STRONG: f64 = 8.0;
/// With a level this far from 1, or a weight this far above it, a product could leave the range of floats.
const EXTREME: f32 = 1e7;
/// The weights from which a level is estimated.
const SAMPLES: usize = 1024;
/// The columns that are read together.
const WIDTH: usize = 16;

#[derive(Clone)]
pub(super) struct Survey {
    /// The size of a typical weight, as a power of two.
    pub level: f32,
    /// That of each column.
    pub surplus: Tensor,
    /// If the columns are to be made alike, the power of two that each is divided by. It is 0 for one of zeros.
    pub factors: Option<Tensor>,
}

/// Whether the panels of a matrix are still to be written, and for products alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Columns {
    Scalable,
    Settled,
}

/// There is none for a matrix of floats in which some column mostly ignores its inputs, as those of a selection or a pruned
/// layer do: a large input would spoil sums that it has no part in. Nor is there one for whole numbers and
/// the like, which count or pack bits. Settled columns must also be alike in size.
pub(super) fn survey(matrix: &Matrices, columns: Columns) -> Option<Survey> {
    let source = &matrix.source.0;
    let halves = source.bytes().as_chunks().0;
    match source.element() {
        ElementType::F16 => survey_of(matrix, columns, |at| f16::from_le_bytes(halves[at]).to_f32()),
        ElementType::BF16 => survey_of(matrix, columns, |at| bf16::from_le_bytes(halves[at]).to_f32()),
        _ => source.as_slice::<f32>().and_then(|floats| survey_of(matrix, columns, |at| floats[at])),
    }
}

fn survey_of(matrix: &Matrices, kind: Columns, read: impl Fn(usize) -> f32) -> Option<Survey> {
    let [depth, columns] = [matrix.depth(), matrix.columns()];
    let &[down, across] = matrix.steps.last_chunk()?;
    let weight =
        |row: usize, column: usize| read((matrix.offset + row as i64 * down + column as i64 * across) as usize);
    let level = match kind {
        Columns::Scalable => EVEN_LEVEL,
        Columns::Settled => estimated_level((0..SAMPLES).map(|i| weight(i % depth, i * columns / SAMPLES)))?,
    };
    let pairs = Crossing { depth }.pairs();
    let [mut surplus, mut factors] = [Vec::new(), Vec::new()];
    let mut lines = vec![[0.0; WIDTH]; depth];
    for first in (0..columns).step_by(WIDTH) {
        for (row, line) in lines.iter_mut().enumerate() {
            *line = std::array::from_fn(|i| weight(row, (first + i).min(columns - 1)));
        }
        let [sums, levels] = sums_and_levels(&lines[..pairs], &lines[pairs..]);
        let factor = levels.map(|own| match kind {
            Columns::Scalable => power_of_two((own / f64::from(level)) as f32).max(f32::MIN_POSITIVE),
            Columns::Settled => 1.0,
        });
        let below = |ratio: f32| count_below(&lines, factor.map(|factor| level * ratio * factor));
        let faint = SPREAD.map(|(ratio, share)| (below(ratio.recip()), depth / share));
        let moderate = below(EXTREME);
        for i in 0..WIDTH.min(columns - first) {
            let is_zero = kind == Columns::Scalable && lines.iter().all(|line| line[i] == 0.0);
            let scale = f64::from(factor[i]);
            let is_tame = moderate[i] == depth
                && levels[i] < f64::from(EXTREME)
                && levels[i] <= STRONG * f64::from(level) * scale;
            let is_dense = levels[i] > 0.0 && faint.iter().all(|(counts, most)| counts[i] <= *most);
            let unit = (level * factor[i] / COARSE).min(1.0);
            let is_coarse = || lines.iter().all(|line| (line[i] / unit).fract() == 0.0);
            if !is_zero && (!is_tame || !is_dense || is_coarse()) {
                return None;
            }
            surplus.push((sums[i] / scale / scale) as f32);
            factors.push(if is_zero { 0.0 } else { factor[i] });
        }
    }
    Some(Survey {
        level,
        surplus: Tensor::vector(&surplus),
        factors: (kind == Columns::Scalable).then(|| Tensor::vector(&factors)),
    })
}

fn estimated_level(samples: impl Iterator<Item = f32>) -> Option<f32> {
    let mut magnitudes: Vec<f32> = samples.map(f32::abs).collect();
    // Of a normal distribution, that is the deviation.
    let level = *magnitudes.select_nth_unstable_by(SAMPLES * 2 / 3, f32::total_cmp).1;
    (EXTREME.recip()..EXTREME).contains(&level).then(|| power_of_two(level))
}

/// The nearest to a positive `x`, by ratio.
fn power_of_two(x: f32) -> f32 {
    f32::from_bits((x * std::f32::consts::SQRT_2).to_bits() & f32::INFINITY.to_bits())
}

/// For each column of the pairs of these lines, its surplus and the root of its typical product.
fn sums_and_levels(near: &[[f32; WIDTH]], far: &[[f32; WIDTH]]) -> [[f64; WIDTH]; 2] {
    let [mut sums, mut energies] = [[0.0; WIDTH]; 2];
    for (pair, (near, far)) in near.iter().zip(far).enumerate() {
        for i in 0..WIDTH {
            let product = f64::from(near[i]) * f64::from(far[i]);
            sums[i] += Crossing::sign(pair) * product;
            energies[i] += product * product;
        }
    }
    [sums, energies.map(|energy| (energy / near.len() as f64).sqrt().sqrt())]
}

fn count_below(lines: &[[f32; WIDTH]], limits: [f32; WIDTH]) -> [usize; WIDTH] {
    let count = |counts: [u32; WIDTH], line: &[f32; WIDTH]| {
        std::array::from_fn(|i| counts[i] + u32::from(line[i].abs() <= limits[i]))
    };
    lines.iter().fold([0; WIDTH], count).map(|count| count as usize)
}
