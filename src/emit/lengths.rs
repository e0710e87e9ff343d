//! The real lengths of axes as source text, which C and Rust spell alike.
//!
//! The text calls `max`, `clamp`, `quotient` and `remainder` behind a prefix. `lengths.h` defines them for C.

use std::collections::BTreeSet;

use castnet_runtime_stub::{Length, RuntimeBundle, SizeRange, Symbol, Term};

/// What the text for C calls.
pub(super) const C_ARITHMETIC: &str = include_str!("lengths.h");

/// How a language reads a function's sizes.
pub(super) struct Speller<'a> {
    ranges: &'a [SizeRange],
    prefix: &'static str,
    /// Each size as the caller has it, which need not be in range.
    given: Vec<String>,
    /// The function that brings that into its range, as an `i64`. There, the sizes overflow nothing.
    within: &'static str,
    /// The text before and after an `i64`, that gives it the type of an axis.
    cast: [&'static str; 2],
}

impl<'a> Speller<'a> {
    /// Axes are `uint64_t`.
    pub fn c(ranges: &'a [SizeRange], given: impl Fn(usize) -> String) -> Self {
        let given = (0..ranges.len()).map(given).collect();
        Self { ranges, prefix: "castnet_", given, within: "clamp", cast: ["(uint64_t)", ""] }
    }

    /// Axes are `usize`.
    pub fn rust(ranges: &'a [SizeRange], given: impl Fn(usize) -> String) -> Self {
        let given = (0..ranges.len()).map(given).collect();
        Self { ranges, prefix: "Self::", given, within: "within", cast: ["", " as usize"] }
    }

    /// An expression for each axis of `symbol`.
    pub fn axes(&self, symbol: &Symbol) -> Vec<String> {
        let axis = |(axis, &room): (usize, &u64)| match symbol.open_length(axis) {
            Some(length) => format!("{}{}{}", self.cast[0], self.length(length, room), self.cast[1]),
            None => room.to_string(),
        };
        symbol.shape.iter().enumerate().map(axis).collect()
    }

    /// Each size that a run changes, with the `i64`s that the axes of that length have next. Those should be equal.
    pub fn next_sizes(&self, bundle: &RuntimeBundle) -> Vec<(usize, Vec<String>)> {
        let next = |size: usize| {
            let axes = || state_axes(bundle).filter(|axis| axis.size == size);
            let changes = axes().any(|axis| axis.next.as_size() != Some(size));
            changes.then(|| (size, distinct(axes().map(|axis| self.length(axis.next, axis.room)))))
        };
        (0..self.ranges.len()).filter_map(next).collect()
    }

    /// The condition that state that grows has no room for a run.
    pub fn is_full(&self, bundle: &RuntimeBundle) -> String {
        let growing = state_axes(bundle).filter(|axis| axis.next.as_size() != Some(axis.size));
        let tests = growing.flat_map(|StateAxis { size, next, room }| {
            let is_at_end = (room > self.ranges[size].high as u64)
                .then(|| format!("({0} > {1} && {0} <= {room})", self.given[size], self.ranges[size].high));
            is_at_end.into_iter().chain([format!("{} > {room}", self.length(next, room + 1))])
        });
        distinct(tests).join(" || ")
    }

    /// A call that gives an `i64` from 0 to `most`.
    fn length(&self, length: &Length, most: u64) -> String {
        let Self { ranges, prefix, given, within, .. } = self;
        // With each text goes whether it needs parentheses beside an operator.
        let spell = |term: Term, operands: &[(String, bool)]| {
            let enclosed =
                |(text, is_loose): &(String, bool)| if *is_loose { format!("({text})") } else { text.clone() };
            let infix = |sign: &str| (format!("{} {sign} {}", enclosed(&operands[0]), enclosed(&operands[1])), true);
            let call = |name: &str, second: &str| (format!("{prefix}{name}({}, {second})", operands[0].0), false);
            match term {
                Term::Constant(value) => (value.to_string(), false),
                Term::Size(position) => {
                    let SizeRange { low, high, .. } = &ranges[position as usize];
                    (format!("{prefix}{within}({}, {low}, {high})", given[position as usize]), false)
                }
                Term::AtLeastZero => call("max", "0"),
                Term::Sum => infix("+"),
                Term::Difference => infix("-"),
                Term::Product => infix("*"),
                Term::Quotient => call("quotient", &operands[1].0),
                Term::Remainder => call("remainder", &operands[1].0),
            }
        };
        format!("{prefix}clamp({}, 0, {most})", length.fold(spell).0)
    }
}

/// An axis of state, whose length is a size alone.
struct StateAxis<'a> {
    size: usize,
    next: &'a Length,
    room: u64,
}

fn state_axes(bundle: &RuntimeBundle) -> impl Iterator<Item = StateAxis<'_>> {
    bundle.state().flat_map(|symbol| {
        symbol.lengths.iter().enumerate().filter_map(|(axis, length)| {
            Some(StateAxis {
                size: length.as_size()?,
                next: symbol.next_length(axis).unwrap_or(length),
                room: symbol.shape[axis],
            })
        })
    })
}

fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    texts.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The statements of C that change each size that `place` names to its value for the next run. Axes that then differ make it
/// negative, which that run refuses.
pub(super) fn c_advance(bundle: &RuntimeBundle, place: impl Fn(usize) -> String) -> String {
    let sizes = Speller::c(&bundle.sizes, &place).next_sizes(bundle);
    let compute = |(size, values): &(usize, Vec<String>)| {
        let agree: String = values[1..].iter().map(|other| format!("{other} != {} ? -1 : ", values[0])).collect();
        format!("    const int64_t next_{size} = {agree}{};\n", values[0])
    };
    let store = |(size, _): &(usize, _)| format!("    {} = next_{size};\n", place(*size));
    sizes.iter().map(compute).chain(sizes.iter().map(store)).collect()
}
