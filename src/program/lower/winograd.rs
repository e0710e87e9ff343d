//! Lowers a convolution to Winograd's method, and transforms its filters if they are floats.

use super::Lowering;
use super::draft::Draft;
use super::narrow::Packed;
use super::panels::Right;
use crate::graph::{Resource, Result, WindowAxis};
use crate::kernel::{
    Arithmetic, Axis, ByteProduct, Descriptor, Extents, Filters, Matrix, Packing, Patch, Tiling, WORD, Winograd,
};
use crate::program::layout::Place;
use crate::program::stock::Matrices;
use crate::program::{BufferId, Storage};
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
    filters: Filters,
    matrices: Matrices,
    /// For floats, [`Winograd::gains`].
    gains: Option<Tensor>,
    /// The filters, if they are narrow. A kernel before this one widens them.
    narrow: Option<Packed>,
}

impl Lowering<'_, '_> {
    /// The method for a convolution in one group that reads `input`, if it is allowed, pays and suits the weights.
    pub(super) fn winograd_method(&mut self, draft: &Draft, window: &[WindowAxis], input: &Place) -> Option<Method> {
        if !self.state.options.winograd || input.step(1) != 1 {
            return None;
        }
        let right = self.filters(draft);
        let narrow = self.narrow_matrices(&right);
        let matrices =
            narrow.as_ref().map(|(_, matrices)| matrices.clone()).or_else(|| self.constant_matrices(&right))?;
        let [.., depth, columns] = matrices.shape[..] else { unreachable!("a matrix has these axes") };
        let machine = self.state.options.machine;
        let (image, plane, _) = self.plane(draft.host(), window, input);
        let sizes = [depth, columns];
        if let Some((buffer, _)) = narrow {
            let patch = *Patch::candidates(machine, Arithmetic::Float, &plane, &image.length, sizes, |_| Filters::Made)
                .first()?;
            let real = Matrices { source: self.state.stock.real(&self.state.narrow[&buffer])?, ..matrices };
            let gains = self.state.stock.forms(&real).gains.get_or_insert_with(|| gains(&real)).clone()?;
            let narrow = Some(self.narrow_panels(&right)?);
            return Some(Method { patch, filters: Filters::Made, matrices: real, gains: Some(gains), narrow });
        }
        if self.left_element(draft).is_float() {
            let forms = self.state.stock.forms(&matrices);
            let is_stored =
                |patch| forms.packed.is_none() || forms.transformed.is_some_and(|(stored, _)| stored == patch);
            let filters = |patch| if is_stored(patch) { Filters::Stored } else { Filters::Made };
            let patch =
                *Patch::candidates(machine, Arithmetic::Float, &plane, &image.length, sizes, filters).first()?;
            let filters = filters(patch);
            let gains = forms.gains.get_or_insert_with(|| gains(&matrices)).clone()?;
            return Some(Method { patch, filters, matrices, gains: Some(gains), narrow: None });
        }
        let direct = match machine.byte_dot {
            _ if !depth.is_multiple_of(WORD) => return None,
            ByteDot::Pairs | ByteDot::Long => Arithmetic::Pairs,
            ByteDot::Unsigned => Arithmetic::Bytes(ByteProduct::new(machine, self.left_element(draft))),
            _ => return None,
        };
        let mut patches =
            Patch::candidates(machine, direct, &plane, &image.length, sizes, |_| Filters::Made).into_iter();
        let patch = patches.find(|patch| self.largest_sum(draft, &matrices) < 1 << (31 - patch.shift()))?;
        Some(Method { patch, filters: Filters::Made, matrices, gains: None, narrow: None })
    }

    fn filters(&self, draft: &Draft) -> Right {
        let filter = self.graph[draft.host()].inputs[1];
        Right::filter(filter, &self.graph[filter].ty.shape.room(), &1.into(), 1)
    }

    /// The greatest magnitude that any input can give to a sum of a convolution of bytes.
    fn largest_sum(&mut self, draft: &Draft, matrices: &Matrices) -> i64 {
        let [below, above] = if self.left_element(draft).is_signed() { [128, 127] } else { [0, 255] };
        let known = self.state.stock.forms(matrices).signed_sums.take();
        let sums = known.unwrap_or_else(|| {
            [1, -1].map(|sign| self.column_totals(&self.filters(draft), |weight| (sign * weight).max(0)).2)
        });
        let [positive, negative] = self.state.stock.forms(matrices).signed_sums.insert(sums);
        let largest = |(&positive, &negative): (&i64, &i64)| {
            (positive * above + negative * below).max(positive * below + negative * above)
        };
        positive.iter().zip(&*negative).map(largest).max().unwrap_or(0)
    }

