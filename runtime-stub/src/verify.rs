//! The rules that a stream's records must keep. The code itself is taken on trust.
//!
//! - There is a function, and no two have one name.
//! - Entries are addresses of instructions inside the code.
//! - A function's weights lie inside the stream's.
//! - Symbols come in order: inputs and state, the array of sizes, then outputs, then the rest.
//! - A tensor of `io` has its position as its offset, and exactly the size that its shape and type give.
//! - Constants lie inside the weights, and activations inside the workspace. Packing may pad them.
//! - A bound is on an axis of an output, and its count is an output of one `i64`.
//! - No range is empty or negative. A function with ranges has one array of sizes, with an `i64` for each.
//! - A tensor of `io` has a length for every axis or for none, and each is one expression of those sizes.
//! - State that grows has such lengths for after a run too, which only a reader with `std` checks.

use crate::length::is_expression;
use crate::{Category, ElementType, FunctionView, Stream, StreamError, SymbolView, record};

fn require(rule_holds: bool, fault: &'static str) -> Result<(), StreamError> {
    if rule_holds { Ok(()) } else { Err(StreamError::Malformed(fault)) }
}

pub(crate) fn stream(mut stream: Stream) -> Result<(), StreamError> {
    loop {
        level(&stream)?;
        if !stream.advance()? {
            return Ok(());
        }
    }
}

fn level(stream: &Stream) -> Result<(), StreamError> {
    let mut count = 0;
    for decoded in stream.decode_functions() {
        let decoded = decoded?;
        let unique = stream.functions().take(count).all(|earlier| earlier.name() != decoded.name());
        require(unique, "two functions have one name")?;
        function(stream, &decoded)?;
        count += 1;
    }
    require(count > 0, "it has no function")
}

fn function(stream: &Stream, function: &FunctionView) -> Result<(), StreamError> {
    let record = &function.record;
    let architecture = stream.processor().architecture;
    let is_instruction = |entry: u64| entry < stream.code().len() as u64 && architecture.is_aligned(entry);
    let entries_fit = is_instruction(record.entry) && record.traced_entry.is_none_or(is_instruction);
    require(entries_fit, "an entry is not an instruction of the code")?;
    require(record.weights_size <= stream.weights().len() as u64, "a function needs more weights than there are")?;

    let size_count = ranges(function)?;
    let mut lacks_sizes = size_count > 0;
    let mut previous_group = 0;
    for (position, symbol) in (0..).zip(function.decode_symbols()) {
        let symbol = symbol?;
        let (group, region) = match symbol.category {
            Category::Input | Category::State => (0, None),
            Category::Sizes => (1, None),
            Category::Output => (2, None),
            Category::Constant => (3, Some(record.weights_size)),
            Category::Activation => (3, Some(record.workspace_size)),
        };
        require(group >= previous_group, "the symbols are out of order")?;
        previous_group = group;
        if let Some(region) = region {
            let inside = symbol.offset.checked_add(symbol.size).is_some_and(|end| end <= region);
            require(inside, "a symbol lies outside the weights or the workspace")?;
        } else {
            require(symbol.offset == position, "a tensor's offset is not its position in io")?;
            require(dense_size(&symbol) == Some(symbol.size), "a tensor's size does not match its shape")?;
        }
        if symbol.category == Category::Sizes {
            let holds_them = symbol.element == ElementType::I64 && symbol.size == 8 * u64::from(size_count);
            require(lacks_sizes && holds_them && symbol.lengths.0.is_empty(), WRONG_SIZES)?;
            lacks_sizes = false;
        }
        bounds(function, &symbol)?;
        lengths(symbol.lengths, if region.is_none() { symbol.shape().len() } else { 0 }, size_count)?;
    }
    require(!lacks_sizes, WRONG_SIZES)
}

const WRONG_SIZES: &str = "the sizes do not match their ranges";
const WRONG_LENGTHS: &str = "a tensor's lengths are not valid";

/// Gives their number.
fn ranges(function: &FunctionView) -> Result<u32, StreamError> {
    let mut count = 0;
    for range in function.record.sizes.list().items() {
        let record::SizeRange { low, high, .. } = range?;
        require(low <= high && high <= i64::MAX as u64, "a range is not valid")?;
        count += 1;
    }
    Ok(count)
}

fn lengths(list: record::List, axes: usize, size_count: u32) -> Result<(), StreamError> {
    let mut count = 0;
    for terms in list.items() {
        require(is_expression(terms?, size_count), WRONG_LENGTHS)?;
        count += 1;
    }
    require(count == 0 || count == axes, WRONG_LENGTHS)
}

/// Every level has the same functions. That matters to a [`Description`](crate::Description), which speaks for them all
/// through the lowest, so firmware is spared the code.
#[cfg(feature = "std")]
pub(crate) fn alike_levels(lowest: &Stream) -> Result<(), StreamError> {
    let is_alike = |level: Stream| {
        level.functions().count() == lowest.functions().count()
            && level.functions().zip(lowest.functions()).all(|(one, other)| are_alike(&one, &other))
    };
    require(lowest.levels().skip(1).all(is_alike), "the functions of two levels differ")
}

/// State grows just if it has lengths for after a run. A [`Session`](crate::Session) relies on that. A view gives no more
/// than the room whatever they are, so firmware is spared the code.
#[cfg(feature = "std")]
pub(crate) fn updates(stream: &Stream) -> Result<(), StreamError> {
    for function in stream.functions() {
        let size_count = ranges(&function)?;
        for symbol in function.symbols() {
            let record::Update { next_lengths, .. } = symbol.update()?;
            let has_both = !symbol.lengths.0.is_empty() && !next_lengths.0.is_empty();
            require(if symbol.grows() { has_both } else { next_lengths.0.is_empty() }, WRONG_LENGTHS)?;
            lengths(next_lengths, symbol.shape().len(), size_count)?;
        }
    }
    Ok(())
}

/// Whether a caller that knows only one of two functions can call the other.
#[cfg(feature = "std")]
fn are_alike<'a>(one: &FunctionView<'a>, other: &FunctionView<'a>) -> bool {
    let sizes = |function: &FunctionView| {
        [function.weights_size(), function.workspace_size(), function.thread_workspace_size(), function.stack_size()]
    };
    let tensor = |symbol: SymbolView| (symbol.category, symbol.element, symbol.size, symbol.grows());
    let update = |symbol: SymbolView<'a>| symbol.update().ok().map(|update| (update.next_lengths.0, update.keeps_past));
    one.name() == other.name()
        && one.record.traced_entry.is_some() == other.record.traced_entry.is_some()
        && sizes(one) == sizes(other)
        && one.sizes().eq(other.sizes())
        && one.io().map(tensor).eq(other.io().map(tensor))
        && one.io().zip(other.io()).all(|(one, other)| one.lengths.0 == other.lengths.0 && update(one) == update(other))
}

fn dense_size(symbol: &SymbolView) -> Option<u64> {
    symbol.shape().try_fold(symbol.element.size() as u64, u64::checked_mul)
}

fn bounds(function: &FunctionView, symbol: &SymbolView) -> Result<(), StreamError> {
    for bound in symbol.bounds.items() {
        let record::Bound { axis, count } = bound?;
        let on_an_output = symbol.category == Category::Output && (axis as usize) < symbol.shape().len();
        require(on_an_output, "a bound is not on an axis of an output")?;
        let counted = function.symbols().nth(count as usize).is_some_and(|count| {
            count.category == Category::Output && count.element == ElementType::I64 && count.size == 8
        });
        require(counted, "a bound's count is not an output of one i64")?;
    }
    Ok(())
}
