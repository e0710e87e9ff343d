//! The weights, and what one function has in them so far, by the constant that it came from.
//!
//! The first kernel to use a constant decides its form, and later ones fit themselves to that. Levels are lowered best
//! first, so the best gets the weights that it would have alone, and the others share them.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use super::narrow::Narrow;
use super::survey::Survey;
use super::weights::WeightStore;

use crate::graph::Resource;
use crate::kernel::{Layout, Packing, Patch};
use crate::tensor::Tensor;

pub(crate) struct Stock {
    pub weights: WeightStore,
    plain: HashMap<Identical, usize>,
    matrices: HashMap<Matrices, Forms>,
    narrow: HashMap<(Narrow, Matrices), (Layout, usize)>,
    real: HashMap<Narrow, Identical>,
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

impl Matrices {
    /// The rows of each.
    pub fn depth(&self) -> usize {
        self.shape[self.batch..self.shape.len() - 1].iter().product()
    }

    pub fn columns(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    pub fn count(&self) -> usize {
        self.shape[..self.batch].iter().product()
    }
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
    /// What it takes to cross them, or `None` inside if they must not be.
    pub survey: Option<Option<Survey>>,
    /// What it needs to know of bytes: the sums of each column's positive weights, and of its negative ones.
    pub signed_sums: Option<[Vec<i64>; 2]>,
    /// For each depth of bytes, the greatest input with which they can be multiplied by halves of words.
    pub input_limits: Option<Vec<u8>>,
}

impl Forms {
    /// What each packed column is divided by.
    pub fn factors(&self) -> Option<&Tensor> {
        self.survey.as_ref()?.as_ref()?.factors.as_ref()
    }
}

impl Stock {
    pub fn new(weights: WeightStore) -> Self {
        Self { weights, plain: HashMap::new(), matrices: HashMap::new(), narrow: HashMap::new(), real: HashMap::new() }
    }

    /// The offset of a constant as it is.
    pub(super) fn plain(&mut self, tensor: &Tensor) -> usize {
        *self.plain.entry(Identical(tensor.clone())).or_insert_with(|| self.weights.add(tensor.bytes()))
    }

    /// The real numbers of a narrow constant. There are none once the weights are past their limit.
    pub(super) fn real(&mut self, narrow: &Narrow) -> Option<Identical> {
        if !self.real.contains_key(narrow) {
            let size = narrow.shape.iter().product::<usize>() * size_of::<f32>();
            self.weights.budget.count(Resource::Packing, size).then_some(())?;
            self.real.insert(narrow.clone(), Identical(Tensor::vector(&narrow.widened())));
        }
        self.real.get(narrow).cloned()
    }

    /// The layout and the offset of `matrices` of a narrow constant, if they have a format. Unless they are packed
    /// already, their panels get this `width`.
    pub(super) fn narrow(&mut self, narrow: &Narrow, matrices: &Matrices, width: usize) -> Option<(Layout, usize)> {
        let key = (narrow.clone(), matrices.clone());
        if let Some(&known) = self.narrow.get(&key) {
            return Some(known);
        }
        let layout = Layout { format: narrow.format(matrices)?, depth: matrices.depth(), width };
        let size = layout.size(matrices.columns()).saturating_mul(matrices.count());
        let offset = self.weights.add_with(size, |packed| narrow.pack(matrices, layout, packed));
        Some(*self.narrow.entry(key).or_insert((layout, offset)))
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
