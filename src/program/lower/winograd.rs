//! Lowers a convolution to Winograd's method, and transforms its filters if they are floats.

use std::cell::LazyCell;

use super::draft::Draft;
use super::panels::Right;
use super::{Lowering, indices};
use crate::graph::{Node, Resource, Result, WindowAxis};
use crate::kernel::{Arithmetic, ByteProduct, Descriptor, Guard, Matrix, Patch, Tiling, Var, WORD, Winograd};
use crate::program::Storage;
use crate::program::layout::Place;
use crate::target::ByteDot;
use crate::tensor::{ElementType, Tensor, TensorType};

/// The most energy in a filter. With it, no sum overflows on inputs whose own energy does not.
const MAX_ENERGY: f64 = 1e24;
/// The most energy in one tap of a filter, over that in another that has any. The errors of a far stronger tap would
/// show in the outputs for which it lies in the padding.
const MAX_TAP_CONTRAST: f64 = 1e6;

/// How a convolution takes the method.
pub(super) struct Method {
    patch: Patch,
    /// For floats, [`Guard::gains`].
    gains: Option<Vec<f32>>,
}

impl Lowering<'_, '_> {
    /// The method for a convolution in one group that reads `input`, if it is allowed, pays and suits the weights.
    pub(super) fn winograd_method(&self, draft: &Draft, window: &[WindowAxis], input: &Place) -> Option<Method> {
        let node = &self.graph[draft.host()];
        let [columns, depth, ..] = *self.shape(node.inputs[1]) else { unreachable!("a filter has these axes") };
        let filters = self.locate(node.inputs[1])?;
        let constant = self.state.constants.get(&filters.buffer)?;
        // Each function could choose another patch, and then the weights would be stored more than once.
        if !self.state.options.winograd || self.state.shares_weights || input.step(1) != 1 {
            return None;
        }
        let machine = self.state.options.machine;
        let (image, plane, _) = self.plane(draft.host(), window, input);
        let sizes = [image.extent, depth, columns];
        if node.ty.element == ElementType::F32 {
            let patch = Patch::choose(machine, Arithmetic::Float, &plane, sizes, |_| true)?;
            return Some(Method { patch, gains: Some(gains(constant, &filters, [depth, columns])?) });
        }
        // An instruction that multiplies four bytes leaves too little to gain.
        let is_in_pairs = machine.byte_dot == ByteDot::Pairs && depth.is_multiple_of(WORD);
        let largest = LazyCell::new(|| self.largest_sum(node));
        let has_room = |patch: Patch| is_in_pairs && *largest < 1 << (31 - patch.shift());
        Some(Method { patch: Patch::choose(machine, Arithmetic::Pairs, &plane, sizes, has_room)?, gains: None })
    }

    /// The greatest magnitude that any input can give to a sum of a convolution of bytes.
    fn largest_sum(&self, node: &Node) -> i64 {
        let [low, high] = if self.graph[node.inputs[0]].ty.element.is_signed() { [-128, 127] } else { [0, 255] };
        let filter = Right::filter(node.inputs[1], self.shape(node.inputs[1]), 1, 1);
        let extremes =
            |sign: i64| self.column_totals(&filter, |weight| (sign * weight * low).max(sign * weight * high)).2;
        [1, -1].into_iter().flat_map(extremes).max().unwrap_or(0)
    }

