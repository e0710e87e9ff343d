//! The sums of one tile of a product, and the step that adds an outer product to them.

use super::builder::Builder;
use super::bytes::{ByteProduct, WORD};
use super::ir::{Binary, Reg, Type};
use super::matrix::PanelView;
use super::sums::Sums;
use crate::size::Index;
use crate::target::Goal;
use crate::tensor::ElementType;

/// What a product multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Float,
    /// Both sides are `bf16`. Those of the left lie side by side in depth, and the right side is packed in words.
    Bf16,
    /// The left side's bytes lie side by side in depth, and the right side is packed in words.
    Bytes(ByteProduct),
    /// An element of either side is two `i16` that are neighbours in depth.
    Pairs,
}

impl Arithmetic {
    /// The depth that one step covers.
    pub fn unit(self) -> usize {
        match self {
            Self::Float => 1,
            Self::Bf16 | Self::Pairs => 2,
            Self::Bytes(_) => WORD,
        }
    }

    /// The elements of the left side that one step reads.
    pub(super) fn elements(self) -> usize {
        if self == Self::Pairs { 1 } else { self.unit() }
    }

    /// The type of the elements of a panel.
    pub fn element(self) -> ElementType {
        if self == Self::Float { ElementType::F32 } else { ElementType::I32 }
    }

    /// That of the sums.
    fn sum(self) -> Type {
        if matches!(self, Self::Float | Self::Bf16) { Type::F32 } else { Type::I32 }
    }

    /// The registers that a step needs besides its operands and sums.
    pub(super) fn temporaries(self) -> usize {
        match self {
            Self::Float | Self::Bf16 => 0,
            Self::Pairs => 1,
            Self::Bytes(product) => product.temporaries(),
        }
    }

    /// The registers that hold one vector of sums.
    pub(super) fn registers_per_sum(self) -> usize {
        if let Self::Bytes(product) = self { product.registers_per_sum() } else { 1 }
    }

    /// Whether a register holds neighbouring steps of one column, and not one step of neighbouring columns.
    pub fn is_across(self) -> bool {
        matches!(self, Self::Bytes(product) if product.is_across())
    }

    fn parts(self) -> u32 {
        if let Self::Bytes(product) = self { product.parts() } else { 1 }
    }
}

/// What one row of a tile takes from the left side in a step.
pub(super) enum Factor {
    /// What a buffer holds at this position.
    At(usize, Index),
    /// A word of padding.
    Fill(Reg),
}

pub(super) struct Accumulators {
    arithmetic: Arithmetic,
    rows: Vec<Vec<Reg>>,
    columns: usize,
    /// The columns in one register.
    lanes: usize,
    /// The steps that one instruction takes.
    pub stride: usize,
}

impl Accumulators {
    pub fn new(b: &Builder, arithmetic: Arithmetic, rows: usize, columns: usize) -> Self {
        let lanes = if arithmetic.is_across() { 1 } else { b.lanes() };
        let zero = |_| b.variable(b.bits(arithmetic.sum(), 0));
        let row = |_| (0..columns.div_ceil(lanes)).map(zero).collect();
        Self { arithmetic, rows: (0..rows).map(row).collect(), columns, lanes, stride: b.lanes() / lanes }
    }

    /// The register of one vector of a row.
    pub fn at(&self, row: usize, vector: usize) -> Reg {
        self.rows[row][vector]
    }

    /// The one row that is the sum of these.
    pub fn merged(mut self, b: &Builder) -> Self {
        for row in self.rows.split_off(1) {
            self.rows[0].iter().zip(row).for_each(|(&sum, part)| b.increase(sum, part));
        }
        self
    }

    /// The loops for a sum of this many steps.
    pub fn loops(&self, steps: usize) -> Sums {
        Sums::of_product(self.rows.iter().flatten().copied(), steps)
    }

