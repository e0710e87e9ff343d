//! A stream read in place, with no allocator.
//!
//! [`Stream::parse`] decodes and verifies every record once. The iterators decode them again, and so cannot fail.

use core::fmt;

use crate::block::{Reader, kind};
use crate::length::{self, Term};
use crate::record::{self, List, Undecodable};
use crate::{
    Architecture, Bound, Category, Convention, ElementType, Features, Level, Processor, Quantization, StreamError,
    verify,
};

/// A verified block stream, borrowed from its bytes. It may be for any processor.
///
/// It may hold code for several [levels](Self::levels), and shows one of them: at first the lowest.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    /// At the first block of the level that it shows.
    pub(crate) blocks: Reader<'a>,
    /// The kind of that level's functions.
    function_kind: u16,
    /// The extensions that a load may use.
    pub(crate) allowed: Features,
    size: usize,
    triple: &'a str,
    processor: Processor,
    code: &'a [u8],
    weights: &'a [u8],
}

impl<'a> Stream<'a> {
    /// Checks every checksum and record. Bytes after the end marker are ignored, so a whole flash partition will do.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, StreamError> {
        let blocks = Reader::new(bytes)?;
        let mut reader = blocks;
        let mut target = None;
        let mut code = None;
        let mut weights = None;
        loop {
            let block = reader.read()?;
            block.check_payload()?;
            let slot = match block.kind {
                kind::TARGET => &mut target,
                kind::CODE => &mut code,
                kind::WEIGHTS => &mut weights,
                kind::FUNCTION | kind::TRACE_NAMES | kind::FIXED_INPUTS | kind::CLASSES => continue,
                kind::LEVEL | kind::LEVEL_FUNCTION | kind::LEVEL_TRACE_NAMES => continue,
                kind::END => break,
                _ if block.optional => continue,
                unknown => return Err(StreamError::UnknownBlock(unknown)),
            };
            if slot.replace(block.payload).is_some() {
                return Err(StreamError::Malformed("it has two blocks of target, code or weights"));
            }
        }
        let (Some(target), Some(code), Some(weights)) = (target, code, weights) else {
            return Err(StreamError::Malformed("it lacks its target, code or weights"));
        };
        let record::Target { architecture, convention, features, triple } = record::decode(target)?;
        let processor = Processor {
            architecture: look_up("architecture", Architecture::ALL, architecture, |known| known as u8)?,
            convention: look_up("calling convention", Convention::ALL, convention, |known| known as u8)?,
            features: Features::from_bits(features),
        };
        let stream = Self {
            blocks,
            function_kind: kind::FUNCTION,
            allowed: Features::from_bits(u64::MAX),
            size: reader.offset(),
            triple,
            processor,
            code,
            weights,
        };
        verify::stream(stream)?;
        Ok(stream)
    }

    /// The bytes that the stream takes, up to and including its end marker.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The target triple, for messages.
    pub fn triple(&self) -> &'a str {
        self.triple
    }

    /// This stream, and then the same showing each higher level in turn. The functions of all levels have the same
    /// names, tensors of `io` and sizes.
    pub fn levels(&self) -> impl Iterator<Item = Self> + use<'a> {
        core::iter::successors(Some(*self), |&(mut level)| level.advance().ok()?.then_some(level))
    }

    /// The same stream, of which a load uses no code above `level`.
    pub fn limited_to(self, level: Level) -> Result<Self, StreamError> {
        Ok(Self { allowed: level.as_limit_on(self.processor)?, ..self })
    }

    /// Shows the next level, and says whether there was one. It works in place, since copies cost firmware much code.
    pub(crate) fn advance(&mut self) -> Result<bool, StreamError> {
        let Some(payload) = self.blocks.next_level() else { return Ok(false) };
        self.processor.features = Features::from_bits(record::decode::<record::Level>(payload)?.features);
        self.function_kind = kind::LEVEL_FUNCTION;
        Ok(true)
    }

    /// What the code of the level that it shows needs.
    pub fn processor(&self) -> Processor {
        self.processor
    }

    /// The machine code, which needs no relocation.
    pub fn code(&self) -> &'a [u8] {
        self.code
    }

    /// The constants, packed for the kernels.
    pub fn weights(&self) -> &'a [u8] {
        self.weights
    }

    /// The functions. There is at least one.
    pub fn functions(&self) -> impl Iterator<Item = FunctionView<'a>> + Clone + use<'a> {
        self.decode_functions().map_while(Result::ok)
    }

    /// The function with this name.
    pub fn function(&self, name: &str) -> Option<FunctionView<'a>> {
        self.functions().find(|function| function.name() == name)
    }

    pub(crate) fn decode_functions(
        &self,
    ) -> impl Iterator<Item = Result<FunctionView<'a>, Undecodable>> + Clone + use<'a> {
        self.blocks.payloads(self.function_kind).map(|bytes| Ok(FunctionView { record: record::decode(bytes)? }))
    }
}

