//! The text of the stages.

use std::fmt;
use std::str::FromStr;

use crate::optimize::PASSES;

/// A stage of compilation whose result can be shown as text. It is parsed from its name.
///
/// The names of the passes, and all the text, may change from one release to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dump(&'static str);

impl Dump {
    /// Every stage, in order: the graph as it came, after each pass and as it is lowered, then the program, its
    /// kernels, Cranelift's IR and the machine code.
    pub fn all() -> Vec<Self> {
        let passes = PASSES.iter().map(|pass| pass.name);
        ["import"]
            .into_iter()
            .chain(passes)
            .chain(["block", "legalize", "program", "kernels", "clif", "asm"])
            .map(Self)
            .collect()
    }
}

/// A name that no [`Dump`] has.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the stages are {}", Dump::all().iter().map(|dump| dump.0).collect::<Vec<_>>().join(", "))]
#[non_exhaustive]
pub struct UnknownStage;

impl FromStr for Dump {
    type Err = UnknownStage;

    fn from_str(name: &str) -> Result<Self, UnknownStage> {
        Self::all().into_iter().find(|dump| dump.0 == name).ok_or(UnknownStage)
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// The stages that were asked for, with their text so far.
pub(super) struct Dumps(Vec<(Dump, String)>);

impl Dumps {
    pub fn new(stages: &[Dump]) -> Self {
        Self(stages.iter().map(|&dump| (dump, String::new())).collect())
    }

    pub fn wants(&self, stage: &str) -> bool {
        self.0.iter().any(|(dump, _)| dump.0 == stage)
    }

    /// Adds `heading` and `text` to a stage, if it was asked for.
    pub fn record(&mut self, stage: &str, heading: &str, text: impl FnOnce() -> String) {
        if let Some((_, kept)) = self.0.iter_mut().find(|(dump, _)| dump.0 == stage) {
            kept.push_str(heading);
            kept.push_str(&text());
        }
    }

    /// Those that the target went through.
    pub fn into_texts(mut self) -> Vec<(Dump, String)> {
        self.0.retain(|(_, text)| !text.is_empty());
        self.0
    }
}
