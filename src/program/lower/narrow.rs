//! Lowers the readers of narrow constants.
//!
//! A Dequantize has a buffer that is nowhere, as a constant has. Products and Gathers read packed panels in its stead.
//! Only if some other step names the buffer do its real numbers join the weights.

use super::draft::Draft;
use super::matmul::{Left, Operands};
use super::panels::{Right, matrices_at};
use super::{Lowering, indices};
use crate::graph::{Activations, Coding, Op, Reader, ScalarOp, Value, ValueType};
use crate::kernel::{
    BlockProduct, Descriptor, Format, Index, Layout, Matrix, Packing, Panels, Plane, Rounded, Rounding, Slide, Term,
    TermId, Tiling, WORD, Widening,
};
use crate::program::layout::{Place, axis_order};
use crate::program::narrow::Narrow;
use crate::program::stock::{Identical, Matrices};
use crate::program::{BufferId, Storage};
use crate::size::{Size, strides};
use crate::target::Goal;
use crate::tensor::ElementType::{self, F32, I32, U8};
use crate::tensor::Tensor;

/// The widths of panels for the goal of speed. One row reads a panel at a time, and needs a few vectors of sums.
const WIDE_PANEL: usize = 32;
const NARROW_PANEL: usize = 16;
/// The folder leaves the transpose of a larger table to the product.
const LARGE_TABLE: usize = 1 << 20;

/// Some matrices of a narrow constant, in the weights.
#[derive(Clone)]
pub(super) struct Packed {
    pub buffer: BufferId,
    pub layout: Layout,
    matrices: Matrices,
    /// The buffer of its Dequantize.
    source: BufferId,
}

impl Packed {
    pub fn packing(&self) -> Packing {
        Packing::even(self.layout.width)
    }

    /// As the right side of a product with these operands.
    pub fn side(&self, draft: &mut Draft, operands: &Operands, product: Option<BlockProduct>) -> (Matrix, Panels) {
        let Matrices { shape, batch, .. } = &self.matrices;
        let distinct: Vec<Size> = shape[..*batch].iter().map(Size::from).collect();
        let axes = indices(&operands.batch).into_iter().zip(strides(&distinct)).zip(shape);
        let number = axes
            .filter(|(_, extent)| **extent > 1)
            .fold(Index::default(), |sum, ((axis, stride), _)| sum + &axis * &stride);
        let start = &number * self.layout.size(self.matrices.columns()) as i64;
        (
            Matrix { buffer: draft.stream(self.buffer), start, depth_step: 0.into() },
            Panels::Narrow(self.layout, product),
        )
    }

    /// The same as plain panels, for a product that multiplies their cells as they are.
    pub fn side_of_words(&self, draft: &mut Draft, operands: &Operands) -> (Matrix, Panels) {
        let (bytes, _) = self.side(draft, operands, None);
        (Matrix { start: bytes.start.quotient(WORD as i64), ..bytes }, Panels::Packed)
    }
}

impl Lowering<'_, '_> {
    pub(super) fn lower_dequantize(&mut self, value: Value, coding: &Coding) -> Place {
        let node = &self.graph[value];
        let constant = |&input: &Value| {
            let tensor = self.graph.constant(self.graph.unmoved(input)).expect("a legal Dequantize is of constants");
            Identical(tensor.reinterpreted(self.graph[input].ty.room()))
        };
        let narrow = Narrow {
            coding: coding.clone(),
            shape: node.ty.shape.room(),
            operands: node.inputs.iter().map(constant).collect(),
        };
        let name =
            self.locate(node.inputs[0]).map_or(String::new(), |place| self.state.program[place.buffer].name.clone());
        let buffer = self.state.buffer(&name, &node.ty, Storage::Unplaced);
        self.state.narrow.insert(buffer, narrow);
        Place::row_major(buffer, &node.ty.shape)
    }

    /// `right` as matrices of a narrow constant, with the buffer of that.
    pub(super) fn narrow_matrices(&self, right: &Right) -> Option<(BufferId, Matrices)> {
        let place = self.locate(right.value)?;
        Some((place.buffer, matrices_at(&place, right, self.state.narrow.get(&place.buffer)?.source())?))
    }

    /// `right` in narrow panels, if it can be.
    pub(super) fn narrow_panels(&mut self, right: &Right) -> Option<Packed> {
        let (source, matrices) = self.narrow_matrices(right)?;
        let width = self.panel_width(matrices.columns());
        self.pack_narrow(source, matrices, width)
    }

