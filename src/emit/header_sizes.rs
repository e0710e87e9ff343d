//! What the C header declares for a function with open sizes.

use std::fmt::{self, Formatter};

use castnet_runtime_stub::{Category, RuntimeBundle, SizeRange, Symbol};

use super::lengths::{self, Speller};
use super::names::{fields, parameters};
use crate::codegen::c::Literal;

/// The struct of sizes, and the macros of their ranges.
pub(super) fn declaration(f: &mut Formatter, bundle: &RuntimeBundle, prefix: &str) -> fmt::Result {
    let upper = prefix.to_ascii_uppercase();
    let fields = fields(&bundle.sizes);
    writeln!(f, "{}", lengths::C_ARITHMETIC)?;
    writeln!(f, "/* The sizes that are chosen at run time. Their address is the last of the inputs in `io`. */")?;
    writeln!(f, "typedef struct {prefix}_sizes {{")?;
    for (SizeRange { name, low, high, .. }, field) in bundle.sizes.iter().zip(&fields) {
        writeln!(f, "    int64_t {field}; /* {}: from {low} to {high} */", Literal(name))?;
    }
    writeln!(f, "}} {prefix}_sizes;\n")?;
    writeln!(f, "#define {upper}_SIZES_INDEX {}", bundle.inputs().len())?;
    writeln!(f, "#define {upper}_SIZE_COUNT {}", bundle.sizes.len())?;
    for (SizeRange { low, high, .. }, field) in bundle.sizes.iter().zip(&fields) {
        let stem = format!("{upper}_SIZE_{}", field.to_ascii_uppercase());
        writeln!(f, "#define {stem}_LOW {low}\n#define {stem}_HIGH {high}")?;
    }
    if bundle.has_growing_state() {
        growth_functions(f, bundle, prefix)?;
    }
    writeln!(
        f,
        "\n/* A tensor is dense at its real shape, which the functions below give. Its macros give its room. */\n"
    )
}

fn growth_functions(f: &mut Formatter, bundle: &RuntimeBundle, prefix: &str) -> fmt::Result {
    let fields = fields(&bundle.sizes);
    let field = |at: usize| format!("sizes->{}", fields[at]);
    write!(
        f,
        "
/* After a run that has succeeded, changes the lengths of the state to those that it has now. They begin at 0. */
static inline void {prefix}_advance({prefix}_sizes *sizes) {{
{advance}}}
",
        advance = lengths::c_advance(bundle, field),
    )
}

/// A tensor's shape for given sizes, and the elements and bytes of its buffer.
pub(super) fn tensor_functions(
    f: &mut Formatter,
    symbol: &Symbol,
    ranges: &[SizeRange],
    prefix: &str,
    parameter: &str,
) -> fmt::Result {
    let stem = format!("{prefix}_{parameter}");
    let sizes = format!("const {prefix}_sizes *sizes");
    let rank = symbol.shape.len();
    let fields = fields(ranges);
    if rank > 0 {
        writeln!(f, "static inline void {stem}_shape_for({sizes}, uint64_t *shape) {{\n    (void)sizes;")?;
        for (axis, length) in Speller::c(ranges, |at| format!("sizes->{}", fields[at])).axes(symbol).iter().enumerate()
        {
            writeln!(f, "    shape[{axis}] = {length};")?;
        }
        writeln!(f, "}}")?;
    }
    writeln!(f, "static inline size_t {stem}_length_for({sizes}) {{")?;
    if rank > 0 && !symbol.grows() {
        let axes: Vec<String> = (0..rank).map(|axis| format!("shape[{axis}]")).collect();
        writeln!(f, "    uint64_t shape[{rank}];\n    {stem}_shape_for(sizes, shape);")?;
        writeln!(f, "    return (size_t)({});\n}}", axes.join(" * "))?;
    } else {
        writeln!(f, "    (void)sizes;\n    return {};\n}}", symbol.shape.iter().product::<u64>())?;
    }
    let bytes = symbol.element.size();
    writeln!(f, "static inline size_t {stem}_size_for({sizes}) {{ return {stem}_length_for(sizes) * {bytes}; }}")
}

/// The `shape_for` of a `castnet_open_bundle`, and its `advance` if it has one.
pub(super) fn any_shape(f: &mut Formatter, bundle: &RuntimeBundle, prefix: &str) -> fmt::Result {
    let values: Vec<String> = (0..bundle.sizes.len()).map(|at| format!("values[{at}]")).collect();
    writeln!(f, "/* The real shape of io[tensor], for an array of sizes. */")?;
    writeln!(f, "static inline void {prefix}_shape_for(const int64_t *values, size_t tensor, uint64_t *shape) {{")?;
    writeln!(
        f,
        "    const {prefix}_sizes sizes = {{{}}};\n    (void)sizes;\n    switch (tensor) {{",
        values.join(", ")
    )?;
    for (symbol, parameter) in bundle.io().iter().zip(parameters(bundle.io())) {
        let position = symbol.offset;
        if symbol.category == Category::Sizes {
            writeln!(f, "    case {position}: shape[0] = {}; break;", bundle.sizes.len())?;
        } else if !symbol.shape.is_empty() {
            writeln!(f, "    case {position}: {prefix}_{parameter}_shape_for(&sizes, shape); break;")?;
        }
    }
    writeln!(f, "    default: break;\n    }}\n}}\n")?;
    if !bundle.has_growing_state() {
        return Ok(());
    }
    let advance = lengths::c_advance(bundle, |at| values[at].clone());
    writeln!(f, "/* {prefix}_advance, for an array of sizes. */")?;
    writeln!(f, "static inline void {prefix}_advance_values(int64_t *values) {{\n{advance}}}\n")
}

/// The end of `NAME_bundle`, where `fixed` initializes the `castnet_bundle`.
pub(super) fn open_bundle(f: &mut Formatter, bundle: &RuntimeBundle, prefix: &str, fixed: &str) -> fmt::Result {
    let ranges = &bundle.sizes;
    let advance = if bundle.has_growing_state() { format!("{prefix}_advance_values") } else { "NULL".to_owned() };
    writeln!(f, "    static const castnet_range ranges[] = {{")?;
    for SizeRange { name, low, high, .. } in ranges {
        writeln!(f, "        {{{}, {low}, {high}}},", Literal(name))?;
    }
    writeln!(f, "    }};")?;
    writeln!(
        f,
        "    static const castnet_open_bundle whole = {{{fixed}, {}, ranges, {prefix}_shape_for, {advance}}};",
        ranges.len()
    )?;
    writeln!(f, "    return &whole.bundle;\n}}\n")
}
