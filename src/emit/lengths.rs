//! The real lengths of axes as source text, which C and Rust spell alike.
//!
//! The text calls `max`, `clamp`, `quotient` and `remainder` behind a prefix. `lengths.h` defines them for C.

use castnet_runtime_stub::{SizeRange, Symbol, Term};

/// What [`in_c`] calls.
pub(super) const C_ARITHMETIC: &str = include_str!("lengths.h");

/// An expression of type `uint64_t` for each axis. `size` reads the size at a position, which need not be in range.
pub(super) fn in_c(symbol: &Symbol, ranges: &[SizeRange], size: impl Fn(usize) -> String) -> Vec<String> {
    // Within their ranges, the sizes overflow nothing.
    let size = |at: usize| format!("castnet_clamp({}, {}, {})", size(at), ranges[at].low, ranges[at].high);
    axes(symbol, "castnet_", size, |length| format!("(uint64_t){length}"))
}

/// A number for each fixed axis, and for each open one what `cast` makes of a call that gives an `i64`.
pub(super) fn axes(
    symbol: &Symbol,
    prefix: &str,
    size: impl Fn(usize) -> String,
    cast: impl Fn(String) -> String,
) -> Vec<String> {
    // With each text goes whether it needs parentheses beside an operator.
    let spell = |term: Term, operands: &[(String, bool)]| {
        let enclosed = |(text, is_loose): &(String, bool)| if *is_loose { format!("({text})") } else { text.clone() };
        let infix = |sign: &str| (format!("{} {sign} {}", enclosed(&operands[0]), enclosed(&operands[1])), true);
        let call = |name: &str, second: &str| (format!("{prefix}{name}({}, {second})", operands[0].0), false);
        match term {
            Term::Constant(value) => (value.to_string(), false),
            Term::Size(position) => (size(position as usize), false),
            Term::AtLeastZero => call("max", "0"),
            Term::Sum => infix("+"),
            Term::Difference => infix("-"),
            Term::Product => infix("*"),
            Term::Quotient => call("quotient", &operands[1].0),
            Term::Remainder => call("remainder", &operands[1].0),
        }
    };
    let axis = |(axis, room): (usize, &u64)| match symbol.open_length(axis) {
        Some(length) => cast(format!("{prefix}clamp({}, 0, {room})", length.fold(spell).0)),
        None => room.to_string(),
    };
    symbol.shape.iter().enumerate().map(axis).collect()
}
