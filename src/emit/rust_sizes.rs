//! What the Rust bindings declare for a function with open sizes.

use std::fmt::{self, Formatter};

use castnet_runtime_stub::{Category, RuntimeBundle, SizeRange};

use super::lengths;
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
    let size =
        |at: usize| format!("Self::within(self.{}, {}, {})", fields[at], bundle.sizes[at].low, bundle.sizes[at].high);
    let tensors = bundle.io().iter().zip(parameters(bundle.io()));
    for (symbol, parameter) in tensors.filter(|(symbol, _)| symbol.category != Category::Sizes) {
        let rank = symbol.shape.len();
        let axes = lengths::axes(symbol, "Self::", size, |length| format!("{length} as usize"));
        writeln!(f, "    /// The real shape of `{parameter}`.")?;
        writeln!(
            f,
            "    pub const fn {parameter}_shape(&self) -> [usize; {rank}] {{\n        [{}]\n    }}\n",
            axes.join(", ")
        )?;
        let names: Vec<String> = (0..rank).map(|axis| format!("axis_{axis}")).collect();
        let product = if rank == 0 { "1".to_owned() } else { names.join(" * ") };
        writeln!(f, "    /// The number of its elements.\n    pub const fn {parameter}_length(&self) -> usize {{")?;
        writeln!(f, "        let [{}] = self.{parameter}_shape();\n        {product}\n    }}\n", names.join(", "))?;
    }
    writeln!(f, "    {ARITHMETIC}\n}}\n")
}

/// The start of `infer`. It refuses sizes and slices that the code must not get, and makes `sizes` an array.
pub(super) fn checks(f: &mut Formatter, bundle: &RuntimeBundle) -> fmt::Result {
    let fields = fields(&bundle.sizes);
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
