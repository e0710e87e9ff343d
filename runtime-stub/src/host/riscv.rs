//! A host with RISC-V.

use crate::{Architecture, Features};

pub(super) const ARCHITECTURE: Option<Architecture> = if cfg!(target_arch = "riscv64") {
    Some(Architecture::Riscv64)
} else if cfg!(all(target_feature = "m", target_feature = "c", not(target_feature = "e"))) {
    Some(Architecture::Riscv32)
} else {
    None
};

pub(super) fn features() -> Features {
    Features::NONE
}

#[cfg(target_os = "linux")]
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

#[cfg(not(target_os = "linux"))]
pub(crate) fn flush(_code: &[u8]) {
    // SAFETY: a fence changes no memory and no register.
    unsafe { core::arch::asm!(".option push", ".option arch, +zifencei", "fence.i", ".option pop", options(nostack)) };
}
