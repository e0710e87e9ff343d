//! Makes instruction fetch see code that was written as data. Each system has one `flush`.

#[cfg(all(target_arch = "aarch64", target_vendor = "apple"))]
pub(crate) fn flush(code: &[u8]) {
    unsafe extern "C" {
        fn sys_icache_invalidate(start: *const u8, length: usize);
    }
    // SAFETY: the range is mapped, and its contents do not change.
    unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) };
}

#[cfg(all(target_arch = "aarch64", windows))]
pub(crate) fn flush(code: &[u8]) {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn FlushInstructionCache(process: isize, start: *const u8, length: usize) -> i32;
    }
    const THIS_PROCESS: isize = -1;
    // SAFETY: the range is mapped, and its contents do not change.
    unsafe { FlushInstructionCache(THIS_PROCESS, code.as_ptr(), code.len()) };
}

#[cfg(all(target_arch = "aarch64", not(any(target_vendor = "apple", windows))))]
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

#[cfg(all(target_arch = "riscv64", target_os = "linux"))]
pub(crate) fn flush(code: &[u8]) {
    // `fence.i` reaches only this hart, and Linux may move the thread to another.
    const RISCV_FLUSH_ICACHE: usize = 259;
    let core::ops::Range { start, end } = code.as_ptr_range();
    // SAFETY: this system call changes no memory, and no register but a0.
    unsafe {
        core::arch::asm!(
            "ecall",
            inlateout("a0") start => _,
            in("a1") end,
            in("a2") 0usize,
            in("a7") RISCV_FLUSH_ICACHE,
            options(nostack),
        );
    }
}

#[cfg(all(target_arch = "riscv64", not(target_os = "linux")))]
pub(crate) fn flush(_code: &[u8]) {
    // SAFETY: a fence changes no memory and no register.
    unsafe { core::arch::asm!("fence.i", options(nostack)) };
}

#[cfg(not(any(target_arch = "aarch64", target_arch = "riscv64")))]
pub(crate) fn flush(_code: &[u8]) {
    // x86 keeps its caches coherent.
}
