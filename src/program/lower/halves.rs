//! Decides where bytes are multiplied [by halves](ByteProduct::by_halves), which is faster but can saturate.
//!
//! No input can saturate weights of 7 bits. Of weights with one scale for a whole matrix only a few are large, and it takes
//! large inputs at just their depths. So a run tests for those, and takes the slower kernel if it finds one.

use super::draft::Draft;
use super::matmul::Operands;
use super::panels::Right;
use super::{Lowering, indices};
use crate::graph::{Op, ReduceOp, Resource, Result, ScalarOp, Value, ValueType};
use crate::kernel::{ByteProduct, Descriptor, Reduction, Term};
use crate::program::layout::Place;
use crate::program::stock::Matrices;
use crate::program::{Cell, Step, Storage};
use crate::target::Goal;
use crate::tensor::{ElementType, Tensor, for_each_offset};

/// With fewer columns the test costs too much of what it saves.
const FEWEST_COLUMNS: usize = 128;
/// Where more than one depth in so many has a limit, most runs would pass one.
const DEPTHS_PER_LIMIT: usize = 3;

impl Lowering<'_, '_> {
    /// Launches a product by the fastest kernel that is exact. Returns false, having launched none, if the kernel cannot run
    /// the draft's epilogue.
    pub(super) fn launch_product(&mut self, draft: Draft, operands: Operands) -> Result<bool> {
        let machine = self.state.options.machine;
        let element = self.left_element(&draft);
        let general = (!element.is_float()).then(|| ByteProduct::new(machine, element));
        let Some(halves) = general.and_then(|general| general.by_halves(machine)) else {
            return self.launch_matmul(draft, operands, general);
        };
        let limits = self.input_limits(&operands.right);
        let limited = limits.iter().filter(|&&limit| limit < u8::MAX).count();
        if limited == 0 {
            return self.launch_matmul(draft, operands, Some(halves));
        }
        let host = draft.host();
        let is_worth_a_test = self.graph[host].op == Op::Dot
            && self.state.options.goal == Goal::Speed
            && operands.column.room() >= FEWEST_COLUMNS
            && limited * DEPTHS_PER_LIMIT <= limits.len();
        if !is_worth_a_test {
            return self.launch_matmul(draft, operands, general);
        }
        if !self.can_launch_matmul(draft.clone(), &operands) {
            return Ok(false);
        }
        let condition = self.test_limits(host, &limits, halves.offset());
        let mut side = |bytes| {
            self.nested(|this| {
                this.launch_matmul(draft.clone(), operands.clone(), bytes).map(|launched| assert!(launched))
            })
        };
        let step = Step::If { condition, then: side(Some(halves))?, otherwise: side(general)? };
        self.state.push(step);
        Ok(true)
    }

    /// For each depth of the constant bytes `right`, the greatest unsigned input that cannot saturate.
    fn input_limits(&mut self, right: &Right) -> Vec<u8> {
        let matrices = self.constant_matrices(right).expect("a legal product of bytes has constant weights");
        let stock = &mut *self.state.stock;
        let known = stock.forms(&matrices).input_limits.take();
        let is_affordable = || stock.weights.budget.count(Resource::Packing, matrices.shape.iter().product());
        let limits = known.unwrap_or_else(|| if is_affordable() { limits_of(&matrices) } else { vec![0] });
        stock.forms(&matrices).input_limits.insert(limits).clone()
    }

    /// Finds whether the left side of the Dot `host`, once it has `offset` added, is within `limits`.
    fn test_limits(&mut self, host: Value, limits: &[u8], offset: i64) -> Cell {
        let left = self.graph[host].inputs[0];
        let result = self.state.buffer(self.name(host), ValueType::scalar(ElementType::Bool), Storage::Unplaced);
        let mut draft = Draft::new(&Place::row_major(result, &[])).crediting(host);
        let reduced = draft.over(self.shape(left));
        let index = indices(&reduced);
        let limits = self.state.constant(self.name(host), Tensor::vector(limits));
        let limits = Place::row_major(limits, &self.shape(left)[index.len() - 1..]);
        let bytes =
            [self.element(&mut draft, left, &index), draft.load(ElementType::U8, &limits, &index[index.len() - 1..])];

        let formula = &mut draft.formula;
        let wide =
            bytes.map(|byte| formula.add(ElementType::I32, Term::Map(ScalarOp::Cast(ElementType::I32), vec![byte])));
        let input = formula.add(ElementType::I32, Term::Map(ScalarOp::Sub, wide.to_vec()));
        let sides =
            [Term::Subject, Term::Constant(u64::from(-offset as u32))].map(|side| formula.add(ElementType::I32, side));
        let is_within = formula.add(ElementType::Bool, Term::Map(ScalarOp::LessEqual, sides.to_vec()));
        let output = draft.output(is_within, &[]);
        self.launch(draft, output, |formula, output| {
            Descriptor::Reduction(Reduction { op: ReduceOp::Max, kept: Vec::new(), reduced, formula, input, output })
        });
        (result, 0)
    }
}

fn limits_of(&Matrices { ref source, offset, ref steps, ref shape, batch }: &Matrices) -> Vec<u8> {
    let last = shape.len() - 1;
    let bytes = source.0.bytes();
    let mut rows = Vec::new();
    for_each_offset(&shape[..last], &steps[..last], offset, &mut |row| rows.push(row));
    let mut limits = vec![[u8::MAX; 2]; shape[batch..last].iter().product::<usize>() / 2];
    for (pair, depth) in rows.as_chunks::<2>().0.iter().zip((0..limits.len()).cycle()) {
        let half = |column: i64| pair.map(|row| bytes[(row + column * steps[last]) as usize] as i8);
        limits[depth] = [ByteProduct::greatest_input((0..shape[last] as i64).map(half)).min(limits[depth][0]); 2];
    }
    limits.into_flattened()
}
