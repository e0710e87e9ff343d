//! Lowers the nodes whose kernels read their operands through a formula.

use super::draft::Draft;
use super::{Lowering, indices};
use crate::graph::{Op, ReduceOp, ScalarOp, Value, ValueType, View};
use crate::kernel::{
    Axis, Cumulation, Descriptor, Elementwise, Index, Output, Reduction, RowOp, Rows, Sort, Term, TermId, WORD, Writes,
};
use crate::program::layout::Place;
use crate::program::{Buffer, BufferId, Storage};
use crate::size::{Shape, Size};
use crate::tensor::ElementType::{I16, I32, U16};

impl Lowering<'_, '_> {
    /// Makes `place` hold `value`, unless it already does.
    pub(super) fn deliver(&mut self, value: Value, place: &Place) {
        if !self.graph[value].ty.is_empty() && self.locate(value).as_ref() != Some(place) {
            let mut draft = Draft::new(place).crediting(value);
            let axes = draft.over(self.shape(value));
            let term = self.element(&mut draft, value, &indices(&axes));
            let output = draft.output(term, &indices(&axes));
            self.launch_elementwise(draft, axes, output, Writes::Distinct);
        }
    }

    /// Copies `value` between two places, if they differ.
    pub(super) fn copy(&mut self, value: Value, from: &Place, to: &Place) {
        self.copy_as(value, self.shape(value), from, to);
    }

    /// Copies some elements of `value`, between places that are for this shape.
    pub(super) fn copy_as(&mut self, value: Value, shape: &[Size], from: &Place, to: &Place) {
        if shape.iter().all(|extent| *extent != 0) && from != to {
            let mut draft = Draft::new(to).crediting(value);
            let axes = draft.over(shape);
            let term = draft.load(self.graph[value].ty.element, from, &indices(&axes));
            let output = draft.output(term, &indices(&axes));
            self.launch_elementwise(draft, axes, output, Writes::Distinct);
        }
    }

    /// A copy of a buffer of bytes with the top bit of each flipped, on behalf of the node `value`. There is none if
    /// the buffer is not of whole words or is larger than `limit`.
    pub(super) fn flipped(&mut self, value: Value, source: BufferId, limit: usize) -> Option<BufferId> {
        let Buffer { ty, count, .. } = self.state.program[source].clone();
        let shape = [count.exactly_over(WORD).filter(|_| ty.len() <= limit)?];
        let ty = if count.is_open() { ValueType::new(ty.element, [count]) } else { ty.into() };
        let buffer = self.state.buffer(self.name(value), ty, Storage::Unplaced);
        let mut draft = Draft::new(&Place::row_major(buffer, &shape)).crediting(value);
        let axes = draft.over(&shape);
        let words = draft.load(I32, &Place::row_major(source, &shape), &indices(&axes));
        let top_bits = draft.formula.add(I32, Term::Constant(0x8080_8080));
        let flipped = draft.formula.add(I32, Term::Map(ScalarOp::Xor, vec![words, top_bits]));
        let output = draft.output(flipped, &indices(&axes));
        self.launch_elementwise(draft, axes, output, Writes::Distinct);
        Some(buffer)
    }

    /// A copy of a buffer of bytes in 16 bits, on behalf of the node `value`: the even bytes, and `distance` bytes
    /// further on the odd ones. A last even byte is left out, since no word that begins at an even byte holds it.
    pub(super) fn widened(&mut self, value: Value, source: BufferId, distance: usize) -> BufferId {
        let Buffer { ty: bytes, count, .. } = self.state.program[source].clone();
        let wide = if bytes.element.is_signed() { I16 } else { U16 };
        let shape = [count.quotient(2)];
        let buffer =
            self.state.buffer(self.name(value), ValueType::new(wide, [&shape[0] + distance / 2]), Storage::Unplaced);
        for is_odd in [false, true] {
            let offset = if is_odd { distance as i64 / 2 } else { 0 };
            let mut draft =
                Draft::new(&Place { buffer, offset: offset.into(), steps: vec![1.into()] }).crediting(value);
            let axes = draft.over(&shape);
            let mut pair = draft.load(wide, &Place::row_major(source, &shape), &indices(&axes));
            let eight = draft.formula.add(wide, Term::Constant(8));
            if !is_odd {
                pair = draft.formula.add(wide, Term::Map(ScalarOp::Shl, vec![pair, eight]));
            }
            let byte = draft.formula.add(wide, Term::Map(ScalarOp::Shr, vec![pair, eight]));
            let output = draft.output(byte, &indices(&axes));
            self.launch_elementwise(draft, axes, output, Writes::Distinct);
        }
        buffer
    }

