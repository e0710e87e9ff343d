//! Whether a matrix of weights may be [crossed](Crossing), and what that takes.

use half::{bf16, f16};

use super::stock::Matrices;
use crate::kernel::{Balancing, Crossing};
use crate::tensor::{ElementType, Tensor};

/// A weight that is less than the level by this factor is faint.
const FAINT: f32 = 128.0;
/// The surplus of no column may be that of weights which are greater than the level by this factor.
const STRONG: f64 = 8.0;
/// With a level that is further from 1 than this factor, a square could leave the range of floats.
const EXTREME: f32 = 1e7;
/// About the weights from which the level is taken.
const SAMPLES: usize = 1024;
/// The columns that are read together.
const WIDTH: usize = 16;

#[derive(Clone)]
pub(super) struct Survey {
    /// The size of a typical weight, as a power of two.
    pub level: f32,
    /// That of each column.
    pub surplus: Tensor,
}

/// There is none for one matrix of floats whose columns are not all alike in size, or in which some column mostly ignores
/// its inputs, as a selection or a pruned layer does. A large input would spoil the sums that it has no part in.
pub(super) fn survey(matrix: &Matrices) -> Option<Survey> {
    let source = &matrix.source.0;
    let halves = source.bytes().as_chunks().0;
    match source.element() {
        ElementType::F16 => survey_of(matrix, |at| f16::from_le_bytes(halves[at]).to_f32()),
        ElementType::BF16 => survey_of(matrix, |at| bf16::from_le_bytes(halves[at]).to_f32()),
        _ => source.as_slice::<f32>().and_then(|floats| survey_of(matrix, |at| floats[at])),
    }
}

fn survey_of(matrix: &Matrices, read: impl Fn(usize) -> f32) -> Option<Survey> {
    let [depth, columns] = [matrix.depth(), matrix.columns()];
    let &[down, across] = matrix.steps.last_chunk()?;
    let weight =
        |row: usize, column: usize| read((matrix.offset + row as i64 * down + column as i64 * across) as usize);
    let mut samples: Vec<f32> = (0..SAMPLES).map(|i| weight(i % depth, i * columns / SAMPLES).abs()).collect();
    // Of a normal distribution, that is the deviation.
    let level = *samples.select_nth_unstable_by(SAMPLES * 2 / 3, f32::total_cmp).1;
    // Few levels make for few kernels.
    let level = f32::from_bits((level * std::f32::consts::SQRT_2).to_bits() & f32::INFINITY.to_bits());
    if !(EXTREME.recip()..EXTREME).contains(&level) {
        return None;
    }
    let pairs = Crossing { depth }.pairs();
    let most_energy = (STRONG * f64::from(level)).powi(2).powi(2) * pairs as f64;
    let mut surplus = Vec::new();
    for first in (0..columns).step_by(WIDTH) {
        let line = |row: usize| -> [f32; WIDTH] { std::array::from_fn(|i| weight(row, (first + i).min(columns - 1))) };
        let mut faint = [0; WIDTH];
        let mut count = |line: [f32; WIDTH]| {
            faint.iter_mut().zip(line).for_each(|(count, weight)| *count += u32::from(weight.abs() < level / FAINT));
            line
        };
        let [mut sums, mut energies] = [[0.0; WIDTH]; 2];
        for pair in 0..pairs {
            let [near, far] = [pair, pair + pairs].map(|row| count(line(row)));
            for i in 0..WIDTH {
                let product = f64::from(near[i]) * f64::from(far[i]);
                sums[i] += Crossing::sign(pair) * product;
                energies[i] += product * product;
            }
        }
        (2 * pairs..depth).for_each(|row| _ = count(line(row)));
        let is_dense = faint.iter().all(|&faint| faint as usize <= depth / (2 * Balancing::SHARE));
        if !is_dense || !energies.iter().all(|&energy| energy <= most_energy) {
            return None;
        }
        surplus.extend(sums.iter().take(columns - first).map(|&sum| sum as f32));
    }
    Some(Survey { level, surplus: Tensor::vector(&surplus) })
}
