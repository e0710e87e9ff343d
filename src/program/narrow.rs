//! Narrow constants as the model has them, and their packing into the [panels](crate::kernel::Layout) that kernels read.

use super::stock::{Identical, Matrices};
use crate::graph::Coding;
use crate::kernel::{Codes, Format, Index, Layout, Var};
use crate::size::Size;
use crate::tensor::{ElementType, Scalar, Tensor, for_each_offset};

/// A Dequantize of constants. A *position* is that of a real number in its row-major result.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Narrow {
    pub coding: Coding,
    pub shape: Vec<usize>,
    /// The floats, or the codes, the scales and the zero points.
    pub operands: Vec<Identical>,
}

/// The integers of a tensor, in which several may share a byte.
#[derive(Clone, Copy)]
struct Integers<'a> {
    bytes: &'a [u8],
    /// The logarithm of how many a byte holds, and the bits of each.
    sharing: u32,
    bits: u32,
    /// The value of the top bit, if they have a sign.
    sign: i32,
}

impl<'a> Integers<'a> {
    fn new(tensor: &'a Tensor, packed: Option<usize>) -> Self {
        let bits = packed.map_or(tensor.element().bits(), |bits| bits as u32);
        let sign = if tensor.element().is_signed() { 1 << (bits - 1) } else { 0 };
        Self { bytes: tensor.bytes(), sharing: packed.map_or(0, |bits| (8 / bits).ilog2()), bits, sign }
    }

    /// What is added to each to store it unsigned, in so many `bits`.
    fn offset(&self, bits: usize) -> i32 {
        if self.sign == 0 { 0 } else { 1 << (bits - 1) }
    }

    fn at(&self, position: usize) -> i32 {
        let shift = (position as u32 & ((1 << self.sharing) - 1)) * self.bits;
        let raw = i32::from(self.bytes[position >> self.sharing]) >> shift & ((1 << self.bits) - 1);
        (raw ^ self.sign) - self.sign
    }
}

impl Narrow {
    pub fn source(&self) -> &Identical {
        &self.operands[0]
    }

    fn scales_and_zeros(&self) -> Option<[&Tensor; 2]> {
        if let [_, scales, zeros] = &self.operands[..] { Some([&scales.0, &zeros.0]) } else { None }
    }

