//! A host with x86-64.

use core::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};

use crate::cpuid::{self, Question, Register};
use crate::{Architecture, Features};

pub(super) const ARCHITECTURE: Option<Architecture> = Some(Architecture::X86_64);

pub(super) fn features() -> Features {
    let mut features = cpuid::FEATURES;
    for &(question, needed_by) in cpuid::QUESTIONS {
        if features.without(needed_by) != features && !answer(question) {
            features = features.without(needed_by);
        }
    }
    features
}

fn answer(question: Question) -> bool {
    match question {
        Question::HasLeaf(leaf) => __cpuid(0).eax >= leaf,
        Question::HasBits { leaf, subleaf, register, bits } => {
            let result = __cpuid_count(leaf, subleaf);
            let found = match register {
                Register::Eax => result.eax,
                Register::Ebx => result.ebx,
                Register::Ecx => result.ecx,
            };
            found & bits == bits
        }
        #[cfg(target_os = "macos")]
        Question::HasState(cpuid::ZMM_STATE) => macos::allows_avx512(),
        // SAFETY: the table asks this only after it has found that the instruction exists and is enabled.
        Question::HasState(bits) => (unsafe { _xgetbv(0) }) as u32 & bits == bits,
    }
}

/// x86 keeps its caches coherent.
pub(crate) fn flush(_code: &[u8]) {}

#[cfg(target_os = "macos")]
mod macos {
    use core::ffi::CStr;

    /// macOS switches on a thread's AVX-512 registers at its first such instruction, so XCR0 does not tell. Before
    /// Darwin 21.3 (macOS 12.2), a signal could corrupt the mask registers.
    pub fn allows_avx512() -> bool {
        let release = setting(c"kern.osrelease");
        let mut numbers = release.split(|&byte| byte == b'.').map(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let version: [u32; 2] = [(); 2].map(|()| numbers.next().flatten().unwrap_or(0));
        setting(c"hw.optional.avx512f")[0] != 0 && version >= [21, 3]
    }

    /// The bytes of a value of the kernel's, followed by zeros. A value that it lacks is all zeros.
    fn setting(name: &CStr) -> [u8; 32] {
        let mut value = [0; 32];
        let mut size = value.len();
        // SAFETY: the name ends in a zero, and `size` bytes can be written.
        unsafe { libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut size, core::ptr::null_mut(), 0) };
        value
    }
}
