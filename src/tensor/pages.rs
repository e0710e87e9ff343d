//! Filling large vectors. A fault for each fresh page costs more than the copy, and is most of compiling a large model.

use std::thread;

use bytemuck::Pod;

/// The least bytes that are worth a thread.
const SHARE: usize = 16 << 20;

/// A copy of `bytes`, with zeros to complete the last element.
pub(crate) fn copy<T: Pod>(bytes: &[u8]) -> Vec<T> {
    let mut copy = bytemuck::zeroed_vec(bytes.len().div_ceil(size_of::<T>()));
    let memory = &mut bytemuck::cast_slice_mut(&mut copy)[..bytes.len()];
    fill(memory, |start, part| part.copy_from_slice(&bytes[start..][..part.len()]));
    copy
}

/// Adds zeros up to a `length` that is within the capacity, and no less than the present one.
pub(crate) fn grow(bytes: &mut Vec<u8>, length: usize) {
    let more = length - bytes.len();
    fill(&mut bytes.spare_capacity_mut()[..more], |_, _| {});
    bytes.resize(length, 0);
}

/// Gets the pages of each part of `memory`, and calls `write` with its position.
fn fill<T: Send>(memory: &mut [T], write: impl Fn(usize, &mut [T]) + Sync) {
    let work = &|start, part: &mut [T]| {
        #[cfg(target_os = "linux")]
        get_pages(part);
        write(start, part);
    };
    let shares = size_of_val(memory) / SHARE;
    if shares < 2 {
        return work(0, memory);
    }
    let size = memory.len().div_ceil(shares.min(thread::available_parallelism().map_or(1, usize::from)));
    thread::scope(|scope| {
        for (number, part) in memory.chunks_mut(size).enumerate() {
            scope.spawn(move || work(number * size, part));
        }
    });
}

/// Asks for all the pages of `memory` at once.
#[cfg(target_os = "linux")]
fn get_pages<T>(memory: &mut [T]) {
    const LARGEST_PAGE: usize = 64 << 10;
    let start = memory.as_mut_ptr().cast::<u8>();
    let lead = start.align_offset(LARGEST_PAGE);
    if let length @ LARGEST_PAGE.. = size_of_val(memory).saturating_sub(lead) {
        // SAFETY: the range is part of `memory`, whose contents stay as they are. A refusal does no harm.
        unsafe { libc::madvise(start.add(lead).cast(), length, libc::MADV_POPULATE_WRITE) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_is_whole_however_it_is_shared_out() {
        for length in [0, 5, 200_001, 2 * super::SHARE + 3] {
            let bytes = &(0..251).collect::<Vec<u8>>().repeat(length / 251 + 1)[..length];
            let words = super::copy::<u64>(bytes);
            let (copy, rest) = bytemuck::cast_slice::<u64, u8>(&words).split_at(length);
            assert!(copy == bytes && rest.len() < 8 && rest.iter().all(|&byte| byte == 0));
        }
    }
}
