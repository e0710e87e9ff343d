//! Where the stream lies, and where its code runs.

use castnet_runtime_stub::{Loaded, Stream, StreamError};
pub use place::{load, stream};

/// A microcontroller runs the code in place, from a partition that can be written without linking again.
#[cfg(target_os = "none")]
mod place {
    use super::{Loaded, Stream, StreamError};

    unsafe extern "C" {
        /// The linker gives its address. What follows the stream in it does not matter.
        safe static PARTITION: [u8; 1 << 20];
    }

    pub fn stream() -> &'static [u8] {
        &PARTITION
    }

    pub unsafe fn load(stream: Stream<'static>) -> Result<Loaded<'static>, StreamError> {
        stream.load_in_place()
    }
}

/// A larger machine copies the code to executable RAM. The weights are used where they lie.
#[cfg(not(target_os = "none"))]
mod place {
    use super::{Loaded, Stream, StreamError};
    use crate::Aligned;

    static FLASH: &Aligned<[u8]> = &Aligned(*include_bytes!(env!("STREAM")));
    static mut CODE: Aligned<[u8; 128 << 10]> = Aligned([0; _]);

    pub fn stream() -> &'static [u8] {
        // A real program does not know at compile time what its flash holds.
        core::hint::black_box(&FLASH.0)
    }

    /// # Safety
    /// It is called once.
    pub unsafe fn load(stream: Stream<'static>) -> Result<Loaded<'static>, StreamError> {
        let code = &raw mut CODE;
        // SAFETY: nothing else names this static.
        stream.load_into(unsafe { &mut (*code).0 })
    }
}
