//! Runs code with each of its buffers against a page that it may not touch.

use std::ptr;

use castnet::stub::abi::{ALIGNMENT, Entry};
use castnet::stub::{Model, Symbol, ThreadPool};
use castnet::{Tensor, TensorType};
use memmap2::MmapMut;

/// At least a page on every system.
const GUARD: usize = 1 << 16;

/// Which end of each buffer meets a guard.
#[derive(Clone, Copy)]
pub enum Side {
    Start,
    End,
}

#[derive(Clone, Copy)]
enum Access {
    None,
    Read,
    Write,
}

/// Sets what may be done to some pages, to which there must be no reference, and says whether that worked.
#[cfg(unix)]
unsafe fn protect(start: *mut u8, length: usize, access: Access) -> bool {
    let protection = match access {
        Access::None => libc::PROT_NONE,
        Access::Read => libc::PROT_READ,
        Access::Write => libc::PROT_READ | libc::PROT_WRITE,
    };
    // SAFETY: the caller owns the pages.
    unsafe { libc::mprotect(start.cast(), length, protection) == 0 }
}

#[cfg(windows)]
unsafe fn protect(start: *mut u8, length: usize, access: Access) -> bool {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn VirtualProtect(start: *mut u8, length: usize, protection: u32, previous: *mut u32) -> i32;
    }
    let protection = match access {
        Access::None => 1,  // PAGE_NOACCESS
        Access::Read => 2,  // PAGE_READONLY
        Access::Write => 4, // PAGE_READWRITE
    };
    // SAFETY: the caller owns the pages.
    unsafe { VirtualProtect(start, length, protection, &mut 0) != 0 }
}

struct Guarded {
    pages: MmapMut,
    start: usize,
    size: usize,
}

impl Guarded {
    /// A copy of `bytes`, which can be written only if `is_written`.
    fn new(bytes: &[u8], alignment: usize, side: Side, is_written: bool) -> Self {
        let size = bytes.len();
        let inside = bytes.len().next_multiple_of(GUARD);
        let mut pages = MmapMut::map_anon(inside + 2 * GUARD).unwrap();
        let start = if let Side::Start = side { GUARD } else { GUARD + inside - size.next_multiple_of(alignment) };
        pages[start..][..size].copy_from_slice(bytes);
        let base = pages.as_mut_ptr();
        let access = if is_written { Access::Write } else { Access::Read };
        for (at, length, access) in
            [(0, GUARD, Access::None), (GUARD, inside, access), (GUARD + inside, GUARD, Access::None)]
        {
            // SAFETY: the range is inside the mapping, to which there is no reference.
            assert!(length == 0 || unsafe { protect(base.add(at), length, access) });
        }
        Self { pages, start, size }
    }

    fn pointer(&self) -> *mut u8 {
        self.pages.as_ptr().wrapping_add(self.start).cast_mut()
    }
}

/// The outputs of a model's first function. They and the workspace start as NaNs.
pub fn run(model: &Model, weights: &[u8], inputs: &[Tensor], pool: Option<&ThreadPool>, side: Side) -> Vec<Tensor> {
    try_run(model, weights, inputs, pool, side).unwrap()
}

/// The same, or else the status.
pub fn try_run(
    model: &Model,
    weights: &[u8],
    inputs: &[Tensor],
    pool: Option<&ThreadPool>,
    side: Side,
) -> Result<Vec<Tensor>, i32> {
    let function = &model.functions()[0];
    let shapes: Vec<Vec<u64>> =
        inputs.iter().map(|input| input.shape().iter().map(|&extent| extent as u64).collect()).collect();
    let sizes = function.bundle.sizes_for(&shapes).unwrap();
    let real = |symbol: &Symbol| {
        TensorType::new(
            symbol.element,
            symbol.shape_for(&sizes).iter().map(|&extent| extent as usize).collect::<Vec<_>>(),
        )
    };
    let types: Vec<TensorType> = function.bundle.outputs().iter().map(real).collect();
    let inputs: Vec<Tensor> =
        inputs.iter().cloned().chain((!sizes.is_empty()).then(|| Tensor::vector(&sizes))).collect();
    let nans = |size: usize, alignment| Guarded::new(&vec![0xff; size], alignment, side, true);
    let read = inputs.iter().map(|input| Guarded::new(input.bytes(), input.element().size(), side, false));
    let io: Vec<Guarded> = read.chain(types.iter().map(|ty| nans(ty.byte_size(), ty.element.size()))).collect();
    let weights = Guarded::new(weights, ALIGNMENT, side, false);
    let workspace = nans(function.bundle.workspace_size_for(pool.map_or(1, ThreadPool::threads)) as usize, ALIGNMENT);
    let pointers = io.iter().map(Guarded::pointer).collect::<Vec<_>>();
    let pool = pool.map(ThreadPool::as_abi);
    // SAFETY: the model keeps the code mapped, and each buffer is as its bundle describes.
    let status = unsafe {
        let entry = std::mem::transmute::<*const u8, Entry>(model.code().as_ptr().add(function.entry as usize));
        entry(
            weights.pointer(),
            pointers.as_ptr(),
            workspace.pointer(),
            pool.as_ref().map_or(ptr::null(), ptr::from_ref),
        )
    };
    if status != 0 {
        return Err(status);
    }
    let output = |(ty, buffer): (TensorType, &Guarded)| {
        // SAFETY: these bytes lie between the guards.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.pointer(), buffer.size) };
        let tensor = Tensor::from_bytes(ty, bytes).unwrap();
        assert!(tensor.bytes() == bytes, "an output of {} has stray bits", tensor.ty());
        tensor
    };
    Ok(types.into_iter().zip(&io[inputs.len()..]).map(output).collect())
}
