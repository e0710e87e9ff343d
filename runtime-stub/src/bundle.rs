//! A compiled model in memory, as the compiler hands it over.

use std::ops::Deref;

use crate::{Bound, Category, ElementType, Features, Length, Processor, Quantization, SizeRange};

/// Position-independent code with its weights. The object, the stream and the JIT all hold the same image.
///
/// Safe code may run an image, so it gets one only from the compiler. It reads the fields of [`ImageParts`] through
/// the image, and cannot change them.
#[derive(Clone, Debug, PartialEq)]
pub struct Image(ImageParts);

impl Image {
    /// Vouches for `parts`, so that [`Model::from_image`](crate::Model::from_image) takes them.
    ///
    /// # Safety
    ///
    /// If the image is ever run, its code must do what its functions describe and nothing else, given its weights.
    /// That holds for what castnet compiled, if nobody has changed it.
    pub unsafe fn from_parts(parts: ImageParts) -> Self {
        Self(parts)
    }

    /// The parts, to be moved out or changed.
    pub fn into_parts(self) -> ImageParts {
        self.0
    }
}

impl Deref for Image {
    type Target = ImageParts;

    fn deref(&self) -> &ImageParts {
        &self.0
    }
}

/// What an [`Image`] holds, as plain data. It can be read, changed and written as a stream, but not run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ImageParts {
    /// The target triple, for messages.
    pub triple: String,
    /// The least that the code needs.
    pub processor: Processor,
    /// The functions for that processor, which share the code and the weights.
    pub functions: Vec<Function>,
    /// The same functions for better processors, the best last.
    pub higher_levels: Vec<HigherLevel>,
    /// Machine code that needs no relocation.
    pub code: Vec<u8>,
    /// The constants, packed for the kernels.
    pub weights: Vec<u8>,
}

impl ImageParts {
    /// The parts of an image for `processor`, with no functions, code or weights yet.
    pub fn new(triple: impl Into<String>, processor: Processor) -> Self {
        Self {
            triple: triple.into(),
            processor,
            functions: Vec::new(),
            higher_levels: Vec::new(),
            code: Vec::new(),
            weights: Vec::new(),
        }
    }

    /// What each level needs, and its functions, from the lowest to the best.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = (Processor, &[Function])> + Clone {
        levels(self.processor, &self.functions, &self.higher_levels)
    }
}

/// An image's functions for a processor that has more than the image needs. They have their own entries, kernels and
/// plans. Their names, tensors of `io` and sizes are those of the lowest level, and the sizes are enough for every level.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HigherLevel {
    /// The extensions that they need.
    pub features: Features,
    /// In the order of the lowest level's.
    pub functions: Vec<Function>,
}

impl HigherLevel {
    /// The level of these functions.
    pub fn new(features: Features, functions: Vec<Function>) -> Self {
        Self { features, functions }
    }
}

pub(crate) fn levels<'a>(
    lowest: Processor,
    functions: &'a [Function],
    higher: &'a [HigherLevel],
) -> impl DoubleEndedIterator<Item = (Processor, &'a [Function])> + Clone {
    let higher =
        higher.iter().map(move |level| (Processor { features: level.features, ..lowest }, &level.functions[..]));
    [(lowest, functions)].into_iter().chain(higher)
}

/// One entry point of an image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Function {
    /// Its name, unique in the image.
    pub name: String,
    /// The offset in the code of its [`Entry`](crate::abi::Entry).
    pub entry: u64,
    /// The offset of its [`TracedEntry`](crate::abi::TracedEntry), if it was instrumented.
    pub traced_entry: Option<u64>,
    /// Its memory.
    pub bundle: RuntimeBundle,
    /// Its kernels, in program order.
    pub kernels: Vec<KernelInfo>,
}

impl Function {
    /// A function that is not instrumented, and has no names for its kernels.
    pub fn new(name: impl Into<String>, entry: u64, bundle: RuntimeBundle) -> Self {
        Self { name: name.into(), entry, traced_entry: None, bundle, kernels: Vec::new() }
    }
}

/// All the memory that a function uses.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeBundle {
    /// Bytes of weights.
    pub weights_size: u64,
    /// Bytes of workspace for one thread.
    pub workspace_size: u64,
    /// Bytes of workspace for each further thread.
    pub thread_workspace_size: u64,
    /// The most workspace bytes that are live at once: a lower bound for `workspace_size`.
    pub peak_live_size: u64,
    /// The most stack that a call uses, apart from the pool's and the tracer's own.
    pub stack_size: u64,
    /// The tensors of `io` in order, then those in the weights and the workspace.
    pub symbols: Vec<Symbol>,
    /// The sizes that are chosen at run time, in the order of their array in `io`.
    pub sizes: Vec<SizeRange>,
    /// The model's inputs that are not in `io`, because their values are part of the code.
    pub fixed_inputs: Vec<FixedInput>,
}

