//! A small image to test with, and a second implementation of the framing, written from docs/stream.md.

use castnet_runtime_stub::{
    Architecture, Bound, Category, Convention, ElementType, Features, Function, HigherLevel, Image, ImageParts,
    KernelInfo, Length, LoadError, Model, Processor, Quantization, RuntimeBundle, SizeRange, Symbol, Term,
};

pub fn symbol(name: &str, category: Category, element: ElementType, shape: &[u64], offset: u64) -> Symbol {
    Symbol::new(name, category, element, shape.into(), offset)
}

/// `value` after a change, since only the crate itself can write these types out.
pub fn changed<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

pub fn function(name: &str, entry: u64, symbols: Vec<Symbol>) -> Function {
    let mut bundle = RuntimeBundle::default();
    bundle.weights_size = 4;
    bundle.workspace_size = 64;
    bundle.thread_workspace_size = 128;
    bundle.peak_live_size = 8;
    bundle.stack_size = 48;
    bundle.symbols = symbols;
    Function::new(name, entry, bundle)
}

/// An image that uses every field of the format but those of open sizes. Its code is never run.
pub fn sample() -> ImageParts {
    let quantization = Some(Quantization { scale: 0.5, zero_point: -3 });
    let bounds = vec![Bound { axis: 0, count: 2 }];
    let symbols = vec![
        changed(symbol("x", Category::Input, ElementType::I8, &[2, 3], 0), |symbol| symbol.quantization = quantization),
        changed(symbol("y", Category::Output, ElementType::F32, &[5], 1), |symbol| symbol.bounds = bounds),
        symbol("n", Category::Output, ElementType::I64, &[], 2),
        symbol("w", Category::Constant, ElementType::F32, &[], 0),
        symbol("é", Category::Activation, ElementType::F16, &[], 62),
    ];
    let mut main = function("main", 0, symbols);
    main.traced_entry = Some(4);
    main.kernels = vec![KernelInfo::new("add", vec!["a".into(), "b".into()], 7)];
    let processor =
        Processor { architecture: Architecture::Aarch64, convention: Convention::Standard, features: Features::NONE };
    let mut image = ImageParts::new("aarch64-unknown-none", processor);
    image.functions = vec![main];
    image.code = vec![1, 2, 3, 4, 5, 6, 7, 8];
    image.weights = vec![9, 10, 11, 12];
    image
}

/// The sample with a second level, which has its own entry, kernels and plan.
pub fn with_levels() -> ImageParts {
    let mut image = sample();
    let mut main = image.functions[0].clone();
    main.entry = 4;
    main.kernels[0].operations = 8;
    main.bundle.symbols.pop();
    image.higher_levels = vec![HigherLevel::new(Features::DOTPROD, vec![main])];
    image
}

pub fn length(terms: &[Term]) -> Length {
    Length::from_terms(terms.into()).unwrap()
}

/// The sample with a function of `x[rows, 3]` and `mask[rows + extra]` that gives `y[(rows + 1) / 2]`.
pub fn with_sizes() -> ImageParts {
    use Term::*;
    let open = |name, category, shape, offset, lengths: &[&[Term]]| {
        let lengths = lengths.iter().map(|terms| length(terms)).collect();
        changed(symbol(name, category, ElementType::I32, shape, offset), |symbol| symbol.lengths = lengths)
    };
    let symbols = vec![
        open("x", Category::Input, &[8, 3], 0, &[&[Size(0)], &[Constant(3)]]),
        open("mask", Category::Input, &[10], 1, &[&[Size(0), Size(1), Sum]]),
        symbol("sizes", Category::Sizes, ElementType::I64, &[2], 2),
        open("y", Category::Output, &[4], 3, &[&[Size(0), Constant(1), Sum, Constant(2), Quotient]]),
    ];
    let mut main = function("main", 0, symbols);
    main.bundle.sizes = vec![SizeRange::new("rows", 0, 8), SizeRange::new("extra", 2, 2)];
    changed(sample(), |image| image.functions = vec![main])
}

pub fn stream(image: &ImageParts) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.write_to(&mut bytes).unwrap();
    bytes
}

pub fn load(parts: ImageParts) -> Result<Model, LoadError> {
    // SAFETY: the only code that the tests run is that of `run.rs`, which keeps to its functions' descriptions.
    Model::from_image(unsafe { Image::from_parts(parts) })
}

#[derive(Clone)]
pub struct Block {
    pub kind: u16,
    pub flags: u16,
    pub payload: Vec<u8>,
}

pub fn frame(version: u32, blocks: &[Block]) -> Vec<u8> {
    let seal = |fields: Vec<u8>| [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat();
    let mut bytes = seal([&b"\x89CNB\r\n\x1a\n"[..], &version.to_le_bytes()].concat());
    for (index, Block { kind, flags, payload }) in (0u32..).zip(blocks) {
        let length = (payload.len() as u64).to_le_bytes();
        let checksum = crc32fast::hash(payload).to_le_bytes();
        let fields = [&kind.to_le_bytes()[..], &flags.to_le_bytes(), &index.to_le_bytes(), &length, &checksum];
        bytes.extend(seal(fields.concat()));
        bytes.resize(bytes.len().next_multiple_of(64), 0);
        bytes.extend(payload);
    }
    bytes
}

pub fn unframe(bytes: &[u8]) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut offset = 16;
    while offset < bytes.len() {
        let header = &bytes[offset..];
        let start = (offset + 24).next_multiple_of(64);
        offset = start + usize::from_le_bytes(header[8..16].try_into().unwrap());
        let half = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
        blocks.push(Block { kind: half(0), flags: half(2), payload: bytes[start..offset].into() });
    }
    blocks
}
