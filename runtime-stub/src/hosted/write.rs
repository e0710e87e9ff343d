//! Writes an image as a block stream.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::block::{self, kind};
use crate::record::{self, Appended, List, encode, encode_list};
use crate::{
    Bound, Category, FixedInput, Function, HigherLevel, ImageParts, KernelInfo, Length, Processor, SizeRange, Symbol,
};

impl ImageParts {
    /// Writes the image as a block stream. The same image always gives the same bytes.
    pub fn write_to(&self, mut writer: impl Write) -> io::Result<()> {
        let blocks = self.blocks();
        for (header, (_, payload)) in block::headers(&blocks).zip(&blocks) {
            writer.write_all(&header)?;
            writer.write_all(payload)?;
        }
        writer.flush()
    }

    /// The stream in three parts: what comes before the weights, those themselves, and what follows.
    pub(super) fn into_pieces(self) -> [Vec<u8>; 3] {
        let blocks = self.blocks();
        let [mut before, mut after] = [Vec::new(), Vec::new()];
        let mut side = &mut before;
        for (header, (kind, payload)) in block::headers(&blocks).zip(&blocks) {
            side.extend(header);
            match *kind {
                kind::WEIGHTS => side = &mut after,
                _ => side.extend_from_slice(payload),
            }
        }
        [before, self.weights, after]
    }

    fn blocks(&self) -> Vec<(u16, Cow<'_, [u8]>)> {
        let mut blocks = vec![(kind::TARGET, target(self.processor, &self.triple).into())];
        blocks.extend(self.functions.iter().map(|each| (kind::FUNCTION, function(each).into())));
        blocks.push((kind::CODE, Cow::Borrowed(&self.code[..])));
        blocks.push((kind::WEIGHTS, Cow::Borrowed(&self.weights[..])));
        blocks.extend(all_trace_names(&self.functions).map(|names| (kind::TRACE_NAMES, names.into())));
        let fixed = (0..).zip(&self.functions).map(|(index, each)| (index, &each.bundle.fixed_inputs));
        let fixed = fixed.filter(|(_, inputs)| !inputs.is_empty());
        blocks.extend(fixed.map(|(index, inputs)| (kind::FIXED_INPUTS, fixed_inputs(index, inputs).into())));
        blocks.extend((0..).zip(&self.functions).flat_map(classes).map(|names| (kind::CLASSES, names.into())));
        for HigherLevel { features, functions } in &self.higher_levels {
            blocks.push((kind::LEVEL, encode(record::Level { features: features.bits() }).into()));
            blocks.extend(functions.iter().map(|each| (kind::LEVEL_FUNCTION, function(each).into())));
            blocks.extend(all_trace_names(functions).map(|names| (kind::LEVEL_TRACE_NAMES, names.into())));
        }
        blocks.push((kind::END, Cow::default()));
        blocks
    }
}

fn target(Processor { architecture, convention, features }: Processor, triple: &str) -> Vec<u8> {
    let architecture = architecture as u8;
    let convention = convention as u8;
    encode(record::Target { architecture, convention, features: features.bits(), triple })
}

fn function(Function { name, entry, traced_entry, bundle, kernels: _ }: &Function) -> Vec<u8> {
    encode(record::Function {
        name,
        entry: *entry,
        traced_entry: *traced_entry,
        weights_size: bundle.weights_size,
        workspace_size: bundle.workspace_size,
        thread_workspace_size: bundle.thread_workspace_size,
        peak_live_size: bundle.peak_live_size,
        stack_size: bundle.stack_size,
        symbols: List(&encode_list(bundle.symbols.iter().map(symbol))),
        sizes: Appended((!bundle.sizes.is_empty()).then_some(List(&encode_list(bundle.sizes.iter().map(size_range))))),
    })
}

fn size_range(SizeRange { name, low, high }: &SizeRange) -> Vec<u8> {
    encode(record::SizeRange { name, low: *low as u64, high: *high as u64 })
}

fn symbol(symbol: &Symbol) -> Vec<u8> {
    let bound = |&Bound { axis, count }| encode(record::Bound { axis, count });
    let lengths = |lengths: &[Length]| encode_list(lengths.iter().map(|length| encode(&length.encode()[..])));
    let update = record::Update { next_lengths: List(&lengths(&symbol.next_lengths)), keeps_past: symbol.keeps_past };
    let has_update = symbol.grows() || symbol.keeps_past;
    let mut record = encode(record::Symbol {
        name: &symbol.name,
        category: match symbol.category {
            Category::State if symbol.grows() => record::GROWING_STATE,
            category => category as u8,
        },
        element: symbol.element as u8,
        shape: &symbol.shape.iter().flat_map(|length| length.to_le_bytes()).collect::<Vec<_>>(),
        offset: symbol.offset,
        size: symbol.size,
        bounds: List(&encode_list(symbol.bounds.iter().map(bound))),
        quantization: symbol.quantization.map(|quantization| (quantization.scale, quantization.zero_point)),
        lengths: Appended((has_update || !symbol.lengths.is_empty()).then_some(List(&lengths(&symbol.lengths)))),
    });
    record.extend(if has_update { encode(update) } else { Vec::new() });
    record
}

fn fixed_inputs(function: u32, inputs: &[FixedInput]) -> Vec<u8> {
    let input = |FixedInput { name, element, checksum }: &FixedInput| {
        encode(record::FixedInput { name, element: *element as u8, checksum: *checksum })
    };
    encode(record::FixedInputs { function, inputs: List(&encode_list(inputs.iter().map(input))) })
}

fn classes((function, owner): (u32, &Function)) -> impl Iterator<Item = Vec<u8>> {
    let named = (0..).zip(&owner.bundle.symbols).filter(|(_, each)| !each.classes.is_empty());
    named.map(move |(symbol, each)| {
        encode(record::Classes { function, symbol, names: List(&encode_list(each.classes.iter().map(encode))) })
    })
}

fn all_trace_names(functions: &[Function]) -> impl Iterator<Item = Vec<u8>> {
    let named = (0..).zip(functions).filter(|(_, each)| !each.kernels.is_empty());
    named.map(|(index, each)| trace_names(index, &each.kernels))
}

fn trace_names(function: u32, kernels: &[KernelInfo]) -> Vec<u8> {
    let kernel = |KernelInfo { name, nodes, operations }: &KernelInfo| {
        encode(record::Kernel { name, operations: *operations, nodes: List(&encode_list(nodes.iter().map(encode))) })
    };
    encode(record::TraceNames { function, kernels: List(&encode_list(kernels.iter().map(kernel))) })
}
