//! The table of spellings: small C functions, of which a file gets those that it uses.
//!
//! The table is paragraphs of C. One defines each name that begins with `cn_` or `CN_` and that no earlier one mentions,
//! and needs the others. If it opens with lines of `//: a b; c d`, there is a copy for each of those rows, with the
//! row's words in place of `$1`, `$2` and so on.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

pub(super) const PRELUDE: &str = include_str!("prelude.h");
const TABLES: [&str; 2] = [include_str!("scalar.h"), include_str!("vector.h")];

struct Table {
    paragraphs: Vec<String>,
    /// The paragraph that defines each name.
    homes: HashMap<String, usize>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let texts = TABLES.map(|text| text.replace("\r\n", "\n"));
    let written = texts.iter().flat_map(|text| text.split("\n\n")).filter(|text| !text.starts_with("//!"));
    let paragraphs: Vec<String> = written.flat_map(copies).collect();
    let mut homes = HashMap::new();
    for (number, paragraph) in paragraphs.iter().enumerate() {
        for name in names(paragraph).filter(|name| !names(PRELUDE).any(|given| given == *name)) {
            homes.entry(name.to_owned()).or_insert(number);
        }
    }
    Table { paragraphs, homes }
});

fn copies(paragraph: &str) -> Vec<String> {
    let (rows, lines): (Vec<&str>, Vec<&str>) = paragraph.lines().partition(|line| line.starts_with("//:"));
    let text = lines.join("\n");
    let copy = |row: &str| {
        (1..)
            .zip(row.split_whitespace())
            .fold(text.clone(), |text, (place, word)| text.replace(&format!("${place}"), word))
    };
    if rows.is_empty() { vec![text] } else { rows.iter().flat_map(|line| line[3..].split(';')).map(copy).collect() }
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("cn_") || word.starts_with("CN_"))
}

/// The definitions that `code` needs, in order.
pub(super) fn for_code(code: &str) -> String {
    let Table { paragraphs, homes } = &*TABLE;
    let mut needed = BTreeSet::new();
    let mut unread = vec![code];
    while let Some(text) = unread.pop() {
        let found = names(text).filter_map(|name| homes.get(name)).filter(|&&home| needed.insert(home));
        unread.extend(found.map(|&home| paragraphs[home].as_str()));
    }
    needed.into_iter().map(|home| format!("{}\n\n", paragraphs[home])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_gets_what_it_needs_and_integers_need_no_floats() {
        let text = for_code("cn_store_i32x4(cn_mul_fraction_i32x4(cn_min_i64(cn_kernel_0)))");
        assert!(text.contains("cn_mul_fixed_i32(") && text.contains("cn_four_i32 __attribute__"));
        assert!(!text.contains("float") && !text.contains('$') && !text.contains("cn_min_i32"));
    }
}
