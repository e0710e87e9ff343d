//! A graph: the networks that its model has become, its current buffers, and its runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use castnet::runtime::{CompiledFunction, HostManager, NetworkOptions, Source};
use castnet::{DeclaredTensor, Dimension, Tensor};

use crate::descriptor::Buffers;
use crate::error::{Error, Result, Status, ensure, error};
use crate::host::Network;
use crate::io::Io;
use crate::lock;
use crate::model::{Model, Shapes, check_type, fixed_shape, input};
use crate::properties::{Format, GraphProperties};
use crate::run::{Run, Runs};
use crate::sequence::Sequence;
use crate::weights::Reader;

/// How many sets of input shapes a graph keeps code for.
const KEPT_NETWORKS: usize = 8;

pub struct Graph {
    code: Code,
    sequence: Option<Sequence>,
    io: Mutex<Option<Arc<Io>>>,
    priority: AtomicU64,
    pub runs: Arc<Runs>,
}

enum Code {
    /// A model whose shapes are fixed, or each function of a block stream.
    Compiled(Vec<Variant>),
    Open(Box<OpenModel>),
}

struct Variant {
    inputs: Vec<DeclaredTensor>,
    network: Arc<Network>,
}

/// A model that is compiled when the shapes of its inputs become known.
struct OpenModel {
    host: Arc<HostManager>,
    model: Model,
    inputs: Vec<DeclaredTensor>,
    deferred: Vec<(String, Tensor)>,
    /// The most recently used comes first.
    networks: Mutex<VecDeque<(Shapes, Arc<Network>)>>,
}

impl Graph {
    /// # Safety
    ///
    /// If the properties say that `bytes` are a block stream, it is one that the program trusts.
    pub unsafe fn new(
        host: Arc<HostManager>,
        bytes: &[u8],
        weights: BTreeMap<String, Tensor>,
        GraphProperties { format, reader, sequence, tracing }: GraphProperties,
    ) -> Result<Self> {
        let code = match format {
            Format::Onnx => {
                let deferred = reader.as_ref().map(|reader| reader.names.clone()).unwrap_or_default();
                Code::from_model(host, Model::new(bytes, weights, deferred)?, reader, sequence.as_ref())?
            }
            Format::BlockStream => {
                ensure!(weights.is_empty() && reader.is_none(), INVALID_PROPERTY, "a block stream has its own weights");
                // SAFETY: the caller vouches for the stream.
                let functions = unsafe { host.backend().deserialize(&mut &*bytes) }?;
                Code::from_functions(&host, functions, sequence.as_ref())?
            }
        };
        Ok(Self { code, sequence, io: Mutex::default(), priority: 0.into(), runs: Arc::new(Runs::new(tracing)) })
    }

    pub fn set_priority(&self, priority: u64) {
        self.priority.store(priority, Ordering::Relaxed);
    }

    /// Sets the buffers of later runs. A failure, even in reading the descriptors, leaves the graph without any.
    pub fn set_io(&self, buffers: Result<(Buffers, Buffers)>) -> Result<Arc<Io>> {
        let io = buffers.and_then(|(inputs, outputs)| {
            let (network, sizes) = self.network(&inputs)?;
            Io::new(network, sizes, inputs, outputs).map(Arc::new)
        });
        *lock(&self.io) = io.as_ref().ok().cloned();
        io
    }

    pub fn io(&self) -> Result<Arc<Io>> {
        lock(&self.io).clone().ok_or_else(|| error!(UNIDENTIFIED_NAME, "the graph's inputs and outputs are not set"))
    }

    pub fn new_run(&self, io: Arc<Io>) -> Result<Run> {
        Run::new(&self.runs, io, self.priority.load(Ordering::Relaxed))
    }

    /// The network that takes these inputs, and its sizes for them.
    fn network(&self, given: &Buffers) -> Result<(Arc<Network>, Vec<i64>)> {
        match &self.code {
            Code::Open(open) => Ok((open.network(self.shapes(&open.inputs, given)?)?, Vec::new())),
            Code::Compiled(variants) => {
                let fit = |Variant { inputs, network }: &Variant| {
                    Ok((network.clone(), network.sizes(&self.shapes(inputs, given)?)?))
                };
                let first_fit = variants.iter().map(fit).reduce(Result::or);
                first_fit.unwrap_or_else(|| Err(error!(INVALID_NAME, "the block stream has no function")))
            }
        }
    }

