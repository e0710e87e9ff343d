//! The names of layers, as people are shown them.

/// A name that fits in a table's column, or in a list. TFLite's converter joins the names of all that it fuses with `;`,
/// and the first of those stands for them.
pub fn short(name: &str) -> String {
    const LONGEST: usize = 80;
    const KEPT: usize = LONGEST / 2 - 2;
    if name.chars().count() <= LONGEST {
        return name.to_owned();
    }
    let first = name.split_once(';').map_or(name.to_owned(), |(first, _)| format!("{first};..."));
    let letters: Vec<char> = first.chars().collect();
    if letters.len() <= LONGEST {
        return first;
    }
    letters[..KEPT].iter().chain(&['.'; 3]).chain(&letters[letters.len() - KEPT..]).collect()
}
