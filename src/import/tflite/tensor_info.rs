//! What a file says of one tensor: its type and shape, its scales, and how its data is stored.

use bytes::Bytes;
use castnet_runtime_stub::Quantization;

use super::sparse::Sparsity;
use super::table::Table;
use super::weights::Blocks;
use super::{About, bail};
use crate::graph::{Budget, Resource, Result, ensure};
use crate::import::{DeclaredTensor, Dimension};
use crate::tensor::{ElementType, Tensor, TensorType};

#[derive(Clone)]
pub(super) struct TensorInfo {
    /// See [`super::naming`].
    pub name: String,
    /// As the file has it.
    pub stated_name: String,
    type_code: i8,
    /// As stored. It holds for constants, variables and inputs; other shapes are computed.
    pub shape: Vec<usize>,
    /// The shape with -1 for each open size, or nothing.
    signature: Vec<i32>,
    /// If not, an empty shape is either that of a scalar or unknown.
    has_rank: bool,
    /// Empty unless it is a constant.
    pub data: Bytes,
    /// None, one, or one for each entry along `quantized_axis`.
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    quantized_axis: i32,
    /// What it has in place of those, if it is quantized blockwise.
    pub blocks: Option<Box<Blocks>>,
    pub is_variable: bool,
    sparsity: Option<Box<Sparsity>>,
    /// How its data is stored, if castnet cannot read that.
    foreign_storage: Option<&'static str>,
}

impl TensorInfo {
    const COMPLEX64: i8 = 8;
    const RESOURCE: i8 = 13;
    const INT4: i8 = 17;
    const INT2: i8 = 19;

    pub fn read(table: Table, buffers: &[Bytes]) -> Result<Self> {
        const BLOCKWISE: u8 = 2;
        let name = table.text(3)?;
        let stored = table.numbers::<i32>(0)?;
        let buffer = table.number(2, 0u32)? as usize;
        ensure!(buffer == 0 || buffer < buffers.len(), "it refers to buffer {buffer} of {}", buffers.len());
        let quantization = table.table(4)?;
        let (scales, zero_points, quantized_axis, details) = match quantization {
            Some(table) => (table.numbers(2)?, table.numbers(3)?, table.number(6, 0)?, table.number(4, 0u8)?),
            None => Default::default(),
        };
        let blocks = quantization.filter(|_| details == BLOCKWISE).map_or(Ok(None), |table| table.table(5))?;
        let is_custom = details != 0 && blocks.is_none();
        let storages = [(table.number(10, 0u32)? != 0, "in another file"), (is_custom, "with custom quantization")];
        let signature = table.numbers(7)?;
        Ok(Self {
            stated_name: name.clone(),
            name,
            type_code: table.number(1, 0)?,
            // Some converters mark an open size in the shape itself.
            shape: stored.iter().map(|&extent| usize::try_from(extent).unwrap_or(1)).collect(),
            signature: if signature.len() == stored.len() { signature } else { stored },
            has_rank: table.number(8, 0u8)? != 0,
            data: buffers.get(buffer).cloned().unwrap_or_default(),
            scales,
            zero_points,
            quantized_axis,
            blocks: blocks.map(Blocks::read).transpose()?.map(Box::new),
            is_variable: table.number(5, 0u8)? != 0,
            sparsity: table.table(6)?.map(Sparsity::read).transpose()?.map(Box::new),
            foreign_storage: storages.into_iter().find_map(|(applies, storage)| applies.then_some(storage)),
        })
    }

    /// The type of its values. Integers of 2 or 4 bits are unpacked to `i8`.
    pub fn element(&self) -> Result<ElementType> {
        use ElementType::*;
        let lacking = |what: &str| bail!("the tensor {:?} holds {what}, which castnet does not support", self.name);
        Ok(match self.type_code {
            0 => F32,
            1 => F16,
            2 => I32,
            3 => U8,
            4 => I64,
            6 => Bool,
            7 => I16,
            9 | Self::INT4 | Self::INT2 => I8,
            10 => F64,
            12 => U64,
            15 => U32,
            16 => U16,
            18 => BF16,
            5 => return lacking("strings"),
            Self::COMPLEX64 => {
                bail!("the tensor {:?} holds complex numbers, which cannot enter or leave a graph", self.name)
            }
            11 => return lacking("complex128"),
            Self::RESOURCE => return lacking("a resource"),
            14 => return lacking("a variant"),
            code => return lacking(&format!("elements of type {code}")),
        })
    }

    /// What it holds, if that is no [element](Self::element).
    pub fn foreign_type(&self) -> Option<String> {
        let names = [
            (5, "string"),
            (Self::COMPLEX64, "complex64"),
            (11, "complex128"),
            (Self::RESOURCE, "resource"),
            (14, "variant"),
        ];
        let name = names.into_iter().find(|&(code, _)| code == self.type_code);
        self.element().is_err().then(|| name.map_or(format!("type {}", self.type_code), |(_, name)| name.to_owned()))
    }

    /// The type in which its integers are stored, if several share a byte.
    fn packed_element(&self) -> Option<ElementType> {
        match self.type_code {
            Self::INT4 => Some(ElementType::I4),
            Self::INT2 => Some(ElementType::I2),
            _ => None,
        }
    }

    pub fn is_complex(&self) -> bool {
        self.type_code == Self::COMPLEX64
    }