    /// Returns false, having launched nothing, if the draft's epilogue cannot run in a tile.
    pub(super) fn launch_winograd(
        &mut self,
        mut draft: Draft,
        window: &[WindowAxis],
        input: &Place,
        Method { patch, gains }: Method,
    ) -> Result<bool> {
        let filter = self.graph[draft.host()].inputs[1];
        let machine = self.state.options.machine;
        let (image, plane, index) = self.plane(draft.host(), window, input);
        let column = Var { id: 1, extent: self.shape(filter)[0] };
        let depth = self.shape(filter)[1];
        let output = self.epilogue(&mut draft, &index);
        if !draft.formula.suits_tile(machine, &output, column) {
            return Ok(false);
        }
        let element = self.left_element(&draft);
        let bytes = element.is_integer().then(|| (ByteProduct::new(machine, element), self.fill(&mut draft)));
        let arithmetic = if bytes.is_some() { Arithmetic::Pairs } else { Arithmetic::Float };
        let steps = depth / arithmetic.unit();
        let rows = patch.images(image.extent, &plane) * patch.block(machine, &plane, steps);
        let tiling = Tiling::choose(machine, [rows, column.extent, steps], arithmetic.temporaries());
        let right = Right::filter(filter, self.shape(filter), 1, 1);
        let plain = bytes.map_or(Arithmetic::Float, |(product, _)| Arithmetic::Bytes(product));
        let filters = self.panels(&right, rows, plain, tiling).0.buffer;
        let guard = gains.map(|gains| {
            let gains = self.state.constant(self.name(draft.host()), Tensor::vector(&gains));
            Guard { gains: draft.stream(gains), filters: draft.stream(filters) }
        });
        let weights = draft.stream(match bytes {
            Some(_) => filters,
            None => {
                let place = self.locate(filter).expect("the filter is a constant");
                let size = patch.points() * depth * tiling.padded(column.extent) * size_of::<f32>();
                self.state.library.budget.require(Resource::Weights, size)?;
                let packed =
                    transformed(&self.state.constants[&place.buffer], &place, [depth, column.extent], patch, tiling)?;
                let storage = Storage::Weights(self.state.library.weights.add(packed.bytes()));
                let name = self.state.program[place.buffer].name.clone();
                self.state.buffer(&name, packed.ty().clone(), storage)
            }
        });
        let input = Matrix { buffer: draft.stream(input.buffer), start: input.at(&indices(&[image])), depth_step: 1 };
        self.launch(draft, output, |formula, output| {
            Descriptor::Winograd(Winograd {
                image,
                plane,
                column,
                depth,
                patch,
                input,
                bytes,
                guard,
                weights,
                tiling,
                formula,
                output,
            })
        });
        Ok(true)
    }
}

/// The taps of one column and one channel of the filters at `place`.
fn taps(filters: &[f32], place: &Place, column: usize, channel: usize) -> [f32; 9] {
    let start = place.position.offset + column as i64 * place.step(0) + channel as i64 * place.step(1);
    std::array::from_fn(|tap| {
        filters[(start + tap as i64 / 3 * place.step(2) + tap as i64 % 3 * place.step(3)) as usize]
    })
}

/// For each channel of the filters at `place` in `source`, the sum of its shares of their energies, which are the sums of
/// their squares. There are none if a filter is too extreme for the method.
fn gains(source: &Tensor, place: &Place, [depth, columns]: [usize; 2]) -> Option<Vec<f32>> {
    let filters = source.as_slice::<f32>().expect("it is of f32");
    let mut gains = vec![0.0; depth];
    for column in 0..columns {
        let mut by_tap = [0.0; 9];
        let of_channel = |channel: usize| {
            let squares = taps(filters, place, column, channel).map(|weight| f64::from(weight) * f64::from(weight));
            by_tap.iter_mut().zip(squares).for_each(|(total, square)| *total += square);
            squares.iter().sum()
        };
        let by_channel: Vec<f64> = (0..depth).map(of_channel).collect();
        let energy: f64 = by_tap.iter().sum();
        let is_tame = energy <= MAX_ENERGY && by_tap.iter().all(|&tap| tap == 0.0 || energy <= MAX_TAP_CONTRAST * tap);
        if !is_tame {
            return None;
        }
        let scale = if energy > 0.0 { energy.recip() } else { 0.0 };
        gains.iter_mut().zip(by_channel).for_each(|(gain, part)| *gain += (part * scale) as f32);
    }
    Some(gains)
}

/// The filters at `place` in `source`, transformed and packed as one matrix whose rows are points and then channels.
fn transformed(
    source: &Tensor,
    place: &Place,
    [depth, columns]: [usize; 2],
    patch: Patch,
    tiling: Tiling,
) -> Result<Tensor> {
    let filters = source.as_slice::<f32>().expect("it is of f32");
    let rows = patch.points() * depth;
    let mut packed = Tensor::zeros(TensorType::new(ElementType::F32, [rows, tiling.padded(columns)]))?;
    let panels = packed.as_slice_mut::<f32>().expect("it is of f32").chunks_mut(rows * tiling.width());
    for (panel, first) in panels.zip((0..columns).step_by(tiling.width())) {
        let count = tiling.width().min(columns - first);
        let width = panel.len() / rows;
        // The lines of one channel's points lie a power of two apart, so they are put together elsewhere.
        let mut lines = vec![0.0; patch.points() * width];
        for channel in 0..depth {
            for column in 0..count {
                patch
                    .transform_filter(taps(filters, place, first + column, channel))
                    .enumerate()
                    .for_each(|(point, value)| lines[point * width + column] = value);
            }
            for (point, line) in lines.chunks(width).enumerate() {
                panel[(point * depth + channel) * width..][..width].copy_from_slice(line);
            }
        }
    }
    Ok(packed)
}
