//! Decides which products are [crossed](Crossing), and balances their left sides.

use super::Lowering;
use super::draft::Draft;
use super::matmul::{Left, Operands};
use super::panels::Right;
use crate::graph::{Node, Op, Value, ValueType};
use crate::kernel::{Axis, Balancing, Crossed, Crossing, Descriptor, Index, Plane, Slide};
use crate::program::layout::Place;
use crate::program::survey::{Columns, survey};
use crate::program::{BufferId, Storage};
use crate::target::Goal;
use crate::tensor::ElementType::F32;

/// With less depth the epilogue costs most of the gain, and with fewer columns the balancing does.
const LEAST_DEPTH: usize = 96;
const FEWEST_COLUMNS: usize = 128;
/// A smaller matrix is not worth the code of another level.
const FEWEST_WEIGHTS: usize = 1 << 15;
/// With fewer rows a product waits for its weights.
const FEWEST_ROWS: usize = 20;
/// Products share a balanced copy if the levels of their weights differ by at most this factor.
const LIKE_LEVELS: f32 = 2.0;

/// Whether `node` is a constant with enough weights for a crossed product.
pub(crate) fn is_worth_crossing(node: &Node) -> bool {
    matches!(node.op, Op::Constant(_)) && node.ty.count().room() >= FEWEST_WEIGHTS
}

/// The rows that a balanced copy is made from. A value may lie in several buffers, and a buffer may come to hold another value.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Original {
    value: Value,
    buffer: BufferId,
    rows: [Axis; 2],
    position: Index,
    crossing: Crossing,
}

impl Lowering<'_, '_> {
    /// Makes the left side of a product of `f32` a balanced copy, if the machine gains by crossing it and the weights allow that.
    pub(super) fn cross(&mut self, draft: &mut Draft, operands: &mut Operands) -> Option<Crossed> {
        let options = self.state.options;
        let Operands { batch, slices, plane, left, right, .. } = &*operands;
        let is_plain =
            batch.iter().all(|axis| axis.length == 1) && slices.count() * plane.taps() == 1 && !plane.is_padded();
        if !(options.machine.has_spare_adders
            && options.winograd
            && options.goal == Goal::Speed
            && is_plain
            && left.depth_step == 1)
        {
            return None;
        }
        let narrow = self.narrow_matrices(right).map(|(_, matrix)| matrix);
        let is_narrow = narrow.is_some();
        let matrix = narrow.or_else(|| self.constant_matrices(right))?;
        let crossing = Crossing { depth: matrix.depth() };
        let is_large = crossing.depth >= LEAST_DEPTH
            && matrix.columns() >= FEWEST_COLUMNS
            && crossing.depth * matrix.columns() >= FEWEST_WEIGHTS;
        if !is_large || plane.pixels() < FEWEST_ROWS {
            return None;
        }
        let forms = self.state.stock.forms(&matrix);
        let columns = if is_narrow || forms.packed.is_some() { Columns::Settled } else { Columns::Scalable };
        let survey = forms.survey.get_or_insert_with(|| survey(&matrix, columns)).clone()?;

        let buffer = self.balanced(draft.host(), operands, crossing, survey.level);
        let [down, across] = operands.plane.0.clone().map(|slide| slide.axis);
        let line = &across.length * crossing.row_size();
        operands.plane = Plane([Slide::pointwise(down, line), Slide::pointwise(across, crossing.row_size())]);
        operands.left = Left { buffer, start: Index::default(), depth_step: 1.into() };
        let surplus = self.state.constant(self.name(draft.host()), survey.surplus);
        Some(Crossed { crossing, surplus: draft.stream(surplus) })
    }

    /// The buffer of the factors that the packed columns of `right` are divided by, if any kernel has had them crossed.
    pub(super) fn column_factors(&mut self, draft: &mut Draft, right: &Right) -> Option<usize> {
        let matrix = self.constant_matrices(right)?;
        let factors = self.state.stock.forms(&matrix).factors()?.clone();
        Some(draft.stream(self.state.constant(self.name(draft.host()), factors)))
    }

    /// A buffer that holds the left side of the product `host`, balanced against weights of this `level`.
    fn balanced(
        &mut self,
        host: Value,
        Operands { plane, left, .. }: &Operands,
        crossing: Crossing,
        level: f32,
    ) -> BufferId {
        let rows = [0, 1].map(|i| Axis::new(i, &plane.0[i].axis.length));
        let offsets = plane.0.iter().zip(&rows).map(|(slide, row)| slide.offset(&row.index(), &Index::default()));
        let position = offsets.fold(left.start.substitute(&|_| Index::default()), |sum, offset| sum + offset);
        let key = Original {
            value: self.graph[host].inputs[0],
            buffer: left.buffer,
            rows: rows.clone(),
            position: position.clone(),
            crossing,
        };
        let is_like = |(known, _): &&(f32, BufferId)| known.max(level) <= LIKE_LEVELS * known.min(level);
        if let Some(&(_, known)) = self.balanced.get(&key).filter(is_like) {
            return known;
        }
        let ty = ValueType::new(F32, [rows[0].length.clone(), rows[1].length.clone(), crossing.row_size().into()]);
        let buffer = self.state.buffer(self.name(host), ty, Storage::Unplaced);
        let mut draft = Draft::new(&Place::row_major(buffer, &[])).crediting(host);
        let input = draft.stream(left.buffer);
        self.launch_whole(
            draft,
            Descriptor::Balancing(Balancing { rows, input, position, crossing, level: level.to_bits() }),
        );
        self.balanced.insert(key, (level, buffer));
        buffer
    }
}
