//! Dense row-major tensors and their types.

pub mod file;
mod fixed;
mod narrow_float;
pub(crate) mod pages;
pub(crate) mod proto;
mod room;
mod scalar;
mod shape;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
pub use castnet_runtime_stub::ElementType;
pub(crate) use narrow_float::{NarrowFloat, Specials, power_of_two};
pub use scalar::{Element, Scalar};
pub use shape::TensorType;
pub(crate) use shape::{Dims, dense_strides, for_each_offset};

/// Data that does not fit the type it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// There is too much or too little data.
    #[error("{ty} needs {} bytes of data, but there are {found}", ty.byte_size())]
    Size {
        /// The type.
        ty: TensorType,
        /// The bytes given.
        found: usize,
    },
    /// The tensor cannot be allocated.
    #[error("{0} is too large for this machine's memory")]
    TooLarge(TensorType),
}

/// A dense row-major array. Clones share their data until one of them is written.
///
/// ```
/// use castnet::Tensor;
///
/// let tensor = Tensor::new([2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.ty().to_string(), "f32[2, 2]");
/// assert_eq!(tensor.as_slice::<f32>().unwrap()[2], 3.0);
/// # Ok::<(), castnet::TensorError>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    storage: Storage,
}

/// At least the tensor's bytes, aligned for its element.
#[derive(Clone)]
enum Storage {
    Owned(Arc<Vec<u64>>),
    /// Part of something larger, such as a mapped model file.
    Shared(Bytes),
}

