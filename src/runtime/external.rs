//! Tensors in the caller's own memory.

use std::any::Any;
use std::{ptr, slice};

use super::{Result, RuntimeError};
use crate::tensor::{Element, Tensor, TensorError, TensorType};

/// A dense row-major tensor that a run reads or writes where it is. For state that grows, it is the whole room.
#[derive(Debug)]
pub struct External(Memory);

#[derive(Debug)]
enum Memory {
    Tensor(Tensor),
    Foreign { ty: TensorType, start: *mut u8, is_writable: bool, owner: Option<Box<dyn Any + Send + Sync>> },
}

// SAFETY: foreign memory is a vector that this owns, or the caller has vouched for its use from any thread.
unsafe impl Send for External {}
// SAFETY: the memory is only written through `&mut self`.
unsafe impl Sync for External {}

impl External {
    /// A tensor in the memory of `values`, which [`External::into_vec`] gives back.
    pub fn from_vec<T: Element + bytemuck::Pod + Send + Sync>(
        shape: impl Into<Vec<usize>>,
        mut values: Vec<T>,
    ) -> Result<Self> {
        let ty = TensorType::new(T::TYPE, shape);
        if ty.len() != values.len() {
            return Err(TensorError::Size { ty, found: size_of_val(&values[..]) }.into());
        }
        let start = values.as_mut_ptr().cast();
        Ok(Self(Memory::Foreign { ty, start, is_writable: true, owner: Some(Box::new(values)) }))
    }

    /// An input at `start`.
    ///
    /// # Safety
    ///
    /// `start` points to a whole tensor of type `ty`, which nothing writes or frees while a run or a method uses this.
    pub unsafe fn from_ptr(ty: TensorType, start: *const u8) -> Result<Self> {
        Self::foreign(ty, start.cast_mut(), false)
    }

    /// An input, an output or a state at `start`.
    ///
    /// # Safety
    ///
    /// `start` points to a whole tensor of type `ty`, which nothing else reads, writes or frees while a run or a method
    /// uses this. It overlaps no other tensor of the run.
    pub unsafe fn from_mut_ptr(ty: TensorType, start: *mut u8) -> Result<Self> {
        Self::foreign(ty, start, true)
    }

    fn foreign(ty: TensorType, start: *mut u8, is_writable: bool) -> Result<Self> {
        let start = if ty.is_empty() { ptr::dangling_mut::<u64>().cast() } else { start };
        if start.is_null() || !start.addr().is_multiple_of(ty.element.size()) {
            return Err(RuntimeError::BadPointer(ty));
        }
        Ok(Self(Memory::Foreign { ty, start, is_writable, owner: None }))
    }

    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        match &self.0 {
            Memory::Tensor(tensor) => tensor.ty(),
            Memory::Foreign { ty, .. } => ty,
        }
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Memory::Tensor(tensor) => tensor.bytes(),
            // SAFETY: each constructor makes sure, or is promised, that the tensor is there.
            Memory::Foreign { ty, start, .. } => unsafe { slice::from_raw_parts(*start, ty.byte_size()) },
        }
    }

    /// The elements as bytes to write, unless they are read-only.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match &mut self.0 {
            Memory::Tensor(tensor) => Some(tensor.bytes_mut()),
            Memory::Foreign { is_writable: false, .. } => None,
            // SAFETY: as in `bytes`, and writable memory is this value's alone.
            Memory::Foreign { ty, start, .. } => Some(unsafe { slice::from_raw_parts_mut(*start, ty.byte_size()) }),
        }
    }

    /// A copy of the elements.
    pub fn to_tensor(&self) -> Tensor {
        match &self.0 {
            Memory::Tensor(tensor) => tensor.clone(),
            Memory::Foreign { ty, .. } => {
                Tensor::from_bytes(ty.clone(), self.bytes()).expect("the type gives the size")
            }
        }
    }

    /// The vector that this was made from, if it was made from one of this type.
    pub fn into_vec<T: Element + 'static>(self) -> Option<Vec<T>> {
        let Memory::Foreign { owner: Some(owner), .. } = self.0 else { return None };
        owner.downcast().ok().map(|values| *values)
    }
}

impl From<Tensor> for External {
    fn from(tensor: Tensor) -> Self {
        Self(Memory::Tensor(tensor))
    }
}

/// The caller's memory is copied, because two runs must not write to one place.
impl Clone for External {
    fn clone(&self) -> Self {
        self.to_tensor().into()
    }
}
