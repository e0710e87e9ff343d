//! C identifiers for names that may hold any character.
//!
//! An identifier made from a model's name is never a keyword: a tensor's always gets a prefix, and a size's where it
//! needs one. It differs from its siblings in more than case, so the macros made from it differ too.

use std::collections::HashSet;

use castnet_runtime_stub::{Category, Image, SizeRange, Symbol};

use super::EmitError;

/// The nearest name to `text` that can begin an object's symbols. A valid name is returned as it is.
pub fn symbol_prefix(text: &str) -> String {
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    // The header's own types and macros begin with this word.
    let is_taken = name.split('_').next().is_some_and(|first| first.eq_ignore_ascii_case("castnet"));
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken { name } else { join("model", &words(&name)) }
}

/// What the symbols of each function begin with: `name` alone, if the image has only one.
pub(super) fn function_prefixes(image: &Image, name: &str) -> Result<Vec<String>, EmitError> {
    if symbol_prefix(name) != name {
        return Err(EmitError::Name(name.to_owned()));
    }
    Ok(match &image.functions[..] {
        [_] => vec![name.to_owned()],
        functions => distinct(functions.iter().map(|function| join(name, &words(&function.name)))),
    })
}

/// The typed wrapper's parameter for each tensor, such as `in_image`.
pub(super) fn parameters(io: &[Symbol]) -> Vec<String> {
    let parameter = |symbol: &Symbol| {
        let name = words(&symbol.name).to_ascii_lowercase();
        match symbol.category {
            Category::Input => join("in", &name),
            Category::State => join("state", &name),
            Category::Sizes => "sizes".to_owned(),
            _ => join("out", &name),
        }
    };
    distinct(io.iter().map(parameter))
}

/// The keywords of C, C++ and Rust, and the macros in lower case that compilers and common headers define.
const RESERVED: &str = "\
    abstract alignas alignof and and_eq as asm async auto await become bitand bitor bool box break case catch char \
    class co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue \
    contract_assert crate decltype default delete do double dyn dynamic_cast else enum errno explicit export extern \
    false far final float fn for friend gen goto i386 if imaginary impl in inline int interface let linux long loop \
    macro match mod move mut mutable namespace near new noexcept noreturn not not_eq nullptr operator or or_eq \
    override priv private protected pub public ref register reinterpret_cast requires restrict return self short \
    signed sizeof small static static_assert static_cast stderr stdin stdout struct super switch template this \
    thread_local throw trait true try type typedef typeid typename typeof typeof_unqual union unix unsafe unsigned \
    unsized use using virtual void volatile where while xor xor_eq yield";

/// The field of each size, such as `batch_size`, in C and in Rust.
pub(super) fn fields(sizes: &[SizeRange]) -> Vec<String> {
    let field = |size: &SizeRange| {
        let name = words(&size.name).to_ascii_lowercase();
        let is_reserved = name.ends_with("_t") || RESERVED.split(' ').any(|word| word == name);
        if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_reserved { name } else { join("size", &name) }
    };
    distinct(sizes.iter().map(field))
}

/// The runs of ASCII letters and digits in `text`, with one underscore between them: C++ reserves two in a row.
pub(super) fn words(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

fn join(prefix: &str, rest: &str) -> String {
    if rest.is_empty() { prefix.to_owned() } else { format!("{prefix}_{rest}") }
}

/// Numbers the repeats among `names`, with numbers that no other name has.
fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let names: Vec<String> = names.collect();
    let mut taken: HashSet<String> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    let mut seen = HashSet::new();
    let rename = |name: String| {
        if seen.insert(name.to_ascii_lowercase()) {
            return name;
        }
        let mut numbered = (2u64..).map(|number| format!("{name}_{number}"));
        numbered.find(|name| taken.insert(name.to_ascii_lowercase())).expect("the numbers outlast the names")
    };
    names.into_iter().map(rename).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_does_not_take_a_later_name() {
        let names = ["x", "X", "x_2", "x"].map(String::from);
        assert_eq!(distinct(names.into_iter()), ["x", "X_3", "x_2", "x_4"]);
    }
}
