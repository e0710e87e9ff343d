//! How a network is compiled, cut, and placed on devices.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use castnet_runtime_stub::{SizeRange, Symbol};

use super::devices::{Copies, Device, by_room};
use crate::graph::{Function, Module, Placeholder};
use crate::runtime::partition::{self, Partition, Wiring};
use crate::runtime::{Backend, CompiledFunction, Deployment, DeviceId, PartLayers, Result, RuntimeError};
use crate::tensor::Tensor;

/// What a network is made from.
#[non_exhaustive]
pub enum Source<'a> {
    /// A module's only function. If it is too large for one device, it is cut into parts that fit.
    Module(&'a Module),
    /// The same for one of several functions.
    Function(&'a Module, &'a Function),
    /// One of a module's functions, cut as the list says. A part may read only from those before it.
    Cut(&'a Module, &'a Function, &'a [PartLayers]),
    /// All of a module's functions, as parts that are already cut. A part starts after those that write the
    /// placeholders that it reads. The network gives the placeholders that no other part reads.
    Parts(&'a Module),
    /// A block stream's only function. [`Source::stream`] makes it.
    Stream(TrustedStream<'a>),
    /// A function that is already compiled, such as one of several in a stream.
    Compiled(Arc<dyn CompiledFunction>),
}

impl<'a> Source<'a> {
    /// The only function of the block stream that `reader` gives.
    ///
    /// # Safety
    ///
    /// As for [`Model::from_bytes`](castnet_runtime_stub::Model::from_bytes): the stream is native code that you trust.
    pub unsafe fn stream(reader: impl Read + 'a) -> Self {
        Self::Stream(TrustedStream(Box::new(reader)))
    }
}

/// A reader that the caller of [`Source::stream`] has vouched for.
pub struct TrustedStream<'a>(Box<dyn Read + 'a>);

type WeightReader<'a> = Box<dyn Iterator<Item = io::Result<(String, Tensor)>> + 'a>;

/// How a network is added.
#[derive(Default)]
pub struct NetworkOptions<'a> {
    saturate: bool,
    weights: Option<WeightReader<'a>>,
}

impl<'a> NetworkOptions<'a> {
    /// Also copies the network to each device that it does not use, and that has room.
    pub fn saturate(self) -> Self {
        Self { saturate: true, ..self }
    }

    /// Fills the network's [static](Module::mark_static) placeholders from `reader`, by name. It is asked for one
    /// tensor at a time, once the code is on its devices, and must give each of them once.
    pub fn deferred_weights(self, reader: impl IntoIterator<Item = io::Result<(String, Tensor)>> + 'a) -> Self {
        Self { weights: Some(Box::new(reader.into_iter())), ..self }
    }
}

/// A network's tensors and parts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dag {
    /// What a request supplies and gets, in the order of external bindings.
    pub io: Vec<Symbol>,
    /// The sizes that each request chooses, by the shapes of its inputs.
    pub sizes: Vec<SizeRange>,
    /// Each part, after its parents.
    pub parts: Vec<DagPart>,
}

/// A function of a network.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DagPart {
    /// The function's name.
    pub name: String,
    /// The positions of the parts that must end before it starts.
    pub parents: Vec<usize>,
    /// The devices that have a copy of it.
    pub devices: Vec<DeviceId>,
    /// The bytes that it takes on each.
    pub memory: u64,
}

/// A network on its devices. It leaves them when it is evicted or dropped.
pub(super) struct Network {
    pub name: String,
    pub parts: Vec<Copies>,
    /// `None` if there is one part, which takes a request's context as it is.
    pub wiring: Option<Wiring>,
    pub weights: BTreeMap<Placeholder, Tensor>,
    is_evicted: AtomicBool,
}

/// A compiled part, and the device that it must go to.
type Piece = (Deployment, Option<DeviceId>);

impl Network {
    pub fn new(
        name: &str,
        source: Source,
        options: NetworkOptions,
        backend: &dyn Backend,
        devices: &[Arc<Device>],
    ) -> Result<Self> {
        let (pieces, wiring) = compile(source, backend, devices)?;
        wiring.as_ref().map_or(Ok(()), Wiring::check_state)?;
        let parts = Vec::new();
        let weights = BTreeMap::new();
        let is_evicted = AtomicBool::new(false);
        let mut network = Self { name: name.to_owned(), parts, wiring, weights, is_evicted };
        for (number, (deployment, device)) in pieces.into_iter().enumerate() {
            let candidates = match device {
                Some(id) => vec![devices.get(id.0).ok_or(RuntimeError::WrongDevice(id))?.clone()],
                None => by_room(devices),
            };
            let deployment = Deployment { name: format!("{name}#{number}"), ..deployment };
            let mut copies = Copies { deployment, devices: Vec::new() };
            copies.place(&candidates)?;
            network.parts.push(copies);
        }
        if options.saturate {
            network.saturate(devices);
        }
        network.parts.iter().for_each(|part| part.deployment.function.finish_loading());
        network.fill_weights(options.weights.into_iter().flatten())?;
        Ok(network)
    }

