//! Launches the matmul kernel: chooses its arithmetic and its tiling, and prepares both sides for them.

use super::draft::Draft;
use super::narrow::Packed;
use super::panels::Right;
use super::{LowerOptions, Lowering, indices};
use crate::graph::{Op, Result, ScalarOp};
use crate::kernel::{
    Arithmetic, Axis, ByteProduct, Descriptor, Extents, Format, Index, Matmul, Matrix, Packing, Panels, Plane, Reuse,
    Slices, Slide, Term, TermId, Tiling, Var, WORD,
};
use crate::program::BufferId;
use crate::size::Size;
use crate::target::{Goal, Machine};
use crate::tensor::{ElementType, Scalar};

/// About how often a kernel can flip a byte in the time that a flipped copy of it takes.
const FLIPS_PER_COPY: usize = 2;
/// The same for widening it.
const WIDENINGS_PER_COPY: usize = 4;
/// With no more rows than this, a product waits for its weights.
const FEW_ROWS: usize = 8;

/// A `Dot` or a `Conv` in the terms of the kernel.
#[derive(Clone)]
pub(super) struct Operands {
    /// The axes along which the right side may change, and then those of `slices`.
    pub batch: Vec<Axis>,
    pub slices: Slices,
    pub plane: Plane,
    pub column: Axis,
    /// The index of the node's result.
    pub index: Vec<Index>,
    pub left: Left,
    pub right: Right,
}

/// The left operand, as [`Matrix`] describes it.
#[derive(Clone)]
pub(super) struct Left {
    pub buffer: BufferId,
    pub start: Index,
    pub depth_step: Size,
}

/// How the kernel reads the left side.
struct Reading {
    buffer: BufferId,
    arithmetic: Arithmetic,
    fill: Option<TermId>,
}

impl Operands {
    /// The axes that tell the matrices of the right side apart.
    fn matrices(&self) -> &[Axis] {
        &self.batch[..self.right.batch]
    }

    /// The most rows that each of those matrices multiplies.
    fn rows(&self) -> usize {
        self.slices.axes().map(|axis| axis.room()).product::<usize>() * self.plane.pixels()
    }

    /// The elements under one tap.
    fn depth(&self) -> Size {
        let shape = &self.right.matrices.shape;
        shape[shape.len() - 2].clone()
    }

    /// Whether each word of the left side begins at an even byte.
    fn has_even_words(&self) -> bool {
        let is_even = |slide: &Slide, has_words_apart: bool| {
            let tap = Var { id: u32::MAX, extent: if has_words_apart { slide.window.size } else { 1 } };
            slide.offset(&slide.axis.index(), &tap.into()).remainder(2) == Index::default()
        };
        let Plane([vertical, horizontal]) = &self.plane;
        self.left.start.remainder(2) == Index::default()
            && self.slices.0.iter().chain([vertical]).all(|slide| is_even(slide, true))
            // Otherwise a row of taps is one run of words.
            && is_even(horizontal, self.depth().room().is_multiple_of(WORD))
    }

    /// The most terms of each sum.
    fn terms(&self) -> usize {
        self.slices.count() * self.plane.taps() * self.depth().room()
    }
}

impl Lowering<'_, '_> {
    /// Whether the kernel can run the draft's epilogue.
    pub(super) fn can_launch_matmul(&self, mut draft: Draft, operands: &Operands) -> bool {
        let output = self.epilogue(&mut draft, &operands.index);
        self.takes_epilogue(&draft, &output, operands.column.var)
    }