    fn codes(&self) -> Integers<'_> {
        Integers::new(&self.source().0, self.coding.packed)
    }

    pub fn has_finite_scales(&self) -> bool {
        self.scales_and_zeros().is_none_or(|[scales, _]| scales.scalars().all(|scale| scale.to_f64().is_finite()))
    }

    /// The number of blocks along each axis.
    fn grid(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.coding.block).map(|(extent, &block)| extent.div_ceil(block)).collect()
    }

    /// The row-major number of the block of a position.
    fn block_of(&self, position: &Index) -> Index {
        let axes = position.coordinates(&self.shape).into_iter().zip(&self.coding.block).zip(self.grid());
        axes.fold(Index::default(), |number, ((coordinate, &block), count)| match count {
            1 => number,
            _ => &number * count as i64 + coordinate.quotient(block as i64),
        })
    }

    /// Gives the zero point of a block, by its number.
    fn zero_points<'a>(&self, zeros: &'a Tensor) -> impl Fn(usize) -> Scalar + 'a {
        let is_packed = zeros.element().is_integer() && !zeros.shape().is_empty();
        let packed = self.coding.packed.filter(|_| is_packed).map(|bits| Integers::new(zeros, Some(bits)));
        let row = self.grid().last().copied().unwrap_or(1);
        let stored_row = row.next_multiple_of(self.coding.per_element());
        move |block| match packed {
            Some(packed) => i64::from(packed.at(block / row * stored_row + block % row)).into(),
            None => zeros.reader()(block.min(zeros.len() - 1)),
        }
    }

    /// All the real numbers.
    pub fn widened(&self) -> Vec<f32> {
        let real = |number: Scalar| number.to_f64() as f32;
        let Some([scales, zeros]) = self.scales_and_zeros() else {
            return self.source().0.scalars().map(real).collect();
        };
        let count = self.shape.iter().product();
        let blocks = self.block_of(&Var { id: 0, extent: count }.into());
        let zero_points = self.zero_points(zeros);
        let codes = self.codes();
        let number = |position: usize| {
            let block = blocks.evaluate(&|_| position as i64, &|_| 0) as usize;
            (codes.at(position) as f32 - real(zero_points(block))) * real(scales.reader()(block))
        };
        (0..count).map(number).collect()
    }

    /// The format of `matrices` of its positions, unless their depth has no blocks that are worth a scale each.
    pub fn format(&self, matrices: &Matrices) -> Option<Format> {
        let Some([scales, zeros]) = self.scales_and_zeros() else {
            return Some(Format::Floats(self.source().0.element()));
        };
        let bits = self.stored_bits();
        let zero_points = self.zero_points(zeros);
        let first = zero_points(0);
        let is_uniform = zeros.element().is_integer()
            && (zeros.shape().is_empty() || (1..scales.len()).all(|block| zero_points(block) == first));
        Some(Format::Codes(Codes {
            bits,
            block: self.depth_of_block(matrices)?,
            zero: self.codes().offset(bits) + if is_uniform { first.to_i64() as i32 } else { 0 },
            scales: if are_short(scales) { ElementType::BF16 } else { scales.element() },
            zeros: (!is_uniform).then(|| stored_type(zeros.element())),
        }))
    }

    /// The bits of a code in a panel. Signed bytes may hold a narrower type, as TFLite's do.
    fn stored_bits(&self) -> usize {
        let Integers { bytes, bits, sign, .. } = self.codes();
        let fits = |bits: &u32| bytes.iter().all(|byte| byte.wrapping_add(1 << (bits - 1)) >> bits == 0);
        [2, 4].into_iter().filter(|_| bits == 8 && sign != 0).find(fits).unwrap_or(bits) as usize
    }

    /// The block at each point of `matrices`, whose axes are the variables.
    fn blocks_of(&self, Matrices { offset, steps, shape, .. }: &Matrices) -> Index {
        let axes: Vec<Index> = (0..).zip(shape).map(|(id, &extent)| Var { id, extent }.into()).collect();
        self.block_of(&Index::affine(*offset, steps, &axes))
    }

    /// How many steps in a row, from the start of each column of `matrices`, lie in one block.
    fn depth_of_block(&self, matrices: &Matrices) -> Option<usize> {
        const LEAST: usize = 4;
        let blocks = self.blocks_of(matrices);
        let innermost = matrices.shape.len() - 2;
        let is_depth = |var: Var| (matrices.batch..=innermost).contains(&(var.id as usize));
        if !blocks.mentions(&is_depth) {
            return Some(matrices.depth());
        }
        let extent = matrices.shape[innermost];
        let holds = |&size: &usize| {
            let within = Var { id: u32::MAX, extent: size };
            let step = &Index::from(Var { id: innermost as u32, extent: extent.div_ceil(size) }) * size as i64
                + Index::from(within);
            let split = blocks.substitute(&|var| if var.id as usize == innermost { step.clone() } else { var.into() });
            (extent.is_multiple_of(size) || extent == matrices.depth()) && !split.mentions(&|var| var == within)
        };
        self.coding.block.iter().map(|&size| size.min(extent)).filter(|&size| size >= LEAST).filter(holds).max()
    }

    /// Writes `matrices`, one after the other.
    pub fn pack(&self, matrices: &Matrices, layout: Layout, packed: &mut [u8]) {
        let &Matrices { offset, ref steps, ref shape, batch, .. } = matrices;
        let last = shape.len() - 1;
        let mut rows = Vec::new();
        for_each_offset(&shape[batch..last], &steps[batch..last], 0, &mut |row| rows.push(row));
        let mut targets = packed.chunks_mut(layout.size(shape[last])).enumerate();
        for_each_offset(&shape[..batch], &steps[..batch], offset, &mut |start| {
            let (number, target) = targets.next().expect("there is room for each");
            let columns: Vec<i64> = (0..shape[last] as i64).map(|column| start + column * steps[last]).collect();
            self.pack_cells(layout, &rows, &columns, target);
            self.pack_parameters(matrices, number, layout, target);
        });
    }

    /// Writes the lines of the matrix whose positions are the sums of one of `rows` and one of `columns`.
    fn pack_cells(&self, layout: Layout, rows: &[i64], columns: &[i64], packed: &mut [u8]) {
        let size = layout.format.cell().size();
        let unit = layout.format.unit();
        let shifts: Vec<u32> = (0..unit).map(|step| layout.format.shift(step)).collect();
        let codes = match layout.format {
            Format::Codes(Codes { bits, .. }) => Some((self.codes(), self.codes().offset(bits))),
            Format::Floats(_) => None,
        };
        let is_half = self.source().0.element().size() == 2;
        let bytes = self.source().0.bytes();
        let stored = |position: i64| match codes {
            Some((codes, offset)) => (codes.at(position as usize) + offset) as u32,
            None if is_half => u16::from_le_bytes(bytes.as_chunks().0[position as usize]).into(),
            None => u32::from_le_bytes(bytes.as_chunks().0[position as usize]),
        };
        let start = |block: usize| layout.cell_at(&0.into(), &(block as i64).into(), &0.into()).constant() as usize;
        let starts: Vec<usize> = (0..layout.depth.div_ceil(layout.block())).map(start).collect();
        for (panel, columns) in packed.chunks_mut(layout.panel_size()).zip(columns.chunks(layout.width)) {
            for (&start, rows) in starts.iter().zip(rows.chunks(layout.block())) {
                for (line, rows) in panel[start..].chunks_mut(layout.line_size()).zip(rows.chunks(unit)) {
                    for (cell, column) in line.chunks_exact_mut(size).zip(columns) {
                        let bits =
                            rows.iter().zip(&shifts).fold(0, |bits, (row, shift)| bits | stored(row + column) << shift);
                        cell.copy_from_slice(&bits.to_le_bytes()[..size]);
                    }
                }
            }
        }
    }

    /// Writes the scales and the zero points of the one of `matrices` that has this `number`.
    fn pack_parameters(&self, matrices: &Matrices, number: usize, layout: Layout, packed: &mut [u8]) {
        let (Format::Codes(codes), Some([scales, zeros])) = (layout.format, self.scales_and_zeros()) else { return };
        let Matrices { ref shape, batch, .. } = *matrices;
        let last = shape.len() - 1;
        let column = Index::from(Var { id: 0, extent: shape[last] });
        let blocks = self.blocks_of(matrices);
        let zero_points = self.zero_points(zeros);
        for (block, first) in (0..).zip((0..layout.depth).step_by(codes.block)) {
            let matrix = Index::from(number as i64).coordinates(&shape[..batch]);
            let point =
                [matrix, Index::from(first as i64).coordinates(&shape[batch..last]), vec![column.clone()]].concat();
            let source = blocks.substitute(&|var| point[var.id as usize].clone());
            let scale_at = layout.scale_at(&column, &block.into(), codes.scales);
            let zero_at = codes.zeros.map(|element| (layout.zero_at(&column, &block.into(), element), element));
            for column in 0..shape[last] as i64 {
                let at = |index: &Index| index.evaluate(&|_| column, &|_| 0) as usize;
                let size = codes.scales.size();
                let end = (at(&source) + 1) * scales.element().size();
                packed[at(&scale_at)..][..size].copy_from_slice(&scales.bytes()[end - size..end]);
                if let Some((zero_at, element)) = &zero_at {
                    let bytes = zero_points(at(&source)).to_bits(*element).to_le_bytes();
                    packed[at(zero_at)..][..element.size()].copy_from_slice(&bytes[..element.size()]);
                }
            }
        }
    }

    /// The axis that is the depth of a table whose rows have this `step`. For codes it is the last along which a block is long.
    pub fn table_axis(&self, step: &Size) -> usize {
        let is_long =
            |&axis: &usize| self.shape[axis] > 1 && self.coding.block.get(axis).is_none_or(|&block| block > 1);
        match self.shape[..] {
            [_, columns] if self.coding.block.is_empty() && columns > 1 && *step == columns => 0,
            _ => (0..self.shape.len()).rfind(is_long).unwrap_or(self.shape.len().saturating_sub(1)),
        }
    }

    /// Its positions as a table: matrices whose depth is `axis`. Also gives the column and the step of a position, where the
    /// columns of all the matrices count together.
    pub fn as_table(&self, axis: usize) -> (Matrices, impl Fn(&Index) -> [Index; 2] + use<>) {
        let outer: usize = self.shape[..axis].iter().product();
        let depth = self.shape.get(axis).copied().unwrap_or(1);
        let inner: usize = self.shape.iter().skip(axis + 1).product();
        let (shape, steps) = match inner {
            1 => (vec![depth, outer], vec![1, depth as i64]),
            _ => (vec![outer, depth, inner], vec![(depth * inner) as i64, inner as i64, 1]),
        };
        let matrices = Matrices { source: self.source().clone(), offset: 0, steps, batch: shape.len() - 2, shape };
        (matrices, move |position: &Index| {
            let coordinates = position.coordinates(&[outer, depth, inner]);
            [&coordinates[0] * inner as i64 + coordinates[2].clone(), coordinates[1].clone()]
        })
    }
}

/// Whether they are `f32` that their high halves hold exactly, as the scales of a model that was trained in `bf16` often are.
fn are_short(scales: &Tensor) -> bool {
    scales.element() == ElementType::F32
        && scales.bytes().as_chunks().0.iter().all(|bytes| matches!(bytes, [0, 0, _, _]))
}

/// The type in which a panel holds zero points.
fn stored_type(element: ElementType) -> ElementType {
    match element {
        _ if element.is_float() => element,
        _ if element.is_signed() => ElementType::I8,
        _ => ElementType::U8,
    }
}