    fn panel_width(&self, columns: usize) -> usize {
        match self.state.options.goal {
            // Then a block's scales and zero points are whole words.
            Goal::Size => self.state.options.machine.float_lanes.max(WORD),
            Goal::Speed if columns.next_multiple_of(NARROW_PANEL).is_multiple_of(WIDE_PANEL) => WIDE_PANEL,
            Goal::Speed => NARROW_PANEL,
        }
    }

    fn pack_narrow(&mut self, source: BufferId, matrices: Matrices, width: usize) -> Option<Packed> {
        let state = &mut *self.state;
        let (layout, offset) = state.stock.narrow(&state.narrow[&source], &matrices, width)?;
        let cell = layout.format.cell();
        let ty = ValueType::new(cell, &[matrices.count(), layout.size(matrices.columns()) / cell.size()]);
        let name = state.program[source].name.clone();
        Some(Packed { buffer: state.buffer(&name, ty, Storage::Weights(offset)), layout, matrices, source })
    }

    /// The tiling of a product of narrow weights, where it is not the `usual` one.
    pub(super) fn narrow_tiling(
        &self,
        operands: &Operands,
        usual: Tiling,
        packing: Packing,
        product: Option<BlockProduct>,
    ) -> Tiling {
        match product {
            _ if operands.plane.pixels() == 1 && self.state.options.goal == Goal::Speed => usual.of_one_panel(packing),
            Some(_) => Tiling::for_blocks(self.state.options.machine, &operands.plane.0[1].axis.length),
            None => usual,
        }
    }

    /// Rounds the left side of the product `host` to bytes, if the model allows that and the machine gains by it.
    pub(super) fn round_left(&mut self, host: Value, packed: &Packed, operands: &mut Operands) -> Option<BlockProduct> {
        let narrow = &self.state.narrow[&packed.source];
        let is_allowed = narrow.coding.activations == Activations::Roundable && self.state.options.goal == Goal::Speed;
        let is_plain = self.graph[host].op == Op::Dot && operands.batch.is_empty();
        let product = BlockProduct::new(self.state.options.machine, packed.layout)
            .filter(|_| is_allowed && is_plain && narrow.has_finite_scales())?;
        let buffer = self.rounded(host, product.left);
        operands.left = Left { buffer, start: Index::default(), depth_step: 1.into() };
        let Plane([_, rows]) = &mut operands.plane;
        *rows = Slide::pointwise(rows.axis.clone(), product.left.row_size());
        Some(product)
    }

    /// A buffer that holds the left side of the Dot `host` so. Products of the same side share it.
    fn rounded(&mut self, host: Value, rounded: Rounded) -> BufferId {
        let left = self.graph[host].inputs[0];
        if let Some(&known) = self.rounded.get(&(left, rounded)) {
            return known;
        }
        let shape = self.shape(left);
        let from = self.require(left, &axis_order(2, None), |place| place.is_contiguous_along(1, shape));
        let ty = ValueType::new(I32, [shape[0].clone(), (rounded.row_size() / WORD).into()]);
        let buffer = self.state.buffer(self.name(host), ty, Storage::Unplaced);
        let mut draft = Draft::new(&Place::row_major(buffer, &[])).crediting(host);
        let row = draft.over(shape).remove(0);
        let input = draft.stream(from.buffer);
        self.launch_whole(
            draft,
            Descriptor::Rounding(Rounding { row, input, row_step: from.step(0), start: from.offset, rounded }),
        );
        self.rounded.insert((left, rounded), buffer);
        buffer
    }

    /// A buffer that gets the real numbers of one matrix, packed so, on behalf of the node `host`.
    pub(super) fn widen_panels(&mut self, host: Value, packed: &Packed, packing: Packing) -> BufferId {
        let layout = packed.layout;
        let columns = packed.matrices.columns();
        let ty = ValueType::new(F32, &[layout.depth, packing.padded(columns)]);
        let buffer = self.state.buffer(self.name(host), ty, Storage::Unplaced);
        let mut draft = Draft::new(&Place::row_major(buffer, &[])).crediting(host);
        let input = draft.stream(packed.buffer);
        self.launch_whole(draft, Descriptor::Widening(Widening { input, layout, columns, packing }));
        buffer
    }

    /// If the data of a Gather is a narrow constant, packs that for formulas to read.
    pub(super) fn pack_table(&mut self, data: Value) {
        let place = self.places[self.graph.unmoved(data).index()].clone();
        place.iter().for_each(|place| self.adopt_if_tied(place.buffer));
        let Some((&source, narrow)) = place.and_then(|place| self.state.narrow.get_key_value(&place.buffer)) else {
            return;
        };
        let step = self.locate(data).and_then(|place| place.steps.last().cloned());
        let axis = narrow.table_axis(&step.unwrap_or_default());
        let (matrices, _) = narrow.as_table(axis);
        // Equal bytes are stored once, so it is enough to lay them out as the product will.
        let width =
            if matrices.count() == 1 && self.is_multiplied(narrow) { self.panel_width(matrices.columns()) } else { 1 };
        let packed = self.pack_narrow(source, matrices, width);
        self.state.tables.extend(packed.map(|packed| (source, (packed, axis))));
    }

