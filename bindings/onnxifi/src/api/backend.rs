//! The calls about backends.

use std::collections::{BTreeMap, BTreeSet};

use super::{BACKENDS, Out, create, model_bytes};
use crate::error::{Error, Status, boundary};
use crate::handle::{Handle, acquire_id, check_id, release_id};
use crate::model::Model;
use crate::pointer::{answer, required};
use crate::{host, info, properties};

#[unsafe(export_name = "onnxGetBackendIDs")]
unsafe extern "C" fn ids(ids: *mut Handle, count: Option<&mut usize>) -> Status {
    // SAFETY: the standard has `count` give the room in `ids`.
    boundary(|| unsafe { answer(&[Handle::ID], ids, required(count, "numBackends")?) }.map(|()| acquire_id()))
}

#[unsafe(export_name = "onnxReleaseBackendID")]
extern "C" fn release_backend_id(id: Handle) -> Status {
    boundary(|| release_id(id))
}

#[unsafe(export_name = "onnxGetBackendInfo")]
unsafe extern "C" fn backend_info(id: Handle, kind: i32, value: *mut u8, size: Option<&mut usize>) -> Status {
    boundary(|| {
        check_id(id)?;
        let size = required(size, "infoValueSize")?;
        // SAFETY: the standard has `size` give the room in `value`.
        unsafe { answer(&info::query(kind)?, value, size) }
    })
}

#[unsafe(export_name = "onnxGetBackendCompatibility")]
unsafe extern "C" fn compatibility(id: Handle, size: usize, model: *const u8) -> Status {
    boundary(|| {
        check_id(id)?;
        // SAFETY: the standard has the model stay there during the call.
        let bytes = unsafe { model_bytes(model, size) }?;
        match Model::new(bytes, BTreeMap::new(), BTreeSet::new())?.check() {
            // A shape depends on an input's value. That may be a weight, on which the answer must not rely.
            Err(Error { status: Status::UNSUPPORTED_SHAPE, .. }) => Ok(()),
            outcome => outcome,
        }
    })
}

#[unsafe(export_name = "onnxInitBackend")]
unsafe extern "C" fn init(id: Handle, list: *const u64, backend: Out<Handle>) -> Status {
    boundary(|| {
        create(&BACKENDS, backend, || {
            check_id(id)?;
            // SAFETY: the standard has it be null or a property list.
            unsafe { properties::check_backend(list) }?;
            host::shared()
        })
    })
}

#[unsafe(export_name = "onnxReleaseBackend")]
extern "C" fn release(backend: Handle) -> Status {
    boundary(|| BACKENDS.remove(backend).map(host::release))
}
