//! The flags and names that errors suggest.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::RangeInclusive;

/// `--OPTION NAME=VALUE`, as a POSIX shell takes it.
pub(crate) fn flag(option: &str, name: &str, value: impl Display) -> String {
    self::option(option, format!("{name}={value}"))
}

/// `--OPTION VALUE`, as a POSIX shell takes it.
pub(crate) fn option(option: &str, value: impl AsRef<OsStr>) -> String {
    // As a word of its own, a value that starts with a dash would be taken for a flag.
    let separator = if value.as_ref().as_encoded_bytes().starts_with(b"-") { '=' } else { ' ' };
    format!("--{option}{separator}{}", quoted(value))
}

/// One word for a POSIX shell, with no character that could command a terminal or reorder what it shows.
pub(crate) fn quoted(word: impl AsRef<OsStr>) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%".contains(c);
    let bytes = word.as_ref().as_encoded_bytes();
    match word.as_ref().to_str().filter(|word| !word.contains(is_unprintable)) {
        Some(word) if word.starts_with(|c| c != '=') && word.chars().all(is_plain) => word.to_owned(),
        Some(word) => format!("'{}'", word.replace('\'', r"'\''")),
        // A substitution would drop the newline, and only POSIX of 2024 has another way.
        None if bytes.ends_with(b"\n") => format!("$'{}'", bytes.escape_ascii()),
        None => {
            let escaped = |&byte: &u8| match byte {
                _ if byte.is_ascii_alphanumeric() || b"_=.:/".contains(&byte) => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"$(printf '{}')\"", bytes.iter().map(escaped).collect::<String>())
        }
    }
}

/// Whether `c` could command a terminal, or reorder what it shows.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A likely size for an open axis of `tensor`, which has this rank. The axis has the name `symbol`, or else an empty one.
pub(crate) fn usual_size(tensor: &str, symbol: &str, rank: usize, axis: usize) -> usize {
    let symbol = symbol.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| symbol.contains(word));
    match (rank, axis) {
        _ if says(&["batch"]) => 1,
        _ if says(&["channel"]) => 3,
        _ if says(&["height", "width"]) => 224,
        _ if says(&["samples"]) => 16000,
        (1, 0) | (2, 1) if ["audio", "wav", "input_values"].iter().any(|word| tensor.contains(word)) => 16000,
        _ if says(&["seq", "len", "past"]) => 128,
        (2.., 0) => 1,
        (4, _) => 224,
        _ => 128,
    }
}

/// A likely range for a dimension of a decoder whose cache is state, unless it is likely to be fixed.
pub(super) fn decoder_range(symbol: &str) -> Option<RangeInclusive<usize>> {
    let symbol = symbol.to_lowercase();
    match () {
        _ if symbol.contains("total") || symbol.contains('+') => Some(1..=2048),
        _ if symbol.contains("past") => Some(0..=2047),
        _ if symbol.ends_with("_out") => Some(0..=512),
        _ => symbol.contains("seq").then_some(1..=512),
    }
}

/// The end of a message about the unknown name `given`: the one of `known` that was probably meant, or nothing.
pub(crate) fn suggestion(given: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    const ALIKE: f64 = 0.8;
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
    let nearest = known.into_iter().map(|name| (likeness(name.as_ref()), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    let nearest = nearest.filter(|&(likeness, _)| likeness >= ALIKE);
    nearest.map(|(_, name)| format!("; did you mean {:?}?", name.as_ref())).unwrap_or_default()
}