    /// The type of its values, or of their parts if they are complex.
    pub fn part_element(&self) -> Result<ElementType> {
        if self.is_complex() { Ok(ElementType::F32) } else { self.element() }
    }

    /// Whether it stands for a resource variable.
    pub fn is_handle(&self) -> bool {
        self.type_code == Self::RESOURCE
    }

    /// Whether the file holds its elements.
    pub fn is_stored(&self) -> bool {
        !self.data.is_empty() || self.sparsity.is_some()
    }

    /// The type as stored. The parts of complex numbers are one more axis.
    pub fn ty(&self) -> Result<TensorType> {
        let shape: Vec<usize> = self.shape.iter().copied().chain(self.is_complex().then_some(2)).collect();
        Ok(TensorType::new(self.part_element()?, shape))
    }

    /// Its data, if it is a constant.
    pub fn constant(&self, budget: &Budget) -> Result<Option<Tensor>> {
        let subject = || format!("the tensor {:?}", self.name);
        if let Some(storage) = self.foreign_storage {
            bail!(UnsupportedForm, "{} is stored {storage}, which is not supported", subject());
        }
        if let Some(sparsity) = &self.sparsity {
            ensure!(
                self.packed_element().is_none(),
                UnsupportedForm,
                "{} is sparse and of under 8 bits, which is not supported",
                subject()
            );
            let ty = self.ty()?;
            budget.earn(&TensorType::new(ElementType::U8, [self.data.len()]));
            budget.require(Resource::Constants, ty.byte_size()).about(subject)?;
            return sparsity.expand(ty, &self.data).map(Some).about(subject);
        }
        if self.data.is_empty() && !self.shape.contains(&0) {
            return Ok(None);
        }
        let ty = self.ty()?;
        let size = self.data.len();
        let packed = self.packed_element();
        let bits = packed.map_or(8 * ty.element.size(), |packed| packed.bits() as usize);
        let needed = ty.shape.iter().try_fold(bits, |bits, &extent| bits.checked_mul(extent));
        let Some(needed) = needed.map(|bits| bits.div_ceil(8)).filter(|&needed| needed <= size) else {
            bail!("{} is {ty}, but has only {size} bytes", subject());
        };
        budget.earn(&TensorType::new(packed.unwrap_or(ty.element), &ty.shape[..]));
        let unpacked = |index: usize| {
            let at_top = self.data[index * bits / 8] << (8 - bits - index * bits % 8);
            i64::from(at_top as i8 >> (8 - bits)).into()
        };
        let tensor = match packed {
            Some(_) => Tensor::from_fn(ty, unpacked),
            None => Tensor::from_shared(ty, self.data.slice(..needed)),
        };
        tensor.map(Some).about(subject)
    }

    /// Whether it holds integers that stand for real numbers.
    pub fn is_quantized(&self) -> bool {
        !self.scales.is_empty() && self.blocks.is_none() && self.element().is_ok_and(ElementType::is_integer)
    }

    /// Its one scale and zero point.
    pub fn quantization(&self) -> Result<Quantization> {
        match self.channels()?[..] {
            [only] => Ok(only),
            _ => bail!("the tensor {:?} must have one scale, not one for each channel", self.name),
        }
    }

    /// Its scale and zero point, or those of each entry along [`Self::quantized_axis`].
    pub fn channels(&self) -> Result<Vec<Quantization>> {
        let name = &self.name;
        let count = self.scales.len();
        ensure!(self.is_quantized(), "the tensor {name:?} must be quantized, with a scale and a zero point");
        let zeros = self.zero_points.len();
        ensure!(zeros <= 1 || zeros == count, "the tensor {name:?} has {count} scales, but {zeros} zero points");
        let element = self.element()?;
        let extent = self.shape.get(self.quantized_axis());
        ensure!(count == 1 || extent == Some(&count), "the {count} scales of the tensor {name:?} do not fit its shape");
        let channel = |(index, &scale): (usize, &f32)| {
            let zero_point = self.zero_points.get(index).or(self.zero_points.first()).copied().unwrap_or(0);
            ensure!(scale.is_finite() && scale >= 0.0, "the tensor {name:?} has the scale {scale}");
            let fits = super::fixed_point::limits(element).contains(&zero_point) && zero_point.unsigned_abs() < 1 << 16;
            ensure!(fits, "the tensor {name:?} of {element} has the zero point {zero_point}");
            Ok(Quantization { scale, zero_point: zero_point as i32 })
        };
        self.scales.iter().enumerate().map(channel).collect()
    }

    /// The axis that the scales run along. A bias often names the axis of its filter, though it has only one.
    pub fn quantized_axis(&self) -> usize {
        if self.shape.len() == 1 { 0 } else { self.quantized_axis as usize }
    }

    /// The shape with -1 for each open size.
    pub fn signature(&self) -> Vec<i64> {
        self.signature.iter().map(|&extent| extent.max(-1).into()).collect()
    }

    pub fn declared(&self) -> DeclaredTensor {
        let dimension = |(&extent, &signature): (&usize, &i32)| match signature {
            ..0 => Dimension::Unnamed,
            _ => Dimension::Fixed(extent),
        };
        let is_ranked = self.has_rank || !self.shape.is_empty();
        let shape = is_ranked.then(|| self.shape.iter().zip(&self.signature).map(dimension).collect());
        DeclaredTensor { name: self.name.clone(), element: self.element().ok(), shape }
    }
}
