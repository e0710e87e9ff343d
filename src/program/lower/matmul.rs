//! Launches the matmul kernel: chooses its arithmetic and its tiling, and prepares both sides for them.

use super::draft::Draft;
use super::panels::Right;
use super::{Lowering, indices};
use crate::graph::{Result, ScalarOp};
use crate::kernel::{
    Arithmetic, ByteProduct, Descriptor, Index, Matmul, Matrix, Panels, Plane, Slices, Term, TermId, Tiling, Var,
};
use crate::program::BufferId;
use crate::target::Goal;
use crate::tensor::{ElementType, Scalar};

/// About how often a kernel can flip a byte in the time that a flipped copy of it takes.
const FLIPS_PER_COPY: usize = 2;
/// The same for widening it.
const WIDENINGS_PER_COPY: usize = 4;

/// A `Dot` or a `Conv` in the terms of the kernel.
pub(super) struct Operands {
    /// The axes along which the right side may change, and then those of `slices`.
    pub batch: Vec<Var>,
    pub slices: Slices,
    pub plane: Plane,
    pub column: Var,
    /// The index of the node's result.
    pub index: Vec<Index>,
    pub left: Left,
    pub right: Right,
}

/// The left operand, as [`Matrix`] describes it.
pub(super) struct Left {
    pub buffer: BufferId,
    pub start: Index,
    pub depth_step: i64,
}

/// How the kernel reads the left side.
struct Reading {
    buffer: BufferId,
    arithmetic: Arithmetic,
    fill: Option<TermId>,
}

impl Operands {
    /// The axes that tell the matrices of the right side apart.
    fn matrices(&self) -> &[Var] {
        &self.batch[..self.right.batch]
    }

    /// The rows that each of those matrices multiplies.
    fn rows(&self) -> usize {
        self.slices.axes().map(|axis| axis.extent).product::<usize>() * self.plane.pixels()
    }

    /// The elements under one tap.
    fn depth(&self) -> usize {
        let shape = &self.right.matrices.shape;
        shape[shape.len() - 2]
    }

    /// The terms of each sum.
    fn terms(&self) -> usize {
        self.slices.count() * self.plane.taps() * self.depth()
    }
}

impl Lowering<'_, '_> {
    /// Returns false, having launched no kernel, if the draft's epilogue cannot run in a tile.
    pub(super) fn launch_matmul(&mut self, mut draft: Draft, operands: Operands) -> Result<bool> {
        let reading = self.plain_reading(&mut draft, &operands)?;
        let output = self.epilogue(&mut draft, &operands.index);
        if !draft.formula.suits_tile(self.state.options.machine, &output, operands.column) {
            return Ok(false);
        }
        let tiling = self.tiling(&operands, reading.arithmetic);
        // The kernel would flip or widen each byte as often as it reads it.
        let reads = operands.rows() * operands.terms() * operands.column.extent.div_ceil(tiling.width());
        let Reading { buffer, arithmetic, fill } = self.cheapest_reading(&mut draft, reading, reads);
        let depth_step = if arithmetic == Arithmetic::Float { operands.left.depth_step } else { 1 };
        let left = Matrix { buffer: draft.stream(buffer), start: operands.left.start.clone(), depth_step };
        let (right, panels) = self.right_side(&mut draft, &operands, arithmetic, tiling);

        let depth = operands.depth();
        let Operands { batch, slices, plane, column, .. } = operands;
        self.launch(draft, output, |formula, output| {
            Descriptor::Matmul(Matmul {
                batch,
                slices,
                plane,
                column,
                depth,
                arithmetic,
                fill,
                left,
                right,
                panels,
                tiling,
                formula,
                output,
            })
        });
        Ok(true)
    }

    /// The byte that pads the left side of a product of bytes.
    pub(super) fn fill(&self, draft: &mut Draft) -> TermId {
        let inputs = &self.graph[draft.host()].inputs;
        match inputs.get(2) {
            Some(&fill) => self.element(draft, fill, &[]),
            None => draft.formula.add(self.left_element(draft), Term::Constant(0)),
        }
    }

