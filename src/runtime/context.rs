//! The state of one request.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;

use castnet_runtime_stub::{Category, FixedInput, RuntimeBundle, Symbol};

use super::{Bindings, DeviceId, EventKind, External, Result, RuntimeError, is_random_state};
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
/// Tensors with open axes have their real shapes, from which a run finds its sizes. State that [grows](Symbol::grows) is dense in
/// the bindings, and a run copies it in and out. As an external it is its whole room and stays in place, and then another
/// external must stand for the array of sizes.
///
/// A clone has everything that the original has. It shares the tensors' data until one of them is written, and adds to
/// the same trace.
#[derive(Clone, Debug, Default)]
pub struct ExecutionContext {
    bindings: Bindings,
    externals: BTreeMap<usize, External>,
    /// Those of the latest run.
    sizes: Vec<i64>,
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
    /// Makes the context ready for a function, before the methods below are used. Once warm, it allocates nothing.
    ///
    /// It finds the function's sizes from the shapes of its inputs, unless an external stands for their array. It binds
    /// a [random state](is_random_state) that has no tensor to zero.
    pub fn prepare(&mut self, bundle: &RuntimeBundle) -> Result<()> {
        self.check_fixed(bundle)?;
        for symbol in bundle.inputs().iter().filter(|symbol| is_random_state(symbol)) {
            if self.type_of(symbol).is_err() {
                self.write(symbol, Tensor::zeros(symbol.into())?)?;
            }
        }
        let mut sizes = std::mem::take(&mut self.sizes);
        sizes.clear();
        let outcome = bundle.sizes_symbol().map_or(Ok(()), |array| self.find_sizes(bundle, array, &mut sizes));
        self.sizes = sizes;
        outcome
    }

    /// The [sizes](RuntimeBundle::sizes) of the function that it was last [prepared](Self::prepare) for.
    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    fn find_sizes(&self, bundle: &RuntimeBundle, array: &Symbol, sizes: &mut Vec<i64>) -> Result<()> {
        if self.is_external(array) {
            sizes.extend(self.bytes(array)?.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)));
            return Ok(bundle.check_sizes(sizes)?);
        }
        if let Some(room) = bundle.inputs().iter().find(|symbol| symbol.grows() && self.is_external(symbol)) {
            return Err(RuntimeError::UnknownLength(room.name.clone()));
        }
        sizes.extend(bundle.sizes.iter().map(|size| size.low));
        for symbol in bundle.inputs() {
            for (length, &extent) in symbol.lengths.iter().zip(&self.type_of(symbol)?.shape) {
                length.as_size().inspect(|&position| sizes[position] = extent as i64);
            }
        }
        let fits = |symbol| self.type_of(symbol).is_ok_and(|ty| ty.is_of(symbol, sizes));
        if bundle.check_sizes(sizes).is_ok() && bundle.inputs().iter().all(fits) {
            return Ok(());
        }
        // Only now is it worth allocating, to say what is wrong.
        let shape = |symbol| {
            let found = self.type_of(symbol)?;
            check_type(&symbol.name, TensorType::nearest_to(symbol, &found.shape), found)?;
            Ok(found.shape.iter().map(|&extent| extent as u64).collect())
        };
        *sizes = bundle.sizes_for(&bundle.inputs().iter().map(shape).collect::<Result<Vec<Vec<u64>>>>()?)?;
        Ok(())
    }

    /// The type of the tensor that stands for `symbol`, right or wrong.
    fn type_of(&self, symbol: &Symbol) -> Result<&TensorType> {
        let external = self.external(symbol.offset as usize).map(External::ty);
        let found = external.or_else(|| self.bindings.get(&*symbol.name).map(Tensor::ty));
        found.ok_or_else(|| RuntimeError::MissingInput(symbol.name.clone()))
    }

    /// The value of an input or a state.
    pub fn read(&self, symbol: &Symbol) -> Result<Tensor> {
        match self.externals.get(&(symbol.offset as usize)) {
            Some(_) if symbol.grows() => {
                Ok(Tensor::from_room(symbol, &symbol.shape_for(&self.sizes), self.bytes(symbol)?)?)
            }
            Some(external) => check(symbol, &self.sizes, external.ty()).map(|()| external.to_tensor()),
            None => self.bound(symbol).cloned(),
        }
    }

    /// Gives an output or a state its new value, which has its shape after the run.
    pub fn write(&mut self, symbol: &Symbol, tensor: Tensor) -> Result<()> {
        check_type(&symbol.name, TensorType::after_run(symbol, &self.sizes), tensor.ty())?;
        if self.is_external(symbol) {
            tensor.copy_into(symbol, self.bytes_mut(symbol)?);
        } else {
            self.bindings.tensors.insert(symbol.name.clone(), tensor);
        }
        Ok(())
    }

    /// The memory of an input or a state, where it is.
    pub fn bytes(&self, symbol: &Symbol) -> Result<&[u8]> {
        match self.externals.get(&(symbol.offset as usize)) {
            Some(external) => check_external(symbol, &self.sizes, external).map(|()| external.bytes()),
            None => self.bound(symbol).map(Tensor::bytes),
        }
    }

    /// The memory of an output or a state, where it is. State that grows in the bindings needs [`write`](Self::write).
    pub fn bytes_mut(&mut self, symbol: &Symbol) -> Result<&mut [u8]> {
        if self.is_external(symbol) {
            let external = self.externals.get_mut(&(symbol.offset as usize)).expect("it is external");
            check_external(symbol, &self.sizes, external)?;
            return external.bytes_mut().ok_or_else(|| RuntimeError::ReadOnly(symbol.name.clone()));
        }
        if symbol.category != Category::Output {
            self.bound(symbol)?;
        } else if !self.bindings.tensors.get(&symbol.name).is_some_and(|tensor| tensor.ty().is_of(symbol, &self.sizes))
        {
            self.bindings
                .tensors
                .insert(symbol.name.clone(), Tensor::zeros(TensorType::for_sizes(symbol, &self.sizes))?);
        }
        Ok(self.bindings.tensors.get_mut(&symbol.name).expect("it is bound").bytes_mut())
    }

    /// Fails if an input whose value is part of the code is bound to another, which a run would ignore.
    fn check_fixed(&self, bundle: &RuntimeBundle) -> Result<()> {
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
        check(symbol, &self.sizes, tensor.ty()).map(|()| tensor)
    }
}

fn check(symbol: &Symbol, sizes: &[i64], found: &TensorType) -> Result<()> {
    if found.is_of(symbol, sizes) {
        Ok(())
    } else {
        check_type(&symbol.name, TensorType::for_sizes(symbol, sizes), found)
    }
}

fn check_external(symbol: &Symbol, sizes: &[i64], external: &External) -> Result<()> {
    // Without sizes, each axis has its room.
    check(symbol, if symbol.grows() { &[] } else { sizes }, external.ty())
}

pub(super) fn check_type(name: &str, expected: TensorType, found: &TensorType) -> Result<()> {
    if expected == *found {
        return Ok(());
    }
    Err(RuntimeError::WrongType { name: name.to_owned(), expected, found: found.clone() })
}