    /// Checks the given inputs, and returns their shapes after padding.
    fn shapes(&self, inputs: &[DeclaredTensor], given: &Buffers) -> Result<Shapes> {
        let mut shapes = Shapes::new();
        for (name, buffer) in given {
            let input = input(inputs, name)?;
            let ty = &buffer.ty;
            let padded = self.sequence.as_ref().map_or_else(|| Some(ty.clone()), |sequence| sequence.padded(input, ty));
            let padded = padded.ok_or_else(|| error!(MISMATCHING_SHAPE, "{name:?} is {ty}, which is too long"))?;
            check_type(input, &padded)?;
            shapes.insert(name.clone(), padded.shape);
        }
        for DeclaredTensor { name, .. } in inputs {
            ensure!(given.contains_key(name), UNIDENTIFIED_NAME, "the input {name:?} has no descriptor");
        }
        Ok(shapes)
    }
}

impl Code {
    fn from_model(
        host: Arc<HostManager>,
        model: Model,
        reader: Option<Reader>,
        sequence: Option<&Sequence>,
    ) -> Result<Self> {
        let inputs = model.inputs();
        check_sequence(sequence, &inputs)?;
        if inputs.iter().all(|input| fixed_shape(input).is_some()) {
            let network = model.compile(&host, Shapes::new(), model.read(reader))?;
            return Ok(Self::Compiled(vec![Variant { inputs, network }]));
        }
        model.check()?;
        let deferred = model.read(reader).collect::<Result<_>>()?;
        Ok(Self::Open(Box::new(OpenModel { host, model, inputs, deferred, networks: Mutex::default() })))
    }

    fn from_functions(
        host: &Arc<HostManager>,
        functions: Vec<Arc<dyn CompiledFunction>>,
        sequence: Option<&Sequence>,
    ) -> Result<Self> {
        let mut variants = Vec::new();
        for function in functions {
            let network = Network::add(host, Source::Compiled(function), NetworkOptions::default())?;
            variants.push(Variant { inputs: network.inputs().map(DeclaredTensor::from).collect(), network });
        }
        check_sequence(sequence, variants.iter().flat_map(|variant| &variant.inputs))?;
        Ok(Self::Compiled(variants))
    }
}

fn check_sequence<'a>(sequence: Option<&Sequence>, inputs: impl IntoIterator<Item = &'a DeclaredTensor>) -> Result<()> {
    let axes: Vec<&Dimension> = inputs.into_iter().flat_map(|input| input.shape.iter().flatten()).collect();
    let applies = sequence.is_none_or(|sequence| axes.iter().any(|axis| sequence.runs_along(axis)));
    ensure!(applies, INVALID_PROPERTY, "no input has an axis of the sequence's dimension or length");
    Ok(())
}

impl OpenModel {
    fn network(&self, shapes: Shapes) -> Result<Arc<Network>> {
        let mut networks = lock(&self.networks);
        let position = networks.iter().position(|(known, _)| *known == shapes);
        let network = match position.and_then(|position| networks.remove(position)) {
            Some((_, network)) => network,
            None => self.compile(shapes.clone())?,
        };
        networks.push_front((shapes, network.clone()));
        networks.truncate(KEPT_NETWORKS);
        Ok(network)
    }

    /// By now the standard has statuses only for faults of the shapes.
    fn compile(&self, shapes: Shapes) -> Result<Arc<Network>> {
        let network = self.model.compile(&self.host, shapes, self.deferred.iter().cloned().map(Ok));
        network.map_err(|error| match error.status {
            Status::INVALID_MODEL => Error { status: Status::MISMATCHING_SHAPE, ..error },
            Status::UNSUPPORTED_OPERATOR | Status::UNSUPPORTED_ATTRIBUTE | Status::UNSUPPORTED_DATATYPE => {
                Error { status: Status::UNSUPPORTED_SHAPE, ..error }
            }
            _ => error,
        })
    }
}
