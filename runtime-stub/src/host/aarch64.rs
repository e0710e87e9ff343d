//! A host with 64-bit Arm.

use crate::{Architecture, Features};

pub(super) const ARCHITECTURE: Option<Architecture> = Some(Architecture::Aarch64);

/// Only an operating system may read the feature registers. Without one, what the program was built for counts.
pub(super) fn features() -> Features {
    #[cfg(feature = "std")]
    let has_dotprod = std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(feature = "std"))]
    let has_dotprod = cfg!(target_feature = "dotprod");
    if has_dotprod { Features::DOTPROD } else { Features::NONE }
}

#[cfg(target_vendor = "apple")]
pub(crate) fn flush(code: &[u8]) {
    unsafe extern "C" {
        fn sys_icache_invalidate(start: *const u8, length: usize);
    }
    // SAFETY: the range is mapped, and its contents do not change.
    unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) };
}

#[cfg(windows)]
pub(crate) fn flush(code: &[u8]) {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn FlushInstructionCache(process: isize, start: *const u8, length: usize) -> i32;
    }
    const THIS_PROCESS: isize = -1;
    // SAFETY: the range is mapped, and its contents do not change.
    unsafe { FlushInstructionCache(THIS_PROCESS, code.as_ptr(), code.len()) };
}

#[cfg(not(any(target_vendor = "apple", windows)))]
pub(crate) fn flush(code: &[u8]) {
    use core::arch::asm;
    let core::ops::Range { start, end } = code.as_ptr_range();
    let lines = |log2_words: usize| {
        let size = 4 << (log2_words & 15);
        (start.addr() & !(size - 1)..end.addr()).step_by(size)
    };
    // SAFETY: these instructions change no memory, and every line that they name holds part of `code`.
    unsafe {
        let cache_type: usize;
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack));
        for line in lines(cache_type >> 16) {
            asm!("dc cvau, {}", in(reg) line, options(nostack));
        }
        asm!("dsb ish", options(nostack));
        for line in lines(cache_type) {
            asm!("ic ivau, {}", in(reg) line, options(nostack));
        }
        asm!("dsb ish", "isb", options(nostack));
    }
}
