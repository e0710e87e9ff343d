//! The state of one request.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;

use castnet_runtime_stub::{Category, FixedInput, RuntimeBundle, Symbol};

use super::{Bindings, DeviceId, EventKind, External, Result, RuntimeError};
use super::{ScopedEvent, TraceContext, TraceEvent, TraceLevel};
use crate::tensor::{Tensor, TensorType};

/// What a backend keeps for one request. It finds its own type again through [`Any`].
pub trait DeviceBindings: Any + Send + fmt::Debug {
    /// The name of the backend that it is for.
    fn backend_name(&self) -> &str;

    /// A copy, for a clone of the context.
    fn clone_box(&self) -> Box<dyn DeviceBindings>;
}

impl Clone for Box<dyn DeviceBindings> {
    fn clone(&self) -> Self {
        self.clone_box()
    }
}

/// The tensors of one request, with its trace and what ties it to a device.
///
/// Each of a function's tensors is the [`External`] at its position in `io` if there is one, and otherwise the tensor
/// that the [`Bindings`] have for its name. An output that has neither, or a tensor of another type, gets a new one.
///
/// A clone has everything that the original has. It shares the tensors' data until one of them is written, and adds to
/// the same trace.
#[derive(Clone, Debug, Default)]
pub struct ExecutionContext {
    bindings: Bindings,
    externals: BTreeMap<usize, External>,
    device_bindings: Option<Box<dyn DeviceBindings>>,
    device: Option<DeviceId>,
    trace: Option<TraceContext>,
}

impl ExecutionContext {
    /// A context with these bindings and nothing else.
    pub fn new(bindings: Bindings) -> Self {
        Self { bindings, ..Self::default() }
    }

    /// The tensors that are bound by name.
    pub fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    /// The same, to change.
    pub fn bindings_mut(&mut self) -> &mut Bindings {
        &mut self.bindings
    }

    /// The same, without the rest.
    pub fn into_bindings(self) -> Bindings {
        self.bindings
    }

    /// The external tensor at a position of `io`.
    pub fn external(&self, position: usize) -> Option<&External> {
        self.externals.get(&position)
    }

    /// The same, to change.
    pub fn external_mut(&mut self, position: usize) -> Option<&mut External> {
        self.externals.get_mut(&position)
    }

    /// Sets or removes the external tensor at a position of `io`, and returns the old one.
    pub fn set_external(&mut self, position: usize, external: Option<External>) -> Option<External> {
        match external {
            Some(external) => self.externals.insert(position, external),
            None => self.externals.remove(&position),
        }
    }

    /// The backend's own state.
    pub fn device_bindings(&self) -> Option<&dyn DeviceBindings> {
        self.device_bindings.as_deref()
    }

    /// The same, to change.
    pub fn device_bindings_mut(&mut self) -> Option<&mut dyn DeviceBindings> {
        self.device_bindings.as_deref_mut()
    }

    /// Sets or removes the backend's own state, and returns the old one.
    pub fn set_device_bindings(
        &mut self,
        bindings: Option<Box<dyn DeviceBindings>>,
    ) -> Option<Box<dyn DeviceBindings>> {
        std::mem::replace(&mut self.device_bindings, bindings)
    }

    /// The device that it is pinned to.
    pub fn pinned_device(&self) -> Option<DeviceId> {
        self.device
    }

    /// Makes every run of this context go to one device. It can be done once.
    pub fn pin(&mut self, device: DeviceId) -> Result<()> {
        self.device.map_or(Ok(()), |pinned| Err(RuntimeError::AlreadyPinned(pinned)))?;
        self.device = Some(device);
        Ok(())
    }

    /// Where its events go.
    pub fn trace(&self) -> Option<&TraceContext> {
        self.trace.as_ref()
    }

    /// Sets or removes the trace context, and returns the old one.
    pub fn set_trace(&mut self, trace: Option<TraceContext>) -> Option<TraceContext> {
        std::mem::replace(&mut self.trace, trace)
    }

    /// Starts an event that ends when the result is dropped. Without a trace context it costs nothing.
    pub fn scoped_event(&self, level: TraceLevel, name: &str) -> ScopedEvent {
        self.trace.as_ref().map_or_else(ScopedEvent::default, |trace| trace.scoped(level, name))
    }