impl fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("triple", &self.triple).field("size", &self.size).finish_non_exhaustive()
    }
}

pub(crate) fn look_up<T: Copy>(
    field: &'static str,
    all: &[T],
    code: u8,
    code_of: impl Fn(T) -> u8,
) -> Result<T, StreamError> {
    all.iter().copied().find(|&known| code_of(known) == code).ok_or(StreamError::UnknownValue { field, code })
}

/// One function of a [`Stream`], with the sizes and symbols of its memory.
#[derive(Clone, Copy, Debug)]
pub struct FunctionView<'a> {
    pub(crate) record: record::Function<'a>,
}

impl<'a> FunctionView<'a> {
    /// Its name, unique in the stream.
    pub fn name(&self) -> &'a str {
        self.record.name
    }

    /// Bytes of weights.
    pub fn weights_size(&self) -> u64 {
        self.record.weights_size
    }

    /// Bytes of workspace for one thread.
    pub fn workspace_size(&self) -> u64 {
        self.record.workspace_size
    }

    /// Bytes of workspace for each further thread.
    pub fn thread_workspace_size(&self) -> u64 {
        self.record.thread_workspace_size
    }

    /// The most stack that a call uses, apart from the pool's and the tracer's own.
    pub fn stack_size(&self) -> u64 {
        self.record.stack_size
    }

    /// The tensors of `io` in order, then those in the weights and the workspace.
    pub fn symbols(&self) -> impl Iterator<Item = SymbolView<'a>> + Clone + use<'a> {
        self.decode_symbols().map_while(Result::ok)
    }

    /// The caller's tensors, in the order of `io`: inputs and state, the array of sizes if there are any, then outputs.
    pub fn io(&self) -> impl Iterator<Item = SymbolView<'a>> + Clone + use<'a> {
        self.symbols().take_while(|symbol| symbol.category.is_io())
    }

    /// The sizes that are chosen at run time, in the order of their array in `io`.
    pub fn sizes(&self) -> impl Iterator<Item = SizeRangeView<'a>> + Clone + use<'a> {
        let view = |record::SizeRange { name, low, high }| SizeRangeView { name, low: low as i64, high: high as i64 };
        self.record.sizes.list().items().map_while(Result::ok).map(view)
    }

    pub(crate) fn decode_symbols(&self) -> impl Iterator<Item = Result<SymbolView<'a>, StreamError>> + Clone + use<'a> {
        self.record.symbols.records().map(|record| SymbolView::new(record?))
    }
}

/// A size of a [`FunctionView`] that is chosen at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SizeRangeView<'a> {
    /// The model's name for it, which may hold any character.
    pub name: &'a str,
    /// Its least value, which is not negative.
    pub low: i64,
    /// Its greatest value.
    pub high: i64,
}

/// A named tensor of a [`FunctionView`].
#[derive(Clone, Copy, Debug)]
pub struct SymbolView<'a> {
    /// The model's name for it, which may hold any character.
    pub name: &'a str,
    /// Where it lives.
    pub category: Category,
    /// Its element type.
    pub element: ElementType,
    /// Its position in `io`, or its byte offset in the weights or the workspace.
    pub offset: u64,
    /// Its size in bytes: the room, if it has an open axis.
    pub size: u64,
    /// How its integers stand for real numbers, if they do.
    pub quantization: Option<Quantization>,

    shape: &'a [[u8; 8]],
    pub(crate) bounds: List<'a>,
    pub(crate) lengths: List<'a>,
    record: &'a [u8],
    grows: bool,
}

