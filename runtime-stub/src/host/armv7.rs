//! A host with 32-bit Arm and Linux.

use crate::{Architecture, Features};

pub(super) const ARCHITECTURE: Option<Architecture> = Some(Architecture::Armv7);

pub(super) fn features() -> Features {
    Features::NONE
}

pub(crate) fn flush(code: &[u8]) {
    const ARM_CACHEFLUSH: usize = 0x0f_0002;
    let core::ops::Range { start, end } = code.as_ptr_range();
    // SAFETY: this system call changes no memory, and no register but r0. r7 may be the frame pointer, so it is put back.
    unsafe {
        core::arch::asm!(
            "mov {saved}, r7",
            "mov r7, {call}",
            "svc 0",
            "mov r7, {saved}",
            saved = out(reg) _,
            call = in(reg) ARM_CACHEFLUSH,
            inout("r0") start => _,
            in("r1") end,
            in("r2") 0usize,
            options(nostack),
        );
    }
}
