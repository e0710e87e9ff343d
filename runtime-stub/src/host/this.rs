//! A host for which castnet generates no code. It can still read and write streams.

use crate::{Architecture, Features};

pub(super) const ARCHITECTURE: Option<Architecture> = None;

pub(super) fn features() -> Features {
    Features::NONE
}

pub(crate) fn flush(_code: &[u8]) {
    unreachable!("no stream is for this architecture")
}