impl Tensor {
    /// A tensor that holds a copy of `values`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: &[T]) -> Result<Self, TensorError> {
        Self::from_bytes(TensorType::new(T::TYPE, shape), bytemuck::cast_slice(values))
    }

    /// A tensor of rank 1 that holds a copy of `values`.
    pub fn vector<T: Element>(values: &[T]) -> Self {
        Self::copied(TensorType::new(T::TYPE, [values.len()]), bytemuck::cast_slice(values))
    }

    /// A tensor of rank 0 that holds `value`, converted to `element`.
    pub fn scalar(element: ElementType, value: impl Into<Scalar>) -> Self {
        let bits = value.into().cast(element).to_bits(element);
        Self { ty: TensorType::new(element, []), storage: Storage::Owned(Arc::new(vec![bits])) }
    }

    /// A tensor whose bits are all zero.
    pub fn zeros(ty: TensorType) -> Result<Self, TensorError> {
        match bytemuck::allocation::try_zeroed_vec(ty.byte_size().div_ceil(8)) {
            Ok(words) => Ok(Self { ty, storage: Storage::Owned(Arc::new(words)) }),
            Err(()) => Err(TensorError::TooLarge(ty)),
        }
    }

    /// A tensor whose element at each row-major position is `value(position)`, converted to the element type.
    pub fn from_fn(ty: TensorType, mut value: impl FnMut(usize) -> Scalar) -> Result<Self, TensorError> {
        let mut tensor = Self::zeros(ty)?;
        let element = tensor.element();
        for (position, bytes) in tensor.bytes_mut().chunks_exact_mut(element.size()).enumerate() {
            scalar::write_bits(bytes, value(position).cast(element).to_bits(element));
        }
        Ok(tensor)
    }

    /// A tensor that holds a copy of little-endian `bytes`. A `bool` byte that is not 0 becomes 1, and any
    /// other type that is narrower than a byte keeps only its own bits.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self, TensorError> {
        if bytes.len() != ty.byte_size() {
            return Err(TensorError::Size { ty, found: bytes.len() });
        }
        let mut tensor = Self::copied(ty, bytes);
        match tensor.element().bits() {
            1 => tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            bits @ 2..8 => tensor.bytes_mut().iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
            _ => {}
        }
        Ok(tensor)
    }

    /// Like [`Tensor::from_bytes`], but without a copy if `bytes` is aligned.
    pub(crate) fn from_shared(ty: TensorType, bytes: Bytes) -> Result<Self, TensorError> {
        let aligned = bytes.as_ptr().addr().is_multiple_of(ty.element.size());
        if aligned && bytes.len() == ty.byte_size() && ty.element.bits() >= 8 {
            return Ok(Self { ty, storage: Storage::Shared(bytes) });
        }
        Self::from_bytes(ty, &bytes)
    }

    fn copied(ty: TensorType, bytes: &[u8]) -> Self {
        Self { ty, storage: Storage::Owned(Arc::new(pages::copy(bytes))) }
    }

    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn element(&self) -> ElementType {
        self.ty.element
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.ty.len()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.ty.is_empty()
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Owned(words) => &bytemuck::cast_slice(words)[..self.ty.byte_size()],
            Storage::Shared(bytes) => bytes,
        }
    }

    /// Whether its data is part of something larger, such as a mapped model file.
    pub(crate) fn is_mapped(&self) -> bool {
        matches!(self.storage, Storage::Shared(_))
    }

    /// The elements as bytes to write. They are copied first if a clone shares them.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if let Storage::Shared(bytes) = &self.storage {
            *self = Self::copied(self.ty.clone(), bytes);
        }
        let Storage::Owned(words) = &mut self.storage else { unreachable!("it was just copied") };
        &mut bytemuck::cast_slice_mut(Arc::make_mut(words).as_mut_slice())[..self.ty.byte_size()]
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        (self.element() == T::TYPE).then(|| bytemuck::checked::try_cast_slice(self.bytes()).ok())?
    }

    /// The elements to write, if they are of type `T`.
    pub fn as_slice_mut<T: Element>(&mut self) -> Option<&mut [T]> {
        (self.element() == T::TYPE).then(|| bytemuck::checked::try_cast_slice_mut(self.bytes_mut()).ok())?
    }

    /// The tensor with each element converted, as [`ScalarOp::Cast`](crate::graph::ScalarOp::Cast) says.
    pub fn converted(&self, element: ElementType) -> Result<Self, TensorError> {
        if element == self.element() {
            Ok(self.clone())
        } else if let (Some(floats), ElementType::BF16) = (self.as_slice::<f32>(), element) {
            // All the weights of a model may come this way.
            let mut halves = Self::zeros(TensorType::new(element, self.shape()))?;
            let targets = halves.bytes_mut().as_chunks_mut().0.iter_mut();
            targets.zip(floats).for_each(|(half, &float)| *half = half::bf16::from_f32(float).to_le_bytes());
            Ok(halves)
        } else {
            Self::from_fn(TensorType::new(element, self.shape()), self.reader())
        }
    }

    /// A tensor of the listed entries along the first axis.
    ///
    /// # Panics
    ///
    /// If there is no such axis or entry.
    pub fn rows(&self, listed: impl ExactSizeIterator<Item = usize>) -> Result<Self, TensorError> {
        let mut rows = Self::zeros(TensorType::new(self.element(), [&[listed.len()], &self.shape()[1..]].concat()))?;
        let size = TensorType::new(self.element(), &self.shape()[1..]).byte_size();
        for (to, row) in rows.bytes_mut().chunks_exact_mut(size.max(1)).zip(listed) {
            to.copy_from_slice(&self.bytes()[row * size..][..size]);
        }
        Ok(rows)
    }

    /// One entry along the first axis, without that axis.
    pub(crate) fn row(&self, row: usize) -> Result<Self, TensorError> {
        Ok(self.rows([row].into_iter())?.reinterpreted(TensorType::new(self.element(), &self.shape()[1..])))
    }

    /// The elements in row-major order, whatever their type.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(self.reader())
    }

    /// A function from row-major position to element.
    pub(crate) fn reader(&self) -> impl Fn(usize) -> Scalar + Copy + '_ {
        let element = self.element();
        let bytes = self.bytes();
        move |position| Scalar::read(element, bytes, position)
    }

    /// The same data under another type of the same byte size and alignment.
    pub(crate) fn reinterpreted(&self, ty: TensorType) -> Self {
        assert_eq!((ty.len(), ty.element.size()), (self.len(), self.element().size()));
        Self { ty, storage: self.storage.clone() }
    }
}

/// Tensors are equal if their types and bits are, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

/// Hashes the type and the leading bytes, so that the cost does not grow with the tensor.
impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.bytes()[..self.ty.byte_size().min(256)].hash(state);
    }
}

/// The leading elements, in braces.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        let show = |value: Scalar| match self.element() {
            ElementType::F32 => format!("{:?}", value.to_f64() as f32),
            _ => value.to_string(),
        };
        let shown: Vec<String> = self.scalars().take(SHOWN).map(show).collect();
        write!(f, "{{{}{}}}", shown.join(", "), if self.len() > SHOWN { ", ..." } else { "" })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {self}", self.ty)
    }
}
