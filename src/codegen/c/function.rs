//! The text of one C function, as it is being written.

use std::fmt::{Display, Write};

pub(super) struct Function {
    pub text: String,
    depth: usize,
    /// The printed functions that it calls.
    pub callees: Vec<String>,
}

impl Function {
    pub fn new() -> Self {
        Self { text: String::new(), depth: 1, callees: Vec::new() }
    }

    pub fn line(&mut self, line: impl Display) {
        _ = writeln!(self.text, "{:1$}{line}", "", 4 * self.depth);
    }

    /// Begins a block after `head`.
    pub fn open(&mut self, head: impl Display) {
        self.line(format_args!("{head} {{"));
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }
}

/// `base` moved by so many bytes.
pub(super) fn moved(base: impl Display, bytes: i64) -> String {
    match bytes {
        0 => base.to_string(),
        1.. => format!("{base} + {bytes}"),
        _ => format!("{base} - {}", bytes.unsigned_abs()),
    }
}
