//! The sums of one tile of a product, and the step that adds an outer product to them.

use super::builder::Builder;
use super::bytes::{ByteProduct, WORD};
use super::index::Index;
use super::ir::{Binary, Reg, Type};
use super::matrix::PanelView;
use super::sums::Sums;
use crate::target::Goal;
use crate::tensor::ElementType;

/// What a product multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Float,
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
            Self::Pairs => 2,
            Self::Bytes(_) => WORD,
        }
    }

    /// The elements of the left side that one step reads.
    pub(super) fn elements(self) -> usize {
        if let Self::Bytes(_) = self { WORD } else { 1 }
    }

    /// The type of the sums, and of the elements of a panel.
    pub fn element(self) -> ElementType {
        if self == Self::Float { ElementType::F32 } else { ElementType::I32 }
    }

    /// The registers that a step needs besides its operands and sums.
    pub fn temporaries(self) -> usize {
        match self {
            Self::Float => 0,
            Self::Pairs => 1,
            Self::Bytes(product) => product.temporaries(),
        }
    }

    /// The steps to write out in each pass of a loop, which is either the usual one or one at the border.
    pub(super) fn unroll(self, goal: Goal, is_usual: bool) -> usize {
        match self {
            _ if goal == Goal::Size => 1,
            Self::Bytes(product) if product.parts() > 1 => 1,
            Self::Pairs => 2,
            _ if is_usual => 4,
            _ => 2,
        }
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
}

impl Accumulators {
    pub fn new(b: &Builder, arithmetic: Arithmetic, rows: usize, columns: usize) -> Self {
        let zero = |_| b.variable(b.bits(Type::of(arithmetic.element()), 0));
        let row = |_| (0..columns.div_ceil(b.lanes())).map(zero).collect();
        Self { arithmetic, rows: (0..rows).map(row).collect(), columns }
    }

    /// The loops for a sum of this many steps.
    pub fn loops(&self, steps: usize) -> Sums {
        Sums::of_product(self.rows.iter().flatten().copied(), steps)
    }

    /// Adds to each of some rows its factor times a row of the panel.
    pub fn step(&self, b: &Builder, factors: &[(usize, Factor)], panel: &PanelView, panel_row: &Index) {
        let bytes = if let Arithmetic::Bytes(product) = self.arithmetic { Some(product) } else { None };
        for part in 0..bytes.map_or(1, ByteProduct::parts) {
            let weights = |vector: usize| {
                let first = vector * b.lanes();
                let element = self.arithmetic.element();
                let lanes = b.lanes().min(panel.readable - first);
                let loaded = b.load(panel.right.buffer, element, &panel.position(panel_row, first), lanes, 1);
                bytes.map_or(loaded, |product| product.right(b, loaded, part))
            };
            // A lone row uses each vector of weights once, so they need not all be in registers together.
            let shared: Vec<Reg> = (0..self.rows[0].len()).filter(|_| factors.len() > 1).map(weights).collect();
            for (row, factor) in factors {
                let left = match (factor, bytes) {
                    (Factor::At(buffer, at), None) => b.load(*buffer, self.arithmetic.element(), at, 1, 0),
                    (Factor::At(buffer, at), Some(product)) => product.load_left(b, *buffer, at, part),
                    (Factor::Fill(word), _) => bytes.map_or(*word, |product| product.left(b, *word, part)),
                };
                for (vector, &sum) in self.rows[*row].iter().enumerate() {
                    let right = shared.get(vector).copied().unwrap_or_else(|| weights(vector));
                    match self.arithmetic {
                        Arithmetic::Float => b.accumulate(sum, left, right),
                        Arithmetic::Bytes(product) => product.accumulate(b, sum, left, right),
                        Arithmetic::Pairs => b.increase(sum, b.binary(Binary::DotPairs, left, right)),
                    }
                }
            }
        }
    }

    /// Every register. Those of one column, which share their bias, come together.
    pub fn by_column(&self, b: &Builder) -> Vec<Sum> {
        let vectors = (0..self.columns).step_by(b.lanes()).enumerate();
        let column = |(vector, first): (usize, usize)| {
            let count = b.lanes().min(self.columns - first);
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

/// The sums of `count` columns of a tile's row, from `column` on.
pub(super) struct Sum {
    pub row: usize,
    pub column: i64,
    pub count: usize,
    pub reg: Reg,
}