    /// Records an event that happens now. Without a trace context it costs nothing.
    pub fn event(&self, level: TraceLevel, kind: EventKind, name: &str, arguments: &[(&str, &dyn fmt::Display)]) {
        if let Some(trace) = self.trace.as_ref().filter(|trace| trace.wants(level)) {
            let event = TraceEvent::new(level, kind, name);
            trace.record(arguments.iter().fold(event, |event, (key, value)| event.with(key, value)));
        }
    }

    /// A context for one part of a network, with all but the tensors of this one.
    pub(super) fn for_part(&self) -> Self {
        let device_bindings = self.device_bindings.clone();
        let trace = self.trace.clone();
        Self { device_bindings, device: self.device, trace, ..Self::default() }
    }
}

/// For a backend: the tensor that stands for each symbol of a function's `io`.
impl ExecutionContext {
    /// The value of an input or a state.
    pub fn read(&self, symbol: &Symbol) -> Result<Tensor> {
        match self.externals.get(&(symbol.offset as usize)) {
            Some(external) => check(symbol, external.ty()).map(|()| external.to_tensor()),
            None => self.bound(symbol).cloned(),
        }
    }

    /// Gives an output or a state its new value.
    pub fn write(&mut self, symbol: &Symbol, tensor: Tensor) -> Result<()> {
        check(symbol, tensor.ty())?;
        if self.is_external(symbol) {
            self.bytes_mut(symbol)?.copy_from_slice(tensor.bytes());
        } else {
            self.bindings.tensors.insert(symbol.name.clone(), tensor);
        }
        Ok(())
    }

    /// The memory of an input or a state, where it is.
    pub fn bytes(&self, symbol: &Symbol) -> Result<&[u8]> {
        match self.externals.get(&(symbol.offset as usize)) {
            Some(external) => check(symbol, external.ty()).map(|()| external.bytes()),
            None => self.bound(symbol).map(Tensor::bytes),
        }
    }

    /// The memory of an output or a state, where it is.
    pub fn bytes_mut(&mut self, symbol: &Symbol) -> Result<&mut [u8]> {
        if self.is_external(symbol) {
            let external = self.externals.get_mut(&(symbol.offset as usize)).expect("it is external");
            check(symbol, external.ty())?;
            return external.bytes_mut().ok_or_else(|| RuntimeError::ReadOnly(symbol.name.clone()));
        }
        if symbol.category != Category::Output {
            self.bound(symbol)?;
        } else if !self.bindings.tensors.get(&symbol.name).is_some_and(|tensor| tensor.ty().is_of(symbol)) {
            self.bindings.tensors.insert(symbol.name.clone(), Tensor::zeros(symbol.into())?);
        }
        Ok(self.bindings.tensors.get_mut(&symbol.name).expect("it is bound").bytes_mut())
    }

    /// Fails if an input whose value is part of the code is bound to another, which a run would ignore.
    pub(super) fn check_fixed(&self, bundle: &RuntimeBundle) -> Result<()> {
        let differs =
            |fixed: &&FixedInput| self.bindings.get(&*fixed.name).is_some_and(|bound| !bound.is_value_of(fixed));
        bundle
            .fixed_inputs
            .iter()
            .find(differs)
            .map_or(Ok(()), |fixed| Err(RuntimeError::FixedInput(fixed.name.clone())))
    }

    pub(super) fn is_external(&self, symbol: &Symbol) -> bool {
        self.externals.contains_key(&(symbol.offset as usize))
    }

    fn bound(&self, symbol: &Symbol) -> Result<&Tensor> {
        let tensor = self.bindings.get(&*symbol.name).ok_or_else(|| RuntimeError::MissingInput(symbol.name.clone()))?;
        check(symbol, tensor.ty()).map(|()| tensor)
    }
}

pub(super) fn check(symbol: &Symbol, found: &TensorType) -> Result<()> {
    if found.is_of(symbol) {
        return Ok(());
    }
    Err(RuntimeError::WrongType { name: symbol.name.clone(), expected: symbol.into(), found: found.clone() })
}
