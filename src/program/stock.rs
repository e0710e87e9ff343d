//! The weights, and what one function has in them so far, by the constant that it came from.
//!
//! The first kernel to use a constant decides its form, and later ones fit themselves to that. Levels are lowered best
//! first, so the best gets the weights that it would have alone, and the others share them.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use super::weights::WeightStore;

use crate::kernel::{Packing, Patch};
use crate::tensor::Tensor;

pub(crate) struct Stock {
    pub weights: WeightStore,
    plain: HashMap<Identical, usize>,
    matrices: HashMap<Matrices, Forms>,
}

/// A tensor that equals only its own clones, so that a lookup need not read it.
#[derive(Clone)]
pub(super) struct Identical(pub Tensor);

/// The right side of a product, as a view of a constant. A matrix that repeats counts once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Matrices {
    pub source: Identical,
    pub offset: i64,
    pub steps: Vec<i64>,
    /// `[batch.., depth.., column]`
    pub shape: Vec<usize>,
    pub batch: usize,
}

/// What has been made of some matrices.
#[derive(Default)]
pub(super) struct Forms {
    /// How they are packed, and their offset.
    pub packed: Option<(Packing, usize)>,
    /// The patch that they are transformed for, and their offset. They are packed in the same way.
    pub transformed: Option<(Patch, usize)>,
    /// What Winograd's method needs to know of floats, or `None` inside if they are too extreme for it.
    pub gains: Option<Option<Tensor>>,
    /// What it needs to know of bytes: the sums of each column's positive weights, and of its negative ones.
    pub signed_sums: Option<[Vec<i64>; 2]>,
    /// For each depth of bytes, the greatest input with which they can be multiplied by halves of words.
    pub input_limits: Option<Vec<u8>>,
}

impl Stock {
    pub fn new(weights: WeightStore) -> Self {
        Self { weights, plain: HashMap::new(), matrices: HashMap::new() }
    }

    /// The offset of a constant as it is.
    pub(super) fn plain(&mut self, tensor: &Tensor) -> usize {
        *self.plain.entry(Identical(tensor.clone())).or_insert_with(|| self.weights.add(tensor.bytes()))
    }

    pub(super) fn forms(&mut self, matrices: &Matrices) -> &mut Forms {
        self.matrices.entry(matrices.clone()).or_default()
    }
}

impl PartialEq for Identical {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0.bytes(), other.0.bytes()) && self.0.element() == other.0.element()
    }
}

impl Eq for Identical {}

impl Hash for Identical {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.bytes().as_ptr().hash(state);
    }
}
