//! What the Rust bindings declare for a function with open sizes.

use std::fmt::{self, Formatter};

use castnet_runtime_stub::{Category, RuntimeBundle, SizeRange};

use super::lengths::Speller;
use super::names::{fields, parameters};

const ARITHMETIC: &str = "\
    const fn within(size: usize, low: usize, high: usize) -> i64 {
        (if size < low { low } else if size > high { high } else { size }) as i64
    }

    const fn max(a: i64, b: i64) -> i64 {
        if a > b { a } else { b }
    }

    const fn clamp(a: i64, low: i64, high: i64) -> i64 {
        if a > high { high } else { Self::max(a, low) }
    }

    const fn quotient(a: i64, b: i64) -> i64 {
        a.div_euclid(Self::max(b, 1))
    }

    const fn remainder(a: i64, b: i64) -> i64 {
        a.rem_euclid(Self::max(b, 1))
    }";

/// `Sizes`, with the ranges and each tensor's real shape.
pub(super) fn declaration(f: &mut Formatter, bundle: &RuntimeBundle) -> fmt::Result {
    let fields = fields(&bundle.sizes);
    for (SizeRange { name, low, high, .. }, field) in bundle.sizes.iter().zip(&fields) {
        writeln!(f, "#[doc = {:?}]", format!("The range of the size {name:?}."))?;
        writeln!(f, "pub const {}: ::core::ops::RangeInclusive<usize> = {low}..={high};", range(field))?;
    }
    writeln!(
        f,
        "\n/// The sizes that are chosen at run time. A tensor's constants give its room, and these its real shape."
    )?;
    writeln!(f, "#[derive(Clone, Copy, Debug, PartialEq, Eq)]\npub struct Sizes {{")?;
    for (SizeRange { name, low, high, .. }, field) in bundle.sizes.iter().zip(&fields) {
        writeln!(f, "    #[doc = {:?}]\n    pub {field}: usize,", format!("{name:?}, from {low} to {high}."))?;
    }
    writeln!(f, "}}\n\n#[allow(dead_code)]\nimpl Sizes {{")?;
    let speller = Speller::rust(&bundle.sizes, |at| format!("self.{}", fields[at]));
    let tensors = bundle.io().iter().zip(parameters(bundle.io()));
    for (symbol, parameter) in tensors.filter(|(symbol, _)| symbol.category != Category::Sizes) {
        let rank = symbol.shape.len();
        let axes = speller.axes(symbol);
        writeln!(f, "    /// The real shape of `{parameter}`.")?;
        writeln!(
            f,
            "    pub const fn {parameter}_shape(&self) -> [usize; {rank}] {{\n        [{}]\n    }}\n",
            axes.join(", ")
        )?;
        if symbol.grows() {
            let room: u64 = symbol.shape.iter().product();
            writeln!(f, "    /// The elements of its room, which it always takes, and whose strides it has.")?;
            writeln!(f, "    pub const fn {parameter}_length(&self) -> usize {{\n        {room}\n    }}\n")?;
            continue;
        }
        let names: Vec<String> = (0..rank).map(|axis| format!("axis_{axis}")).collect();
        let product = if rank == 0 { "1".to_owned() } else { names.join(" * ") };
        writeln!(f, "    /// The number of its elements.\n    pub const fn {parameter}_length(&self) -> usize {{")?;
        writeln!(f, "        let [{}] = self.{parameter}_shape();\n        {product}\n    }}\n", names.join(", "))?;
    }
    if bundle.has_growing_state() {
        growth_functions(f, bundle, &speller)?;
    }
    writeln!(f, "    {ARITHMETIC}\n}}\n")
}

fn growth_functions(f: &mut Formatter, bundle: &RuntimeBundle, speller: &Speller) -> fmt::Result {
    let fields = fields(&bundle.sizes);
    writeln!(f, "    /// Whether the state has no room for a run with these sizes.")?;
    writeln!(f, "    pub const fn state_full(&self) -> bool {{\n        {}\n    }}\n", speller.is_full(bundle))?;
    writeln!(
        f,
        "    /// These sizes, with the lengths that the state has once a run with them has succeeded. Those begin at 0."
    )?;
    writeln!(f, "    pub const fn advanced(&self) -> Self {{\n        let mut next = *self;")?;
    for (size, values) in speller.next_sizes(bundle) {
        let field = &fields[size];
        writeln!(f, "        next.{field} = {} as usize;", values[0])?;
        // Axes that differ leave it out of range, which the next run refuses.
        for other in &values[1..] {
            writeln!(
                f,
                "        if next.{field} != {other} as usize {{\n            next.{field} = usize::MAX;\n        }}"
            )?;
        }
    }
    writeln!(f, "        next\n    }}\n")
}

/// The start of `infer`. It refuses sizes and slices that the code must not get, and makes `sizes` an array.
pub(super) fn checks(f: &mut Formatter, bundle: &RuntimeBundle) -> fmt::Result {
    let fields = fields(&bundle.sizes);
    if bundle.has_growing_state() {
        writeln!(f, "    if sizes.state_full() {{\n        return Err(Error::StateFull);\n    }}")?;
    }
    for field in &fields {
        writeln!(f, "    if !{}.contains(&sizes.{field}) {{", range(field))?;
        writeln!(f, "        return Err(Error::SizeOutOfRange);\n    }}")?;
    }
    let tensors = bundle.io().iter().zip(parameters(bundle.io()));
    for (symbol, parameter) in tensors.filter(|(symbol, _)| !symbol.lengths.is_empty()) {
        writeln!(f, "    if {}.len() != sizes.{parameter}_length() {{", super::rust::variable(&parameter))?;
        writeln!(f, "        return Err(Error::WrongLength({:?}));\n    }}", symbol.name)?;
    }
    let values: Vec<String> = fields.iter().map(|field| format!("sizes.{field} as i64")).collect();
    writeln!(f, "    let sizes = [{}];", values.join(", "))
}

fn range(field: &str) -> String {
    format!("SIZE_{}_RANGE", field.to_ascii_uppercase())
}