    /// How many of `steps` to write out in each pass of a loop, which is either the usual one or one at the border.
    pub fn unroll(&self, b: &Builder, steps: usize, is_usual: bool) -> usize {
        match self.arithmetic {
            _ if b.goal == Goal::Size => {
                let products = self.rows.len() * self.rows[0].len() * self.arithmetic.parts() as usize;
                self.stride * unrolling(steps.div_ceil(self.stride), b.machine.compact.products_per_pass / products)
            }
            _ if b.machine.multiplies_by_lane() => b.machine.lanes,
            Arithmetic::Bytes(product) if product.temporaries() > 0 => 1,
            Arithmetic::Pairs => 2,
            _ if is_usual => 4,
            _ => 2,
        }
    }

    /// Adds to each of some rows its factor times a row of the panel, or for a sum across, times the next `steps` rows.
    pub fn step(&self, b: &Builder, factors: &[(usize, Factor)], panel: &PanelView, panel_row: &Index, steps: usize) {
        let bytes = if let Arithmetic::Bytes(product) = self.arithmetic { Some(product) } else { None };
        let element = self.arithmetic.element();
        let at_once = bytes.map_or(1, |product| product.parts_at_once(b));
        for first_part in (0..self.arithmetic.parts()).step_by(at_once as usize) {
            let parts = || first_part..first_part + at_once;
            let weights = |vector: usize| -> Vec<Reg> {
                let first = vector * self.lanes;
                let count = steps * self.lanes.min(panel.readable - first);
                let at = panel.position(panel_row, first);
                let load = |part| match bytes {
                    Some(product) => product.load_right(b, panel.right.buffer, &at, count, part),
                    None => b.load(panel.right.buffer, element, &at, count, 1),
                };
                parts().map(load).collect()
            };
            // A lone row uses each vector of weights once, so they need not all be in registers together.
            let shared: Vec<Vec<Reg>> = (0..self.rows[0].len()).filter(|_| factors.len() > 1).map(weights).collect();
            for (row, factor) in factors {
                let load = |part| match (factor, bytes) {
                    (Factor::At(buffer, at), _) if self.arithmetic == Arithmetic::Bf16 => {
                        b.load_words(*buffer, at * 2, 1)
                    }
                    (Factor::At(buffer, at), None) => b.load(*buffer, element, at, 1, 0),
                    (Factor::At(buffer, at), Some(product)) => product.load_left(b, *buffer, at, steps, part),
                    (Factor::Fill(word), _) => bytes.map_or(*word, |product| product.left(b, *word, part)),
                };
                let lefts: Vec<Reg> = parts().map(load).collect();
                for (vector, &sum) in self.rows[*row].iter().enumerate() {
                    let rights = shared.get(vector).cloned().unwrap_or_else(|| weights(vector));
                    lefts.iter().zip(rights).for_each(|(&left, right)| self.add_product(b, sum, left, right));
                }
            }
        }
    }

    fn add_product(&self, b: &Builder, sum: Reg, left: Reg, right: Reg) {
        match self.arithmetic {
            Arithmetic::Float => b.accumulate(sum, left, right),
            Arithmetic::Bf16 => b.accumulate_bf16(sum, left, right),
            Arithmetic::Bytes(product) => product.accumulate(b, sum, left, right),
            Arithmetic::Pairs => b.increase(sum, b.binary(Binary::DotPairs, left, right)),
        }
    }

    /// Every register. Those of one column, which share their bias, come together.
    pub fn by_column(&self) -> Vec<Sum> {
        let vectors = (0..self.columns).step_by(self.lanes).enumerate();
        let column = |(vector, first): (usize, usize)| {
            let count = self.lanes.min(self.columns - first);
            self.rows.iter().enumerate().map(move |(row, sums)| Sum {
                row,
                column: first as i64,
                count,
                reg: sums[vector],
            })
        };
        vectors.flat_map(column).collect()
    }
}

/// About `most` of `count` passes to write out as one, and if possible so many that none is left over.
pub(super) fn unrolling(count: usize, most: usize) -> usize {
    let most = most.clamp(1, 8);
    if count <= most + most / 2 {
        return count;
    }
    (most.div_ceil(2)..=most).rfind(|&passes| count.is_multiple_of(passes)).unwrap_or(most)
}

/// The sums of `count` columns of a tile's row, from `column` on.
pub(super) struct Sum {
    pub row: usize,
    pub column: i64,
    pub count: usize,
    pub reg: Reg,
}
