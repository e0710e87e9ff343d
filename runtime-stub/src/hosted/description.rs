//! Reads a stream into owned types. Nothing here asks whether this processor can run it.

use std::path::Path;

use super::length::Length;
use super::memory::Storage;
use crate::block::kind;
use crate::view::look_up;
use crate::{
    ElementType, FixedInput, Function, FunctionView, HigherLevel, Image, ImageParts, KernelInfo, LoadError, Processor,
    RuntimeBundle, SizeRange, Stream, StreamError, Symbol, SymbolView, bundle, record, verify,
};

/// All that a stream says, apart from its code and weights.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Description {
    /// The target triple, for messages.
    pub triple: String,
    /// The least that the code needs.
    pub processor: Processor,
    /// The functions for that processor. There is at least one.
    pub functions: Vec<Function>,
    /// The same functions for better processors, the best last.
    pub higher_levels: Vec<HigherLevel>,
    /// Bytes of code.
    pub code_size: u64,
    /// Bytes of weights.
    pub weights_size: u64,
}

impl Description {
    /// Verifies and describes the stream in a file, which may be for any processor.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Ok(Self::from_stream(&Storage::open(path.as_ref())?)?)
    }

    /// Verifies and describes a stream, which may be for any processor.
    pub fn from_stream(bytes: &[u8]) -> Result<Self, StreamError> {
        describe(bytes).map(|(_, description)| description)
    }

    /// What each level needs, and its functions, from the lowest to the best.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = (Processor, &[Function])> + Clone {
        bundle::levels(self.processor, &self.functions, &self.higher_levels)
    }
}

impl Image {
    /// Verifies and copies a stream, so that it can be run. [`ImageParts::from_stream`] only reads it, and is safe.
    ///
    /// # Safety
    ///
    /// As for [`Model::from_bytes`](crate::Model::from_bytes).
    pub unsafe fn from_stream(bytes: &[u8]) -> Result<Self, StreamError> {
        let parts = ImageParts::from_stream(bytes)?;
        // SAFETY: the caller vouches for the stream.
        Ok(unsafe { Self::from_parts(parts) })
    }
}

impl ImageParts {
    /// Verifies and copies a stream, which may be for any processor.
    pub fn from_stream(bytes: &[u8]) -> Result<Self, StreamError> {
        let (stream, Description { triple, processor, functions, higher_levels, .. }) = describe(bytes)?;
        Ok(Self {
            triple,
            processor,
            functions,
            higher_levels,
            code: stream.code().to_vec(),
            weights: stream.weights().to_vec(),
        })
    }

    /// What its stream would say.
    pub fn description(&self) -> Description {
        Description {
            triple: self.triple.clone(),
            processor: self.processor,
            functions: self.functions.clone(),
            higher_levels: self.higher_levels.clone(),
            code_size: self.code.len() as u64,
            weights_size: self.weights.len() as u64,
        }
    }
}

/// Parses bytes that hold one stream and nothing else.
pub(super) fn describe(bytes: &[u8]) -> Result<(Stream<'_>, Description), StreamError> {
    let stream = Stream::parse(bytes)?;
    if stream.size() != bytes.len() {
        return Err(StreamError::Malformed("bytes follow its end marker"));
    }
    verify::alike_levels(&stream)?;
    verify::updates(&stream)?;
    let higher = |level: Stream| -> Result<_, StreamError> {
        Ok(HigherLevel::new(level.processor().features, functions(&level, kind::LEVEL_TRACE_NAMES, &stream)?))
    };
    let description = Description {
        triple: stream.triple().into(),
        processor: stream.processor(),
        functions: functions(&stream, kind::TRACE_NAMES, &stream)?,
        higher_levels: stream.levels().skip(1).map(higher).collect::<Result<_, _>>()?,
        code_size: stream.code().len() as u64,
        weights_size: stream.weights().len() as u64,
    };
    Ok((stream, description))
}

/// The functions of `level`, whose kernels are in blocks of the kind `names`. Only the `lowest` has the fixed inputs
/// and the classes.
fn functions(level: &Stream, names: u16, lowest: &Stream) -> Result<Vec<Function>, StreamError> {
    let mut functions: Vec<_> = level.functions().map(function).collect();
    for payload in level.blocks.payloads(names) {
        let names: record::TraceNames = record::decode(payload)?;
        let named = functions.get_mut(names.function as usize);
        let named = named.ok_or(StreamError::Malformed("it has trace names for a function that it lacks"))?;
        named.kernels = names.kernels.items().map(|record| kernel(record?)).collect::<Result<_, _>>()?;
    }
    for payload in lowest.blocks.payloads(kind::FIXED_INPUTS) {
        let fixed: record::FixedInputs = record::decode(payload)?;
        let owner = functions.get_mut(fixed.function as usize);
        let owner = owner.ok_or(StreamError::Malformed("it has fixed inputs for a function that it lacks"))?;
        owner.bundle.fixed_inputs =
            fixed.inputs.items().map(|record| fixed_input(record?)).collect::<Result<_, _>>()?;
    }
    for payload in lowest.blocks.payloads(kind::CLASSES) {
        let classes: record::Classes = record::decode(payload)?;
        let owner = functions.get_mut(classes.function as usize);
        let symbol = owner.and_then(|owner| owner.bundle.symbols.get_mut(classes.symbol as usize));
        symbol.ok_or(StreamError::Malformed("it has classes for a tensor that it lacks"))?.classes =
            texts(classes.names)?;
    }
    Ok(functions)
}

fn function(view: FunctionView) -> Function {
    let record = view.record;
    Function {
        name: record.name.into(),
        entry: record.entry,
        traced_entry: record.traced_entry,
        bundle: RuntimeBundle {
            weights_size: record.weights_size,
            workspace_size: record.workspace_size,
            thread_workspace_size: record.thread_workspace_size,
            peak_live_size: record.peak_live_size,
            stack_size: record.stack_size,
            symbols: view.symbols().map(symbol).collect(),
            sizes: view.sizes().map(|size| SizeRange::new(size.name, size.low, size.high)).collect(),
            fixed_inputs: Vec::new(),
        },
        kernels: Vec::new(),
    }
}

fn symbol(view: SymbolView) -> Symbol {
    Symbol {
        name: view.name.into(),
        category: view.category,
        element: view.element,
        shape: view.shape().collect(),
        lengths: view.lengths().map(|terms| Length(terms.collect())).collect(),
        next_lengths: view.next_lengths().map(|terms| Length(terms.collect())).collect(),
        keeps_past: view.keeps_past(),
        offset: view.offset,
        size: view.size,
        bounds: view.bounds().collect(),
        quantization: view.quantization,
        classes: Vec::new(),
    }
}

fn fixed_input(record::FixedInput { name, element, checksum }: record::FixedInput) -> Result<FixedInput, StreamError> {
    Ok(FixedInput::new(name, look_up("element type", ElementType::ALL, element, |known| known as u8)?, checksum))
}

fn kernel(record::Kernel { name, operations, nodes }: record::Kernel) -> Result<KernelInfo, StreamError> {
    Ok(KernelInfo { name: name.into(), nodes: texts(nodes)?, operations })
}

fn texts(list: record::List) -> Result<Vec<String>, record::Undecodable> {
    list.items::<&str>().map(|text| text.map(String::from)).collect()
}
