//! Lowers attention.

use super::draft::Draft;
use super::{Lowering, indices};
use crate::graph::{self, ScalarOp, Value};
use crate::kernel::{Arithmetic, Attention, Axis, Descriptor, Index, Term, TermId};
use crate::program::layout::axis_order;
use crate::size::Size;
use crate::tensor::ElementType::F32;

/// The most heads that go through their keys together.
const MAX_MEMBERS: usize = 96;
/// With more queries than this, keys and values are read so often that it pays to copy them into dense matrices first.
const FEW_QUERIES: usize = 256;
/// With fewer rows than this, rounding the keys and values costs more than their products gain.
const FEWEST_ROUNDED: usize = 8;

/// The kernel's axes. The node's heads are split in two: those that differ in their keys, which are part of `batch`, and
/// the members of each group.
struct Space {
    batch: Vec<Axis>,
    /// The member, the query, the key, the depth and the feature.
    inner: [Axis; 5],
    /// The index along the node's own batch.
    outer: Vec<Index>,
}

impl Space {
    fn index(&self, axes: &[&Axis]) -> Vec<Index> {
        self.outer.iter().cloned().chain(axes.iter().map(|axis| axis.index())).collect()
    }
}

/// How an operand should lie.
struct Line<'a> {
    /// Its elements are side by side along this axis, or else along `across`.
    inner: &'a Axis,
    across: Option<&'a Axis>,
    /// Lines follow each other along this axis without a gap.
    outer: Option<&'a Axis>,
}

impl Line<'_> {
    fn suits(&self, position: &Index) -> bool {
        let is_along = |axis: &Axis| matches!(position.stride(axis.var), Some(0 | 1));
        let is_dense = |outer: &Axis| position.step(outer.var) == Some(self.inner.length.index());
        (is_along(self.inner) && self.outer.is_none_or(is_dense))
            || (self.across.is_some_and(|axis| axis.room() > 1 && is_along(axis))
                && position.step(self.inner.var).is_some())
    }
}

impl Lowering<'_, '_> {
    /// Returns false, having launched no kernel of its own, if the draft's epilogue cannot run in a tile.
    pub(super) fn lower_attention(&mut self, mut draft: Draft, attention: graph::Attention) -> bool {
        let &[queries, keys, values, .., reach] = &self.graph[draft.host()].inputs[..] else {
            unreachable!("it has these")
        };
        let members = (2..=MAX_MEMBERS).rfind(|&members| self.shares_keys(draft.clone(), members)).unwrap_or(1);
        let space = self.space(&mut draft, members).expect("any heads can be alone");
        let [_, query, key, depth, feature] = &space.inner;
        let output = self.epilogue(&mut draft, &space.index(&[query, feature]));
        if !draft.formula.suits_tile(self.state.options.machine, &output, feature.var) {
            return false;
        }
        let is_read_often = query.room() > FEW_QUERIES && (query.length == key.length || !query.length.is_open());
        let line = |inner| Line { inner, outer: is_read_often.then_some(key), across: None };
        let queries =
            self.in_lines(&mut draft, queries, &space.index(&[query, depth]), Line { outer: None, ..line(depth) });
        let keys =
            self.in_lines(&mut draft, keys, &space.index(&[depth, key]), Line { across: Some(key), ..line(depth) });
        let values = self.in_lines(&mut draft, values, &space.index(&[key, feature]), line(feature));
        // There are fewer queries to scale than scores, and they cannot overflow by it.
        let scales_queries = (f64::EPSILON..=1.0).contains(&f64::from_bits(attention.scale));
        let queries = if scales_queries { times(&mut draft, queries, attention.scale) } else { queries };
        let subject = draft.formula.add(F32, Term::Subject);
        let scaled = if scales_queries { subject } else { times(&mut draft, subject, attention.scale) };
        let score = self.score(&mut draft, attention, scaled, &space.index(&[query, key]));
        let is_limited = self.graph.uniform(reach).is_none_or(|reach| reach.to_i64() < key.length.most());
        let reach = is_limited.then(|| self.element(&mut draft, reach, &space.index(&[query])));

        let Space { batch, inner: [member, query, key, depth, feature], .. } = space;
        let nan_weights = attention.nan_weights;
        let has_pairs = depth.length.fixed().is_some_and(|depth| depth.is_multiple_of(2));
        let rounds = self.state.options.rounds && has_pairs && query.room() * members >= FEWEST_ROUNDED;
        let arithmetic = if rounds { Arithmetic::Bf16 } else { Arithmetic::Float };
        self.launch(draft, output, |formula, output| {
            Descriptor::Attention(Attention {
                batch,
                member,
                query,
                key,
                depth,
                feature,
                nan_weights,
                arithmetic,
                formula,
                queries,
                keys,
                values,
                score,
                reach,
                output,
            })
        });
        true
    }