    /// Multiplies as `bytes` says, or else floats. Returns false, having launched no kernel, if the kernel cannot run the draft's epilogue.
    pub(super) fn launch_matmul(
        &mut self,
        mut draft: Draft,
        mut operands: Operands,
        bytes: Option<ByteProduct>,
    ) -> Result<bool> {
        let mut reading = self.plain_reading(&mut draft, &operands, bytes)?;
        let output = self.epilogue(&mut draft, &operands.index);
        if !self.takes_epilogue(&draft, &output, operands.column.var) {
            return Ok(false);
        }
        let narrow = self.narrow_panels(&operands.right);
        let product = narrow.as_ref().and_then(|packed| self.round_left(draft.host(), packed, &mut operands));
        let crossed = (reading.arithmetic == Arithmetic::Float && product.is_none())
            .then(|| self.cross(&mut draft, &mut operands))
            .flatten();
        reading.buffer = operands.left.buffer;
        let settled = narrow.as_ref().map(Packed::packing).or_else(|| self.packing_so_far(&operands.right));
        let (usual, packing) = self.tiling(&operands, reading.arithmetic, crossed.is_some(), settled);
        let tiling = if narrow.is_some() { self.narrow_tiling(&operands, usual, packing, product) } else { usual };
        let Reading { buffer, arithmetic, fill } = self.cheapest_reading(&mut draft, reading, &operands, tiling);
        let depth_step = if arithmetic == Arithmetic::Float { operands.left.depth_step.clone() } else { 1.into() };
        let left = Matrix { buffer: draft.stream(buffer), start: operands.left.start.clone(), depth_step };
        let is_narrow = narrow.is_some();
        let (right, panels) = match narrow {
            Some(packed)
                if arithmetic == Arithmetic::Bf16
                    || (crossed.is_some() && packed.layout.format == Format::Floats(ElementType::F32)) =>
            {
                packed.side_of_words(&mut draft, &operands)
            }
            Some(packed) => packed.side(&mut draft, &operands, product),
            None => self.right_side(&mut draft, &operands, arithmetic, tiling, packing),
        };

        let factors = (panels == Panels::Packed && !is_narrow)
            .then(|| self.column_factors(&mut draft, &operands.right))
            .flatten();
        let reuse = self.reuse(&operands, arithmetic, panels);
        let is_left_aligned = self.state.is_aligned(buffer);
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
                is_left_aligned,
                right,
                panels,
                reuse,
                factors,
                crossed,
                packing,
                tiling,
                formula,
                output,
            })
        });
        Ok(true)
    }

    /// What a product that waits for its weights finds of them in the cache, from the last pass of a loop.
    fn reuse(&self, operands: &Operands, arithmetic: Arithmetic, panels: Panels) -> Reuse {
        let LowerOptions { machine: &Machine { cache_size, .. }, goal, .. } = self.state.options;
        let Some(pass) = self.state.passes.last().filter(|_| operands.rows() <= FEW_ROWS && goal == Goal::Speed) else {
            return Reuse::None;
        };
        let size = WORD * operands.terms() / arithmetic.unit() * operands.column.room();
        match panels {
            Panels::Packed if (cache_size / 2..=4 * cache_size).contains(&size) => Reuse::Part(pass.into()),
            Panels::Narrow(..) if self.right_sides_fit(cache_size / 2) => Reuse::All,
            _ => Reuse::None,
        }
    }

    /// Whether the right sides of all the graph's products are stored in so many bytes.
    fn right_sides_fit(&self, room: usize) -> bool {
        let products = self.graph.nodes().filter(|(_, node)| matches!(node.op, Op::Dot | Op::Conv { .. }));
        let mut sizes = products.map(|(_, node)| {
            let source = &self.graph[self.graph.unmoved(node.inputs[1])];
            let stored = if matches!(source.op, Op::Dequantize(_)) { &self.graph[source.inputs[0]] } else { source };
            stored.ty.room().byte_size()
        });
        sizes.try_fold(room, usize::checked_sub).is_some()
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
    fn plain_reading(&mut self, draft: &mut Draft, operands: &Operands, bytes: Option<ByteProduct>) -> Result<Reading> {
        let buffer = operands.left.buffer;
        let Some(bytes) = bytes else {
            let is_rounded = self.left_element(draft) == ElementType::BF16;
            return Ok(Reading {
                buffer,
                arithmetic: if is_rounded { Arithmetic::Bf16 } else { Arithmetic::Float },
                fill: None,
            });
        };
        if bytes.offset() != 0 {
            let axes = [operands.matrices(), std::slice::from_ref(&operands.column)].concat();
            draft.correction = Some(self.column_sums(&operands.right, -bytes.offset(), &axes)?);
        }
        let fill = self.graph[draft.host()].inputs.get(2);
        let known = fill.map_or(Some(0), |&fill| self.graph.uniform(fill).map(Scalar::to_i64));
        let fill = (known != Some(-bytes.offset())).then(|| self.fill(draft));
        Ok(Reading { buffer, arithmetic: Arithmetic::Bytes(bytes), fill })
    }

    /// Reads a flipped or a widened copy of the left side instead, if that pays.
    fn cheapest_reading(&mut self, draft: &mut Draft, plain: Reading, operands: &Operands, tiling: Tiling) -> Reading {
        let (Arithmetic::Bytes(bytes), Goal::Speed) = (plain.arithmetic, self.state.options.goal) else { return plain };
        // The kernel would flip or widen each byte as often as it reads it.
        let reads = operands.rows() * operands.terms() * operands.column.room().div_ceil(tiling.width());
        if bytes.offset() != 0
            && let Some(buffer) = self.flipped(draft.host(), plain.buffer, reads / FLIPS_PER_COPY)
        {
            let element = self.left_element(draft);
            let top_bit = draft.formula.add(element, Term::Constant(0x80));
            let fill = plain.fill.map(|fill| draft.formula.add(element, Term::Map(ScalarOp::Xor, vec![fill, top_bit])));
            return Reading { buffer, arithmetic: Arithmetic::Bytes(bytes.flipped()), fill };
        }
        let size = self.state.program[plain.buffer].ty.len();
        // An odd number of cache lines, so that the planes do not compete for a set of the cache.
        let distance = (size.div_ceil(64) | 1) * 64;
        if let Some(wide) = bytes.widened(distance)
            && size <= reads / WIDENINGS_PER_COPY
            && operands.has_even_words()
        {
            let buffer = self.widened(draft.host(), plain.buffer, distance);
            return Reading { buffer, arithmetic: Arithmetic::Bytes(wide), ..plain };
        }
        plain
    }

    /// The tiling, and the packing of the right side, which an earlier kernel may have settled.
    fn tiling(
        &self,
        operands: &Operands,
        arithmetic: Arithmetic,
        is_crossed: bool,
        settled: Option<Packing>,
    ) -> (Tiling, Packing) {
        let Operands { plane, column, .. } = operands;
        let machine = self.state.options.machine;
        // An open plane is cut into tiles row by row.
        let rows = if plane.is_open() { plane.0[1].axis.length.clone() } else { plane.pixels().into() };
        let sizes = &Extents { rows, columns: column.room(), depth: operands.terms() / arithmetic.unit() };
        let tiling = match (self.state.options.goal, settled) {
            // Its width divides that of any level above.
            (Goal::Size, _) => Tiling::compact(machine, arithmetic, plane.0[1].axis.room()),
            (Goal::Speed, _) if is_crossed => Tiling::for_crossing(machine, settled, sizes),
            (Goal::Speed, Some(packing)) => Tiling::choose_within(machine, packing, sizes, arithmetic),
            (Goal::Speed, None) if self.state.shares_weights => Tiling::choose_shared(machine, sizes, arithmetic),
            (Goal::Speed, None) => Tiling::choose(machine, sizes, arithmetic),
        };
        if arithmetic.is_across() {
            return (tiling, Packing::BY_COLUMN);
        }
        let own = if sizes.rows.is_open() && self.constant_matrices(&operands.right).is_some() {
            tiling.packing_for_open_rows()
        } else if operands.rows() == 1 && !self.state.shares_weights {
            tiling.packing_for_one_row()
        } else {
            tiling.packing()
        };
        (tiling, settled.unwrap_or(own))
    }

    fn right_side(
        &mut self,
        draft: &mut Draft,
        operands: &Operands,
        arithmetic: Arithmetic,
        tiling: Tiling,
        packing: Packing,
    ) -> (Matrix, Panels) {
        let right = &operands.right;
        let (place, panels) = self.panels(right, operands.rows(), arithmetic, tiling, packing);
        let shape = &right.matrices.shape;
        let innermost_row = (right.batch..shape.len() - 1).rfind(|&axis| shape[axis].room() > 1);
        let depth_step = innermost_row.map_or(0.into(), |axis| place.step(axis));
        let start = place.at(&indices(operands.matrices()));
        (Matrix { buffer: draft.stream(place.buffer), start, depth_step }, panels)
    }
}