    /// Treats a large table of `f32` as narrow if a product reads it too, since it is then stored once.
    fn adopt_if_tied(&mut self, table: BufferId) {
        let is_large = |tensor: &&Tensor| tensor.element() == F32 && tensor.len() > LARGE_TABLE;
        let Some(tensor) = self.state.constants.get(&table).filter(is_large) else { return };
        let narrow = Narrow {
            coding: Coding::default(),
            shape: tensor.shape().to_vec(),
            operands: vec![Identical(tensor.clone())],
        };
        if self.is_multiplied(&narrow) {
            self.state.narrow.insert(table, narrow);
        }
    }

    /// Whether a product of this graph reads the same codes.
    fn is_multiplied(&self, narrow: &Narrow) -> bool {
        let readers = self.graph.readers();
        let mut multiplied = self.graph.nodes().filter(|(value, _)| readers[value.index()] == Some(Reader::Product));
        multiplied.any(|(value, _)| {
            self.graph.constant(value).is_some_and(|codes| Identical(codes.clone()) == *narrow.source())
        })
    }

    /// The term for the real number at a position of a packed table.
    pub(super) fn table_entry(&self, draft: &mut Draft, (table, axis): &(Packed, usize), position: &Index) -> TermId {
        let layout = table.layout;
        let [column, k] = self.state.narrow[&table.source].as_table(*axis).1(position);
        let block = k.quotient(layout.block() as i64);
        let within = k.remainder(layout.block() as i64);
        let unit = layout.format.unit() as i64;
        let [byte, bit] = layout.format.seat(&within.remainder(unit));
        let seat = layout.cell_at(&column, &block, &within.quotient(unit)) + byte;
        let mut terms = Terms { draft, buffer: table.buffer };
        let codes = match layout.format {
            Format::Floats(element) => return terms.real(element, &seat),
            Format::Codes(codes) => codes,
        };
        let code = terms.code(&seat, bit, codes.bits);
        let mut zero = terms.add(F32, Term::Constant((codes.zero as f32).to_bits().into()));
        if let Some(element) = codes.zeros {
            let own = terms.real(element, &layout.zero_at(&column, &block, element));
            zero = terms.map(F32, ScalarOp::Add, &[own, zero]);
        }
        let steps = terms.map(F32, ScalarOp::Sub, &[code, zero]);
        let scale = terms.real(codes.scales, &layout.scale_at(&column, &block, codes.scales));
        terms.map(F32, ScalarOp::Mul, &[steps, scale])
    }
}

/// Writes terms that read one packed buffer.
struct Terms<'a> {
    draft: &'a mut Draft,
    buffer: BufferId,
}

impl Terms<'_> {
    fn add(&mut self, element: ElementType, term: Term) -> TermId {
        self.draft.formula.add(element, term)
    }

    fn map(&mut self, element: ElementType, op: ScalarOp, operands: &[TermId]) -> TermId {
        self.add(element, Term::Map(op, operands.to_vec()))
    }

    fn load(&mut self, element: ElementType, byte: &Index) -> TermId {
        let elements = Place { buffer: self.buffer, offset: 0.into(), steps: vec![1.into()] };
        self.draft.load(element, &elements, &[byte.quotient(element.size() as i64)])
    }

    /// The number at this `byte`, as `f32`.
    fn real(&mut self, element: ElementType, byte: &Index) -> TermId {
        let stored = self.load(element, byte);
        if element == F32 { stored } else { self.map(F32, ScalarOp::Cast(F32), &[stored]) }
    }

    /// The code of so many `bits` that begins at this `bit` of a `byte`, as `f32`.
    fn code(&mut self, byte: &Index, bit: Index, bits: usize) -> TermId {
        if bits == 8 {
            return self.real(U8, byte);
        }
        let all = self.load(U8, byte);
        let bit = self.add(ElementType::I64, Term::Position(bit));
        let shift = self.map(U8, ScalarOp::Cast(U8), &[bit]);
        let lowered = self.map(U8, ScalarOp::Shr, &[all, shift]);
        let mask = self.add(U8, Term::Constant((1 << bits) - 1));
        let code = self.map(U8, ScalarOp::And, &[lowered, mask]);
        self.map(F32, ScalarOp::Cast(F32), &[code])
    }
}
