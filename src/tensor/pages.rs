//! Filling large vectors. A fault for each fresh page costs more than the copy, and is most of compiling a large model.

use std::mem::MaybeUninit;

use bytemuck::Pod;

/// A copy of `bytes`, with zeros to complete the last element.
pub(crate) fn copy<T: Pod>(bytes: &[u8]) -> Vec<T> {
    let mut copy = Vec::new();
    grow(&mut copy, bytes.len().div_ceil(size_of::<T>()));
    bytemuck::cast_slice_mut(&mut copy)[..bytes.len()].copy_from_slice(bytes);
    copy
}

/// Adds zeros up to a `length` that is no less than the present one.
pub(crate) fn grow<T: Pod>(vector: &mut Vec<T>, length: usize) {
    let more = length - vector.len();
    vector.reserve_exact(more);
    get_pages(&mut vector.spare_capacity_mut()[..more]);
    vector.resize(length, T::zeroed());
}

/// Asks for all the pages of `memory` at once, where the system offers that.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn get_pages<T>(memory: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    {
        const CHUNK: usize = 64 << 10;
        let start = memory.as_mut_ptr().cast::<u8>();
        let lead = start.align_offset(CHUNK);
        if let length @ CHUNK.. = size_of_val(memory).saturating_sub(lead) {
            // SAFETY: the range is part of `memory`, whose contents stay as they are. A refusal does no harm.
            unsafe { libc::madvise(start.add(lead).cast(), length, libc::MADV_POPULATE_WRITE) };
        }
    }
}
