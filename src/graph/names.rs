//! Names for tensors that a file leaves without one, or that share one.

use std::collections::{HashMap, HashSet};

/// Makes names that differ from each other, and from all those of a file.
#[derive(Clone, Default)]
pub(crate) struct Names {
    taken: HashSet<String>,
    /// The last number that each stem was given, so that many repeats cost no more than many names.
    numbers: HashMap<String, usize>,
}

impl Names {
    pub fn new<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self { taken: taken.into_iter().chain([""]).map(str::to_owned).collect(), numbers: HashMap::new() }
    }

    /// `name`, which will not be made.
    pub fn reserve(&mut self, name: &str) -> String {
        self.taken.insert(name.to_owned());
        name.to_owned()
    }

    /// `name`, with as many underscores after it as make it new.
    pub fn fresh(&mut self, name: &str) -> String {
        let mut name = name.to_owned();
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// `stem`, followed by the next number from `first` on that makes it new.
    pub fn numbered(&mut self, stem: &str, first: usize) -> String {
        let next = self.numbers.entry(stem.to_owned()).or_insert(first);
        loop {
            let name = format!("{stem}{next}");
            *next += 1;
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
