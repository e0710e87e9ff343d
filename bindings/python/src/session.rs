//! A session, which keeps a function's state between runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use castnet::stub;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyDict;

use crate::arrays::{Array, Fresh, Given, Slot, Slots};
use crate::raised;

/// Threads that share it take turns.
#[pyclass(frozen, module = "castnet._native")]
pub struct Session {
    session: Mutex<stub::Session>,
    slots: Arc<Slots>,
}

impl Session {
    pub fn new(session: stub::Session, slots: Arc<Slots>) -> Self {
        Self { session: Mutex::new(session), slots }
    }

    /// It waits without the interpreter's lock, which the thread that has the session may need.
    fn lock(&self, py: Python) -> MutexGuard<'_, stub::Session> {
        self.session.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Session {
    /// Takes a step, and returns the outputs. It returns `None` unless `feeds` holds exactly the inputs, as arrays that can
    /// be used in place.
    fn run<'py>(&self, feeds: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Array<'py>>>> {
        let py = feeds.py();
        let Ok(feeds) = feeds.cast_exact::<PyDict>() else { return Ok(None) };
        let Some(given) = Given::all(&self.slots.inputs, feeds)?.filter(|given| given.len() == feeds.len()) else {
            return Ok(None);
        };
        let inputs: Vec<_> = given.iter().map(Given::input).collect();
        let session = &mut *self.lock(py);
        let sizes = session.sizes_for(&inputs).map_err(raised)?;
        let mut written =
            self.slots.outputs.iter().map(|slot| slot.allocate_for(py, sizes)).collect::<PyResult<Vec<_>>>()?;
        let mut outputs: Vec<_> = written.iter_mut().map(Fresh::output).collect();
        py.detach(|| session.step(&inputs, &mut outputs)).map_err(raised)?;
        Ok(Some(written.into_iter().map(|fresh| fresh.array).collect()))
    }

    fn length(&self, py: Python) -> u64 {
        self.lock(py).length()
    }

    fn reset(&self, py: Python) {
        self.lock(py).reset();
    }

    fn rewind(&self, py: Python, length: u64) -> PyResult<()> {
        self.lock(py).rewind(length).map_err(raised)
    }

    /// A dense copy of each tensor of the state.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Array<'py>>> {
        let session = self.lock(py);
        let state = session.state();
        let allocate = |(tensor, slot): (usize, &Slot)| slot.allocate(py, &state.shape(tensor));
        let mut copies = self.slots.state.iter().enumerate().map(allocate).collect::<PyResult<Vec<_>>>()?;
        let mut buffers: Vec<_> = copies.iter_mut().map(Fresh::output).collect();
        py.detach(|| state.read(&mut buffers)).map_err(raised)?;
        Ok(copies.into_iter().map(|fresh| fresh.array).collect())
    }

    fn restore(&self, state: &Bound<PyDict>) -> PyResult<()> {
        let given = Given::all(&self.slots.state, state)?;
        let given = given.ok_or_else(|| PyValueError::new_err("the state must be plain arrays of its types"))?;
        let buffers: Vec<_> = given.iter().map(Given::input).collect();
        let session = &mut *self.lock(state.py());
        state.py().detach(|| session.state_mut().restore(&buffers)).map_err(raised)
    }
}
