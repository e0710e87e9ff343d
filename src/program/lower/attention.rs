//! Lowers attention.

use super::draft::Draft;
use super::{Lowering, indices};
use crate::graph::{self, ScalarOp, Value, ValueType};
use crate::kernel::{Attention, Axis, Descriptor, Index, Matrix, Term, TermId};
use crate::program::Storage;
use crate::program::layout::{Place, axis_order};
use crate::tensor::ElementType::F32;

/// With more queries than this, values are read so often that it pays to copy them into a dense matrix first.
const FEW_QUERIES: usize = 256;

impl Lowering<'_, '_> {
    /// Returns false, having launched no kernel of its own, if the draft's epilogue cannot run in a tile.
    pub(super) fn lower_attention(&mut self, mut draft: Draft, attention: graph::Attention) -> bool {
        let node = &self.graph[draft.host()];
        let axes = draft.over(&node.ty.shape);
        let rank = node.ty.rank();
        let (batch, query, feature) = (&axes[..rank - 2], axes[rank - 2].clone(), axes[rank - 1].clone());
        let [.., depth, keys] = self.shape(node.inputs[1]) else { unreachable!("the keys are a matrix") };
        let (depth, key) = (depth.clone(), Axis::new(rank, keys));
        let queries = self.stored(node.inputs[0]);
        let keys = self.keys(node.inputs[1]);
        let values = self
            .in_lines(node.inputs[2], |place| query.room() <= FEW_QUERIES || place.step(rank - 2) == feature.length);
        let output = self.epilogue(&mut draft, &indices(&axes));
        if !draft.formula.suits_tile(self.state.options.machine, &output, feature.var) {
            return false;
        }
        let score = self.score(&mut draft, attention, &[indices(batch), vec![query.index(), key.index()]].concat());

        let query_step = queries.step(rank - 2);
        let mut matrix = |place: Place, depth_axis: usize| Matrix {
            buffer: draft.stream(place.buffer),
            start: place.at(&indices(batch)),
            depth_step: place.step(depth_axis),
        };
        let queries = matrix(queries, rank - 1);
        let keys = matrix(keys, rank - 2);
        let values = matrix(values, rank - 2);
        let batch = batch.to_vec();
        let nan_weights = attention.nan_weights;
        self.launch(draft, output, |formula, output| {
            Descriptor::Attention(Attention {
                batch,
                query,
                key,
                feature,
                depth,
                queries,
                query_step,
                keys,
                values,
                nan_weights,
                formula,
                score,
                output,
            })
        });
        true
    }

    /// A place of the keys, whose rows have the columns that the kernel reads.
    fn keys(&mut self, value: Value) -> Place {
        let mut ty: ValueType = self.graph[value].ty.clone();
        let last = ty.rank() - 1;
        if !ty.shape[last].is_open() {
            return self.in_lines(value, |_| true);
        }
        ty.shape[last] = Attention::key_columns(&ty.shape[last], self.state.options.machine);
        let place = Place::row_major(self.state.buffer(self.name(value), &ty, Storage::Unplaced), &ty.shape);
        self.deliver(value, &place);
        place
    }

    /// A place of `value` that passes `suits`, in which its last axis is contiguous.
    fn in_lines(&mut self, value: Value, suits: impl Fn(&Place) -> bool) -> Place {
        let shape = self.shape(value);
        let order = axis_order(shape.len(), None);
        self.require(value, &order, |place| place.is_contiguous_along(shape.len() - 1, shape) && suits(place))
    }

    /// The score at `index`, from the product of its query and its key as the subject.
    fn score(&self, draft: &mut Draft, attention: graph::Attention, index: &[Index]) -> TermId {
        let [.., bias, kept, fill] = self.graph[draft.host()].inputs[..] else { unreachable!("attention has these") };
        let is = |value: Value, number: f64| self.graph.uniform(value).is_some_and(|known| known.to_f64() == number);
        let subject = draft.formula.add(F32, Term::Subject);
        let mut number =
            |bits: u64| draft.formula.add(F32, Term::Constant((f64::from_bits(bits) as f32).to_bits().into()));
        let scale = number(attention.scale);
        let cap = attention.cap.map(number);
        let mut apply = |op: ScalarOp, operands: Vec<TermId>| draft.formula.add(F32, Term::Map(op, operands));
        let mut score = apply(ScalarOp::Mul, vec![subject, scale]);
        if let Some(cap) = cap {
            let squashed = apply(ScalarOp::Tanh, vec![score]);
            score = apply(ScalarOp::Mul, vec![squashed, cap]);
        }
        if !is(bias, 0.0) {
            let bias = self.element(draft, bias, index);
            score = draft.formula.add(F32, Term::Map(ScalarOp::Add, vec![score, bias]));
        }
        if !is(kept, 1.0) {
            let [kept, fill] = [kept, fill].map(|operand| self.element(draft, operand, index));
            score = draft.formula.add(F32, Term::Map(ScalarOp::Select, vec![kept, score, fill]));
        }
        score
    }
}