    /// Returns false, having launched nothing, if the draft's epilogue cannot run in a tile.
    pub(super) fn launch_winograd(
        &mut self,
        mut draft: Draft,
        window: &[WindowAxis],
        input: &Place,
        method: Method,
    ) -> Result<bool> {
        let Method { patch, filters, matrices, gains, narrow } = method;
        let machine = self.state.options.machine;
        let (image, plane, index) = self.plane(draft.host(), window, input);
        let [.., depth, columns] = matrices.shape[..] else { unreachable!("a matrix has these axes") };
        let column = Axis::new(1, columns);
        let output = self.epilogue(&mut draft, &index);
        if !draft.formula.suits_tile(machine, &output, column.var) {
            return Ok(false);
        }
        let element = self.left_element(&draft);
        let bytes =
            element.is_integer().then(|| (ByteProduct::new(machine, element).in_pairs(), self.fill(&mut draft)));
        let arithmetic = if bytes.is_some() { Arithmetic::Pairs } else { Arithmetic::Float };
        let steps = depth / arithmetic.unit();
        let rows = patch.images(&image.length, &plane) * patch.block(machine, &plane, steps, filters);
        let sizes = Extents { rows: patch.rows(&image.length, &plane, rows), columns, depth: steps };
        let right = self.filters(&draft);
        let settled = self.packing_so_far(&right);
        let tiling = Tiling::choose_narrow(machine, settled, &sizes, arithmetic);

        let as_packed = bytes.map_or(Arithmetic::Float, |(product, _)| Arithmetic::Bytes(product));
        let packing = settled.unwrap_or(tiling.packing());
        let plain = match narrow {
            Some(packed) => self.widen_panels(draft.host(), &packed, packing),
            None => self.panels(&right, rows, as_packed, tiling, packing).0.buffer,
        };
        let gains = gains.map(|gains| draft.stream(self.state.constant(self.name(draft.host()), gains)));
        let transformed = match filters {
            Filters::Stored => Some(draft.stream(self.transformed(plain, &matrices, patch, packing)?)),
            Filters::Made => None,
        };
        let plain = draft.stream(plain);
        let input =
            Matrix { buffer: draft.stream(input.buffer), start: input.at(&[image.index()]), depth_step: 1.into() };
        self.launch(draft, output, |formula, output| {
            Descriptor::Winograd(Winograd {
                image,
                plane,
                column,
                depth,
                patch,
                input,
                bytes,
                gains,
                plain,
                transformed,
                packing,
                tiling,
                formula,
                output,
            })
        });
        Ok(true)
    }

    /// A buffer in the weights for the filters of `plain`, transformed. They are added if they are not there yet.
    fn transformed(&mut self, plain: BufferId, filters: &Matrices, patch: Patch, packing: Packing) -> Result<BufferId> {
        let [.., depth, columns] = filters.shape[..] else { unreachable!("a matrix has these axes") };
        let ty = TensorType::new(ElementType::F32, [patch.points() * depth, packing.padded(columns)]);
        let stock = &mut *self.state.stock;
        let offset = match stock.forms(filters).transformed {
            Some((_, offset)) => offset,
            None => {
                stock.weights.budget.require(Resource::Weights, ty.byte_size())?;
                stock
                    .weights
                    .add_with(ty.byte_size(), |packed| transform(filters, patch, packing, packed.as_chunks_mut().0))
            }
        };
        stock.forms(filters).transformed = Some((patch, offset));
        let name = self.state.program[plain].name.clone();
        Ok(self.state.buffer(&name, ty, Storage::Weights(offset)))
    }
}

/// Gives the taps of one column and one channel of some filters of `f32`.
fn taps(filters: &Matrices) -> impl Fn(usize, usize) -> [f32; 9] {
    let floats = filters.source.0.as_slice::<f32>().expect("it is of f32");
    let [.., down, across, by_channel, by_column] = filters.steps[..] else { unreachable!("a filter has these axes") };
    move |column, channel| {
        let start = filters.offset + column as i64 * by_column + channel as i64 * by_channel;
        std::array::from_fn(|tap| floats[(start + tap as i64 / 3 * down + tap as i64 % 3 * across) as usize])
    }
}

/// For each channel of `filters`, the sum of its shares of their energies, which are the sums of their squares. There are
/// none if a filter is too extreme for the method.
fn gains(filters: &Matrices) -> Option<Tensor> {
    let [.., depth, columns] = filters.shape[..] else { unreachable!("a matrix has these axes") };
    let taps = taps(filters);
    let mut gains = vec![0.0; depth];
    for column in 0..columns {
        let mut by_tap = [0.0; 9];
        let of_channel = |channel: usize| {
            let squares = taps(column, channel).map(|weight| f64::from(weight) * f64::from(weight));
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
    Some(Tensor::vector(&gains))
}

/// Writes `filters` transformed, as one packed matrix whose rows are points and then channels.
fn transform(filters: &Matrices, patch: Patch, packing: Packing, packed: &mut [[u8; 4]]) {
    let [.., depth, columns] = filters.shape[..] else { unreachable!("a matrix has these axes") };
    let taps = taps(filters);
    let rows = patch.points() * depth;
    for (panel, first) in packed.chunks_mut(rows * packing.width).zip((0..columns).step_by(packing.width)) {
        let width = panel.len() / rows;
        // The lines of one channel's points lie a power of two apart, so they are put together elsewhere.
        let mut lines = vec![[0; 4]; patch.points() * width];
        for channel in 0..depth {
            for column in 0..packing.width.min(columns - first) {
                let points = patch.transform_filter(taps(first + column, channel)).enumerate();
                points.for_each(|(point, value)| lines[point * width + column] = value.to_le_bytes());
            }
            for (point, line) in lines.chunks(width).enumerate() {
                panel[(point * depth + channel) * width..][..width].copy_from_slice(line);
            }
        }
    }
}