    pub(super) fn left_element(&self, draft: &Draft) -> ElementType {
        self.graph[self.graph[draft.host()].inputs[0]].ty.element
    }

    /// Reads the left side where it is. If the kernel adds an offset to its bytes, the draft gets the correction.
    fn plain_reading(&mut self, draft: &mut Draft, operands: &Operands) -> Result<Reading> {
        let buffer = operands.left.buffer;
        let element = self.left_element(draft);
        if element.is_float() {
            return Ok(Reading { buffer, arithmetic: Arithmetic::Float, fill: None });
        }
        let bytes = ByteProduct::new(self.state.options.machine, element);
        if bytes.offset() != 0 {
            let axes = [operands.matrices(), &[operands.column]].concat();
            draft.correction = Some(self.column_sums(&operands.right, -bytes.offset(), &axes)?);
        }
        let fill = self.graph[draft.host()].inputs.get(2);
        let known = fill.map_or(Some(0), |&fill| self.graph.uniform(fill).map(Scalar::to_i64));
        let fill = (known != Some(-bytes.offset())).then(|| self.fill(draft));
        Ok(Reading { buffer, arithmetic: Arithmetic::Bytes(bytes), fill })
    }

    /// Reads a flipped or a widened copy of the left side instead, if that pays for so many `reads` of a byte.
    fn cheapest_reading(&mut self, draft: &mut Draft, plain: Reading, reads: usize) -> Reading {
        let (Arithmetic::Bytes(bytes), Goal::Speed) = (plain.arithmetic, self.state.options.goal) else { return plain };
        if bytes.offset() != 0
            && let Some(buffer) = self.flipped(draft.host(), plain.buffer, reads / FLIPS_PER_COPY)
        {
            let element = self.left_element(draft);
            let top_bit = draft.formula.add(element, Term::Constant(0x80));
            let fill = plain.fill.map(|fill| draft.formula.add(element, Term::Map(ScalarOp::Xor, vec![fill, top_bit])));
            return Reading { buffer, arithmetic: Arithmetic::Bytes(bytes.flipped()), fill };
        }
        if let Some(wide) = bytes.widened()
            && let Some(buffer) = self.widened(draft.host(), plain.buffer, reads / WIDENINGS_PER_COPY)
        {
            return Reading { buffer, arithmetic: Arithmetic::Bytes(wide), ..plain };
        }
        plain
    }

    fn tiling(&self, operands: &Operands, arithmetic: Arithmetic) -> Tiling {
        let Operands { plane, column, .. } = operands;
        let machine = self.state.options.machine;
        let sizes = [plane.pixels(), column.extent, operands.terms() / arithmetic.unit()];
        match self.state.options.goal {
            Goal::Size => Tiling::for_size(machine, plane.0[1].axis.extent, column.extent),
            Goal::Speed if self.state.shares_weights => Tiling::choose_shared(machine, sizes, arithmetic.temporaries()),
            Goal::Speed => Tiling::choose(machine, sizes, arithmetic.temporaries()),
        }
    }

    fn right_side(
        &mut self,
        draft: &mut Draft,
        operands: &Operands,
        arithmetic: Arithmetic,
        tiling: Tiling,
    ) -> (Matrix, Panels) {
        let right = &operands.right;
        let (place, panels) = self.panels(right, operands.rows(), arithmetic, tiling);
        let shape = &right.matrices.shape;
        let innermost_row = (right.batch..shape.len() - 1).rfind(|&axis| shape[axis] > 1);
        let depth_step = innermost_row.map_or(0, |axis| place.step(axis));
        let start = place.at(&indices(operands.matrices()));
        (Matrix { buffer: draft.stream(place.buffer), start, depth_step }, panels)
    }
}