/// An input that was fixed when the model was compiled, to a constant or to its default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FixedInput {
    /// The model's name for it.
    pub name: String,
    /// Its element type.
    pub element: ElementType,
    /// The CRC-32 of its shape, as a little-endian `u64` for each axis, and then of its elements.
    pub checksum: u32,
}

impl FixedInput {
    /// An input with this name, type and checksum.
    pub fn new(name: impl Into<String>, element: ElementType, checksum: u32) -> Self {
        Self { name: name.into(), element, checksum }
    }
}

impl RuntimeBundle {
    /// The caller's tensors, in the order of `io`: inputs and state, the array of sizes if there are any, then outputs.
    pub fn io(&self) -> &[Symbol] {
        &self.symbols[..self.symbols.partition_point(|symbol| symbol.category.is_io())]
    }

    /// The caller's tensors that a run reads: inputs and state.
    pub fn inputs(&self) -> &[Symbol] {
        let io = self.io();
        &io[..io.partition_point(|symbol| matches!(symbol.category, Category::Input | Category::State))]
    }

    /// Those of the [`inputs`](Self::inputs) that a run updates.
    pub fn state(&self) -> impl Iterator<Item = &Symbol> + Clone {
        self.inputs().iter().filter(|symbol| symbol.category == Category::State)
    }

    /// Whether any of its state [grows](Symbol::grows).
    pub fn has_growing_state(&self) -> bool {
        self.state().any(Symbol::grows)
    }

    /// The caller's tensors that a run only writes.
    pub fn outputs(&self) -> &[Symbol] {
        let io = self.io();
        &io[io.partition_point(|symbol| symbol.category != Category::Output)..]
    }

    /// The bytes of workspace for a run on `threads` threads, or `u64::MAX` if that overflows.
    pub fn workspace_size_for(&self, threads: usize) -> u64 {
        let further = threads.saturating_sub(1) as u64;
        self.workspace_size.saturating_add(self.thread_workspace_size.saturating_mul(further))
    }
}

/// A named tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Symbol {
    /// The model's name for it, which may hold any character.
    pub name: String,
    /// Where it lives.
    pub category: Category,
    /// Its element type.
    pub element: ElementType,
    /// Its shape, with the room of each open axis. Only the caller's tensors are sure to be row-major.
    pub shape: Vec<u64>,
    /// The real length of each axis, if it is in `io` and has an open one. It is dense at those lengths, unless it
    /// [grows](Self::grows).
    pub lengths: Vec<Length>,
    /// For state whose shape a run changes, the length of each axis after the run. Such state is not dense: at any
    /// lengths its elements lie where they would in a row-major tensor of the whole [`shape`](Self::shape).
    pub next_lengths: Vec<Length>,
    /// Whether it is state that only a first run fills and later ones at most append to, so that an earlier length gives
    /// back an earlier state.
    pub keeps_past: bool,
    /// Its position in `io`, or its byte offset in the weights or the workspace.
    pub offset: u64,
    /// Its size in bytes: the room, if it has an open axis.
    pub size: u64,
    /// The axes of an output whose length depends on the data.
    pub bounds: Vec<Bound>,
    /// How its integers stand for real numbers, if they do.
    pub quantization: Option<Quantization>,
    /// The names of the classes whose positions its integers are, or whose scores lie along its last axis, if the model says.
    pub classes: Vec<String>,
}

impl Symbol {
    /// A dense tensor with no open axes, bounds, quantization or classes.
    pub fn new(
        name: impl Into<String>,
        category: Category,
        element: ElementType,
        shape: Vec<u64>,
        offset: u64,
    ) -> Self {
        let size = shape.iter().fold(element.size() as u64, |size, &extent| size.saturating_mul(extent));
        Self {
            name: name.into(),
            category,
            element,
            shape,
            lengths: Vec::new(),
            next_lengths: Vec::new(),
            keeps_past: false,
            offset,
            size,
            bounds: Vec::new(),
            quantization: None,
            classes: Vec::new(),
        }
    }

    /// Whether it is the state of an imported model's random operators, whose value is their seed.
    pub fn is_random_state(&self) -> bool {
        (self.category, self.element) == (Category::State, ElementType::U64)
            && self.shape.is_empty()
            && self.name.trim_end_matches('_') == "random_state"
    }
}

/// What a trace or a report says about one kernel launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// Its kind and sizes, such as `matmul 49x512x4608`.
    pub name: String,
    /// The names of the model nodes that it computes.
    pub nodes: Vec<String>,
    /// Its arithmetic operations, a multiply-add counting as two.
    pub operations: u64,
}

impl KernelInfo {
    /// The description of a launch.
    pub fn new(name: impl Into<String>, nodes: Vec<String>, operations: u64) -> Self {
        Self { name: name.into(), nodes, operations }
    }
}