    /// Fills a tensor with zeros, on behalf of the node `value`.
    pub(super) fn clear(&mut self, value: Value, ty: &ValueType, place: &Place) {
        if ty.is_empty() {
            return;
        }
        if ty.element.size() == 8 {
            // Halves fit the lanes of a vector.
            let steps = place.steps.iter().map(|step| step * 2).chain([1.into()]).collect();
            let halves = Place { buffer: place.buffer, offset: &place.offset * 2, steps };
            let shape: Shape = ty.shape.iter().cloned().chain([2.into()]).collect();
            return self.clear(value, &ValueType::new(I32, shape), &halves);
        }
        let mut draft = Draft::new(place).crediting(value);
        let axes = draft.over(&ty.shape);
        let zero = draft.formula.add(ty.element, Term::Constant(0));
        let output = draft.output(zero, &indices(&axes));
        self.launch_elementwise(draft, axes, output, Writes::Distinct);
    }

    pub(super) fn lower_scatter(&mut self, value: Value, op: Option<ReduceOp>) -> Place {
        let inputs = &self.graph[value].inputs;
        let place = self.destination(value, None);
        self.deliver(inputs[0], &place);
        let mut draft = Draft::new(&place).crediting(value);
        let axes = draft.over(self.shape(inputs[1]));
        let index = self.looked_up(&mut draft, value, &inputs[2..], &indices(&axes));
        let update = self.element(&mut draft, inputs[1], &indices(&axes));
        let output = combined(&mut draft, op.map(ReduceOp::scalar_op), update, &place, &index);
        self.launch_elementwise(draft, axes, output, Writes::Ordered);
        place
    }

    pub(super) fn lower_unview(&mut self, value: Value, view: &View) -> Place {
        let node = &self.graph[value];
        let place = self.destination(value, None);
        self.clear(value, &node.ty, &place);
        let mut draft = Draft::new(&place).crediting(value);
        let axes = draft.over(&view.shape);
        let index = view.read_at(&indices(&axes));
        let addend = self.element(&mut draft, node.inputs[0], &indices(&axes));
        let output = combined(&mut draft, Some(ScalarOp::Add), addend, &place, &index);
        self.launch_elementwise(draft, axes, output, Writes::Summed);
        place
    }

    /// Lowers a node that works along some axes of its one operand.
    pub(super) fn lower_lines(&mut self, mut draft: Draft) {
        let node = &self.graph[draft.host()];
        let all = draft.over(self.shape(node.inputs[0]));
        let along = match &node.op {
            Op::Reduce { axes, .. } => axes.clone(),
            Op::Cumulate { axis, .. } | Op::Sort { axis, .. } | Op::Softmax { axis } | Op::Normalize { axis, .. } => {
                vec![*axis]
            }
            op => unreachable!("{} does not work along axes", op.name()),
        };
        let (along, kept): (Vec<Axis>, Vec<Axis>) =
            all.iter().cloned().partition(|axis| along.contains(&(axis.var.id as usize)));
        let input = self.element(&mut draft, node.inputs[0], &indices(&all));
        let written = if matches!(node.op, Op::Reduce { .. }) { kept.clone() } else { draft.over(&node.ty.shape) };
        let output = self.epilogue(&mut draft, &indices(&written));
        self.launch(draft, output, |formula, output| {
            let op = match node.op {
                Op::Reduce { op, .. } => {
                    return Descriptor::Reduction(Reduction { op, kept, reduced: along, formula, input, output });
                }
                Op::Cumulate { op, .. } => {
                    return Descriptor::Cumulation(Cumulation {
                        op,
                        kept,
                        axis: along[0].clone(),
                        formula,
                        input,
                        output,
                    });
                }
                Op::Sort { order, axis, .. } => {
                    let place = written[axis].clone();
                    return Descriptor::Sort(Sort {
                        order,
                        kept,
                        axis: along[0].clone(),
                        place,
                        formula,
                        input,
                        output,
                    });
                }
                Op::Normalize { kind, epsilon, .. } => RowOp::Normalize(kind, epsilon),
                _ => RowOp::Softmax,
            };
            Descriptor::Rows(Rows { op, kept, axis: along[0].clone(), formula, input, output })
        });
    }

    pub(super) fn launch_elementwise(&mut self, draft: Draft, axes: Vec<Axis>, output: Output, writes: Writes) {
        self.launch(draft, output, |formula, output| {
            Descriptor::Elementwise(Elementwise { axes, formula, output, writes })
        });
    }
}

/// Stores `update` at an index of `place`, after combining it by `op` with what is there.
fn combined(draft: &mut Draft, op: Option<ScalarOp>, update: TermId, place: &Place, index: &[Index]) -> Output {
    let element = draft.formula.element(update);
    let value = op.map_or(update, |op| {
        let present = draft.load(element, place, index);
        draft.formula.add(element, Term::Map(op, vec![present, update]))
    });
    draft.output(value, index)
}
