//! The deferred weight reader.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_void};

use castnet::Tensor;

use crate::descriptor::{self, Descriptor};
use crate::error::{Error, Result, Status, error};
use crate::pointer::{array, string};

type Next = unsafe extern "C" fn(*mut c_void, *mut Descriptor) -> Status;

/// A `castnetWeightReader`.
#[repr(C)]
pub struct RawReader {
    count: u32,
    names: *const *const c_char,
    next: Option<Next>,
    user: *mut c_void,
}

/// Gives a copy of each weight in turn.
pub struct Reader {
    pub names: BTreeSet<String>,
    next: Next,
    user: *mut c_void,
}

impl Reader {
    /// # Safety
    ///
    /// `raw` is as castnet's header says, for as long as the result lives.
    pub unsafe fn new(raw: &RawReader) -> Result<Self> {
        let invalid = || error!(INVALID_PROPERTY, "the weight reader has a null pointer");
        // SAFETY: the caller vouches for the array.
        let names = unsafe { array(raw.names, raw.count as usize, "names") }.map_err(|_| invalid())?;
        // SAFETY: the caller vouches for each string in it.
        let names = names.iter().map(|&name| Some(unsafe { string(name) }?.to_string_lossy().into_owned()));
        let (names, next) = names.collect::<Option<_>>().zip(raw.next).ok_or_else(invalid)?;
        Ok(Self { names, next, user: raw.user })
    }
}

impl Iterator for Reader {
    type Item = Result<(String, Tensor)>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut weight = Descriptor::default();
        // SAFETY: `new` was promised that the function can be called so.
        match unsafe { (self.next)(self.user, &mut weight) } {
            Status::FALLBACK => None,
            Status::SUCCESS => {
                // SAFETY: what the function has described stays valid until its next call.
                Some(unsafe { descriptor::read(&weight).and_then(|(name, buffer)| Ok((name, buffer.to_tensor()?))) })
            }
            status => Some(Err(Error { status, text: "the weight reader failed".to_owned() })),
        }
    }
}
