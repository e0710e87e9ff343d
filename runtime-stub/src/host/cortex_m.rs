//! A host with one of Arm's microcontrollers.
//!
//! Only privileged code may use the system's registers. For any other, what the program was built for counts.

use core::arch::asm;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use crate::{Architecture, Features};

pub(super) const ARCHITECTURE: Option<Architecture> = Some(Architecture::Thumb);

const CPUID: usize = 0xe000_ed00;
const CCR: usize = 0xe000_ed14;
const ID_ISAR3: usize = 0xe000_ed6c;
const CPACR: usize = 0xe000_ed88;
const MVFR0: usize = 0xe000_ef40;
const MVFR1: usize = 0xe000_ef44;
const ICIALLU: usize = 0xe000_ef50;
const DCCMVAU: usize = 0xe000_ef64;

/// The registers of a processor of ARMv7-M or later, to code that may use them.
struct System(());

impl System {
    fn reach() -> Option<Self> {
        let exception: u32;
        let control: u32;
        // SAFETY: any code may read these two.
        unsafe {
            asm!("mrs {}, ipsr", "mrs {}, control", out(reg) exception, out(reg) control, options(nomem, nostack))
        };
        let is_privileged = exception != 0 || control & 1 == 0;
        // Every Cortex-M has this one, which says whether there are the others.
        (is_privileged && Self(()).field(CPUID, 16) == 0xf).then_some(Self(()))
    }

    /// The four bits of a register from `bit` on.
    fn field(&self, register: usize, bit: u32) -> u32 {
        // SAFETY: the register is there, and reading it changes nothing.
        (unsafe { with_exposed_provenance::<u32>(register).read_volatile() }) >> bit & 0xf
    }

    fn maintain_cache(&self, operation: usize, address: usize) {
        // SAFETY: the register is there, and cleaning or invalidating changes no memory that a program sees.
        unsafe { with_exposed_provenance_mut::<usize>(operation).write_volatile(address) };
    }
}

/// The floating-point unit and Helium count only if the program has switched them on.
pub(super) fn features() -> Features {
    let has = match System::reach() {
        Some(system) => {
            let is_on = system.field(CPACR, 20) != 0;
            let has_dsp = cfg!(cortex_m_dsp) || system.field(ID_ISAR3, 4) >= 3;
            [true, has_dsp, is_on && system.field(MVFR1, 8) != 0, is_on && system.field(MVFR0, 4) != 0]
        }
        None => [cfg!(cortex_m_main), cfg!(cortex_m_dsp), false, cfg!(target_abi = "eabihf")],
    };
    let all = [Features::THUMB2, Features::DSP, Features::MVE, Features::FPU];
    all.into_iter().zip(has).fold(Features::NONE, |found, (one, has)| if has { found.union(one) } else { found })
}

pub(crate) fn flush(code: &[u8]) {
    const LINE: usize = 32;
    // SAFETY: a barrier changes no memory and no register.
    let barrier = || unsafe { asm!("dsb", "isb", options(nostack)) };
    barrier();
    // These two bits say whether the caches are on.
    if let Some(system) = System::reach().filter(|system| system.field(CCR, 16) & 3 != 0) {
        let core::ops::Range { start, end } = code.as_ptr_range();
        (start.addr() & !(LINE - 1)..end.addr()).step_by(LINE).for_each(|line| system.maintain_cache(DCCMVAU, line));
        barrier();
        system.maintain_cache(ICIALLU, 0);
        barrier();
    }
}
