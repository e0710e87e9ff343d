//! The standard's descriptors of tensors and fences.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::{ptr, slice};

use castnet::{ElementType, Tensor, TensorType};

use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::pointer::{array, string};

const TENSOR_TAG: i32 = 0x43DF_BF69;
const FENCE_TAG: i32 = 0x23E0_8AAB;

/// An `onnxTensorDescriptorV1`.
#[derive(Default)]
#[repr(C)]
pub struct Descriptor {
    tag: i32,
    name: *const c_char,
    data_type: u64,
    memory_type: u64,
    dimensions: u32,
    shape: *const u64,
    buffer: u64,
}

/// A tensor in the caller's memory, at an address that is not null and is aligned.
#[derive(Clone)]
pub struct Buffer {
    pub ty: TensorType,
    address: usize,
}

/// Buffers by name.
pub type Buffers = BTreeMap<String, Buffer>;

/// # Safety
///
/// `start` is null, or points to `count` descriptors that are fit for [`read`].
pub unsafe fn read_all(start: *const Descriptor, count: u32) -> Result<Buffers> {
    ensure!(count == 0 || !start.is_null(), INVALID_POINTER, "an array of {count} descriptors is null");
    let mut buffers = Buffers::new();
    for index in 0..count as usize {
        // SAFETY: the earlier descriptors had this version's tag and so its size, and the caller vouches for the rest.
        let (name, buffer) = unsafe { read(start.add(index)) }?;
        ensure!(buffers.insert(name.clone(), buffer).is_none(), INVALID_NAME, "{name:?} is described twice");
    }
    Ok(buffers)
}

/// # Safety
///
/// `descriptor` points to a descriptor of any version, whose name and shape are null or valid.
pub unsafe fn read(descriptor: *const Descriptor) -> Result<(String, Buffer)> {
    // SAFETY: every version starts with its tag.
    let tag = unsafe { descriptor.cast::<i32>().read() };
    ensure!(tag == TENSOR_TAG, UNSUPPORTED_TAG, "{tag:#x} is not the tag of a tensor descriptor");
    // SAFETY: the tag says that it is of this version.
    let Descriptor { name, data_type, memory_type, dimensions, shape, buffer, .. } = unsafe { descriptor.read() };
    // SAFETY: the caller vouches for the name and the shape, which are copied here.
    let (name, shape) = unsafe { (string(name), array(shape, dimensions as usize, "a shape")) };
    let name = name.and_then(|name| name.to_str().ok());
    let name = name.ok_or_else(|| error!(INVALID_NAME, "a tensor's name is null or is not UTF-8"))?;

    let element = element(data_type).ok_or_else(|| error!(INVALID_DATATYPE, "{name:?} has data type {data_type}"))?;
    ensure!(!matches!(memory_type, 1 | 2 | 4 | 8), UNSUPPORTED_MEMORY_TYPE, "{name:?} is not in CPU memory");
    ensure!(memory_type == 0, INVALID_MEMORY_TYPE, "{name:?} has memory type {memory_type}");
    let shape = shape.map_err(|_| error!(INVALID_SHAPE, "the shape of {name:?} is null"))?;
    let extents = shape.iter().map(|&extent| usize::try_from(extent).unwrap_or(usize::MAX));
    let ty = TensorType::new(element, extents.collect::<Vec<_>>());
    ensure!(!ty.is_empty(), INVALID_SHAPE, "{name:?} has a dimension of 0");
    ensure!(isize::try_from(ty.byte_size()).is_ok(), UNSUPPORTED_SHAPE, "{name:?} is {ty}, which is too large");
    let address = usize::try_from(buffer).unwrap_or(0);
    let is_valid = address != 0 && address.is_multiple_of(element.size()) && address <= usize::MAX - ty.byte_size();
    ensure!(is_valid, INVALID_MEMORY_LOCATION, "the buffer of {name:?} is null or misaligned");
    Ok((name.to_owned(), Buffer { ty, address }))
}

/// The numbers are ONNX's, as are castnet's. The standard does not say how narrower numbers would be packed.
fn element(data_type: u64) -> Option<ElementType> {
    let element = ElementType::from_code(data_type.try_into().ok()?)?;
    (element.bits() >= 8 || element == ElementType::Bool).then_some(element)
}

impl Buffer {
    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.address < other.address + other.ty.byte_size() && other.address < self.address + self.ty.byte_size()
    }

    /// # Safety
    ///
    /// The tensor is there, and nothing writes it while the result is in use.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: `read` has checked the address and the size, and the caller vouches for the memory.
        unsafe { slice::from_raw_parts(self.start(), self.ty.byte_size()) }
    }

    /// # Safety
    ///
    /// As for [`Buffer::bytes`], during this call.
    pub unsafe fn to_tensor(&self) -> Result<Tensor> {
        // SAFETY: the caller's promise is the same.
        Ok(Tensor::from_bytes(self.ty.clone(), unsafe { self.bytes() })?)
    }
}

/// An `onnxMemoryFenceV1`.
#[repr(C)]
pub struct Fence {
    tag: i32,
    kind: u64,
    pub event: Handle,
}

/// Succeeds only for a whole [`Fence`] whose kind is an event.
///
/// # Safety
///
/// `fence` is null, or points to a fence of any version.
pub unsafe fn check_fence(fence: *const Fence) -> Result<()> {
    const EVENT: u64 = 0;
    const IMPLICIT: u64 = 2;
    ensure!(!fence.is_null(), INVALID_POINTER, "a fence is null");
    // SAFETY: every version starts with its tag.
    let tag = unsafe { fence.cast::<i32>().read() };
    ensure!(tag == FENCE_TAG, UNSUPPORTED_TAG, "{tag:#x} is not the tag of a fence");
    // SAFETY: the tag says that it is of this version.
    match unsafe { (*fence).kind } {
        EVENT => Ok(()),
        IMPLICIT => Err(error!(UNSUPPORTED_FENCE_TYPE, "a fence must be an event")),
        kind => Err(error!(INVALID_FENCE_TYPE, "{kind} is not a type of fence")),
    }
}