    /// Gives each unused device a copy of the part that has the fewest, among those that it takes.
    fn saturate(&mut self, devices: &[Arc<Device>]) {
        for device in devices {
            let mut parts: Vec<&mut Copies> = self.parts.iter_mut().collect();
            if !parts.iter().flat_map(|part| &part.devices).any(|used| used.id == device.id) {
                parts.sort_by_key(|part| part.devices.len());
                _ = parts.iter_mut().any(|part| part.place(std::slice::from_ref(device)).is_ok());
            }
        }
    }

    fn fill_weights(&mut self, reader: impl Iterator<Item = io::Result<(String, Tensor)>>) -> Result<()> {
        let statics = self.wiring.as_ref().map_or(&[][..], |wiring| &wiring.statics);
        for entry in reader {
            let (name, tensor) = entry?;
            let Some((placeholder, info)) = statics.iter().find(|(_, info)| info.name == name) else {
                return Err(RuntimeError::UnknownPlaceholder(name));
            };
            if info.ty != *tensor.ty() {
                return Err(RuntimeError::WrongType { name, expected: info.ty.clone(), found: tensor.ty().clone() });
            }
            if self.weights.insert(*placeholder, tensor).is_some() {
                return Err(RuntimeError::AlreadyExists(name));
            }
        }
        let unfilled = statics.iter().find(|(placeholder, _)| !self.weights.contains_key(placeholder));
        unfilled.map_or(Ok(()), |(_, info)| Err(RuntimeError::MissingWeight(info.name.clone())))
    }

    pub fn dag(&self) -> Dag {
        let part = |(number, Copies { deployment, devices }): (usize, &Copies)| DagPart {
            name: deployment.function.name().to_owned(),
            parents: self.wiring.as_ref().map_or_else(Vec::new, |wiring| wiring.parts[number].parents.clone()),
            devices: devices.iter().map(|device| device.id).collect(),
            memory: deployment.memory,
        };
        let bundle = self.wiring.as_ref().map_or(self.parts[0].deployment.function.bundle(), |wiring| &wiring.bundle);
        Dag {
            io: bundle.io().to_vec(),
            sizes: bundle.sizes.clone(),
            parts: self.parts.iter().enumerate().map(part).collect(),
        }
    }

    /// Takes the network off its devices, unless that has been done: a later network may have its name.
    pub fn evict(&self) -> Result<()> {
        let parts = if self.is_evicted.swap(true, Ordering::Relaxed) { &[] } else { &self.parts[..] };
        parts.iter().map(Copies::evict).fold(Ok(()), Result::and)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        _ = self.evict();
    }
}

fn compile(source: Source, backend: &dyn Backend, devices: &[Arc<Device>]) -> Result<(Vec<Piece>, Option<Wiring>)> {
    let deploy = |module: &Module, function: &Function| -> Result<Deployment> {
        let mut deployment = Deployment::new("", backend.compile(module, function)?);
        let statics = function.inputs().iter().map(|&input| module.placeholder(input)).filter(|info| info.is_static);
        deployment.memory += statics.map(|info| info.ty.byte_size() as u64).sum::<u64>();
        Ok(deployment)
    };
    let deploy_all = |Partition { module, wiring }: Partition, devices: &[Option<DeviceId>]| {
        let piece = |(function, &device)| Ok((deploy(&module, function)?, device));
        Ok((module.functions().iter().zip(devices).map(piece).collect::<Result<_>>()?, Some(wiring)))
    };
    match source {
        Source::Module(module) => {
            compile(Source::Function(module, only(module.functions(), Function::name)?), backend, devices)
        }
        Source::Function(module, function) => {
            let whole = deploy(module, function)?;
            let rooms = by_room(devices);
            let rooms: Vec<_> = rooms.iter().map(|device| (device.id, device.manager.available_memory())).collect();
            if rooms.iter().any(|&(_, room)| whole.memory <= room) {
                let wiring = Partition::of_parts(&module.with_only(function.clone()))?.wiring;
                return Ok((vec![(whole, None)], Some(wiring).filter(|wiring| !wiring.statics.is_empty())));
            }
            let available = rooms.iter().fold(0u64, |total, (_, room)| total.saturating_add(*room));
            let too_large = RuntimeError::OutOfMemory { needed: whole.memory, available };
            drop(whole);
            let (wiring, pieces) = partition::to_fit(module, function, &rooms, deploy)?.ok_or(too_large)?;
            Ok((pieces.into_iter().map(|(deployment, device)| (deployment, Some(device))).collect(), Some(wiring)))
        }
        Source::Cut(module, function, parts) => {
            let devices: Vec<_> = parts.iter().map(|part| part.device).collect();
            deploy_all(partition::by_layers(module, function, parts)?, &devices)
        }
        Source::Parts(module) => deploy_all(Partition::of_parts(module)?, &vec![None; module.functions().len()]),
        Source::Stream(TrustedStream(mut stream)) => {
            // SAFETY: the caller of `Source::stream` vouched for it.
            let functions = unsafe { backend.deserialize(&mut stream) }?;
            let function = only(&functions, |function| function.name())?.clone();
            compile(Source::Compiled(function), backend, devices)
        }
        Source::Compiled(function) => Ok((vec![(Deployment::new("", function), None)], None)),
    }
}

pub(in crate::runtime) fn only<T>(functions: &[T], name: impl Fn(&T) -> &str) -> Result<&T> {
    match functions {
        [only] => Ok(only),
        _ => Err(RuntimeError::NameNeeded(functions.iter().map(|function| name(function).to_owned()).collect())),
    }
}