impl<'a> SymbolView<'a> {
    fn new(record: &'a [u8]) -> Result<Self, StreamError> {
        let record::Symbol { name, category, element, shape, offset, size, bounds, quantization, lengths } =
            record::decode(record)?;

        let (shape, []) = shape.as_chunks() else {
            return Err(StreamError::Malformed("a shape is not a whole number of axes"));
        };
        let grows = category == record::GROWING_STATE;

        let category = if grows { Category::State as u8 } else { category };
        let category = look_up("symbol category", Category::ALL, category, |known| known as u8)?;
        let element = look_up("element type", ElementType::ALL, element, |known| known as u8)?;
        let quantization = quantization.map(|(scale, zero_point)| Quantization { scale, zero_point });
        Ok(Self {
            name,
            category,
            element,
            offset,
            size,
            quantization,
            shape,
            bounds,
            lengths: lengths.list(),
            record,
            grows,
        })
    }

    /// The length of each axis: the room, if it is open.
    pub fn shape(&self) -> impl ExactSizeIterator<Item = u64> + Clone + use<'a> {
        self.shape.iter().map(|&length| u64::from_le_bytes(length))
    }

    /// Its real shape for these [sizes](FunctionView::sizes), which is never more than [`shape`](Self::shape).
    pub fn shape_for<'s>(&self, sizes: &'s [i64]) -> impl ExactSizeIterator<Item = u64> + Clone + use<'a, 's> {
        self.evaluate(self.lengths, sizes)
    }

    /// Whether it is state whose shape a run changes. Such state is not dense: at any lengths its elements lie where they
    /// would in a row-major tensor of the whole [`shape`](Self::shape).
    pub fn grows(&self) -> bool {
        self.grows
    }

    /// Whether it is state that only a first run fills and later ones at most append to, so that an earlier length gives
    /// back an earlier state.
    pub fn keeps_past(&self) -> bool {
        self.update().is_ok_and(|update| update.keeps_past)
    }

    pub(crate) fn update(&self) -> Result<record::Update<'a>, Undecodable> {
        record::Update::after_symbol(self.record)
    }

    /// Its real shape after a run with these sizes.
    pub fn next_shape_for<'s>(&self, sizes: &'s [i64]) -> impl ExactSizeIterator<Item = u64> + Clone + use<'a, 's> {
        self.evaluate(if self.grows() { self.update().unwrap_or_default().next_lengths } else { self.lengths }, sizes)
    }

    fn evaluate<'s>(
        &self,
        lengths: List<'a>,
        sizes: &'s [i64],
    ) -> impl ExactSizeIterator<Item = u64> + Clone + use<'a, 's> {
        let mut lengths = expressions(lengths);
        self.shape().map(move |room| lengths.next().map_or(room, |terms| length::evaluate(terms, sizes, room)))
    }

    /// The bytes that its buffer has for these sizes: never more than [`size`](Self::size), and that if it [grows](Self::grows).
    pub fn size_for(&self, sizes: &[i64]) -> u64 {
        if self.lengths.0.is_empty() || self.grows() {
            return self.size;
        }
        self.shape_for(sizes).fold(self.element.size() as u64, u64::saturating_mul)
    }

    /// The real length of each axis, as the terms of an expression. A tensor with no open axis has none.
    pub fn lengths(&self) -> impl Iterator<Item = impl Iterator<Item = Term> + use<'a>> + Clone + use<'a> {
        expressions(self.lengths)
    }

    /// The same after a run, if it [grows](Self::grows).
    pub fn next_lengths(&self) -> impl Iterator<Item = impl Iterator<Item = Term> + use<'a>> + Clone + use<'a> {
        expressions(self.update().unwrap_or_default().next_lengths)
    }

    /// The axes whose length depends on the data.
    pub fn bounds(&self) -> impl Iterator<Item = Bound> + Clone + use<'a> {
        self.bounds.items().map_while(Result::ok).map(|record::Bound { axis, count }| Bound { axis, count })
    }
}

fn expressions<'a>(lengths: List<'a>) -> impl Iterator<Item = impl Iterator<Item = Term> + use<'a>> + Clone + use<'a> {
    let terms = |bytes: &'a [u8]| bytes.as_chunks().0.iter().map_while(Term::decode);
    lengths.items().map_while(Result::ok).map(terms)
}