    /// The axes for groups of so many `members`, if the heads can be split so.
    fn space(&self, draft: &mut Draft, members: usize) -> Option<Space> {
        let inputs = &self.graph[draft.host()].inputs;
        let (batch, [queries, depth]) = self.shape(inputs[0]).split_last_chunk()?;
        let [keys, features] = self.shape(inputs[2]).last_chunk()?;
        let mut shape = batch.to_vec();
        let heads = batch.iter().rposition(|extent| extent.room() > 1).filter(|_| members > 1);
        match heads {
            Some(axis) => shape[axis] = batch[axis].exactly_over(members)?,
            None if members > 1 => return None,
            None => {}
        }
        shape.extend([&Size::from(members), queries, keys, depth, features].map(Size::clone));
        let axes = draft.over(&shape);
        let (batch, inner) = axes.split_last_chunk::<5>()?;
        let mut outer = indices(batch);
        if let Some(axis) = heads {
            outer[axis] = &outer[axis] * members as i64 + inner[0].index();
        }
        Some(Space { batch: batch.to_vec(), inner: inner.clone(), outer })
    }

    /// Whether each so many neighbouring heads have the same keys and values.
    fn shares_keys(&self, mut draft: Draft, members: usize) -> bool {
        let inputs = &self.graph[draft.host()].inputs;
        self.space(&mut draft, members).is_some_and(|space| {
            let [member, _, key, depth, feature] = &space.inner;
            [(inputs[1], [depth, key]), (inputs[2], [key, feature])].iter().all(|(operand, axes)| {
                let term = self.element(&mut draft, *operand, &space.index(axes));
                !draft.formula.varies(term, member)
            })
        })
    }

    /// The term for an element of `value`, which comes from a copy unless it lies as `line` says.
    fn in_lines(&mut self, draft: &mut Draft, value: Value, index: &[Index], line: Line) -> TermId {
        let mut trial = draft.clone();
        let term = self.element(&mut trial, value, index);
        if trial.formula.loads_of(term).all(|(.., position)| line.suits(position)) {
            *draft = trial;
            return term;
        }
        let innermost = index.iter().rposition(|coordinate| *coordinate == line.inner.index());
        let place = self.require(value, &axis_order(index.len(), innermost), |_| false);
        draft.load(F32, &place, index)
    }

    /// The score at `index`, from the `scaled` product of its query and its key.
    fn score(&self, draft: &mut Draft, attention: graph::Attention, scaled: TermId, index: &[Index]) -> TermId {
        let [.., bias, kept, fill, _] = self.graph[draft.host()].inputs[..] else {
            unreachable!("attention has these")
        };
        let is = |value: Value, number: f64| self.graph.uniform(value).is_some_and(|known| known.to_f64() == number);
        let mut score = scaled;
        if let Some(cap) = attention.cap {
            let squashed = draft.formula.add(F32, Term::Map(ScalarOp::Tanh, vec![score]));
            score = times(draft, squashed, cap);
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

/// `x` times the `f64` that has these `bits`.
fn times(draft: &mut Draft, x: TermId, bits: u64) -> TermId {
    let factor = draft.formula.add(F32, Term::Constant((f64::from_bits(bits) as f32).to_bits().into()));
    draft.formula.add(F32, Term::Map(ScalarOp::Mul, vec![x, factor]))
}
