//! The numbers that only a run knows, from which all open sizes follow.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A number within a range: a size that the caller gives, or a length that the data decides.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variable(Arc<Declaration>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Declaration {
    id: u32,
    bounds: (i64, i64),
    /// Only those that the caller gives have one.
    name: Option<String>,
    /// The flag that would fix it, if it comes from an import.
    flag: Option<String>,
}

impl Variable {
    /// `id` is unique in a function.
    pub(crate) fn new(id: u32, name: Option<&str>, range: RangeInclusive<i64>) -> Self {
        Self(Arc::new(Declaration { id, bounds: range.into_inner(), name: name.map(str::to_owned), flag: None }))
    }

    pub(crate) fn fixed_by(&self, flag: String) -> Self {
        Self(Arc::new(Declaration { flag: Some(flag), ..(*self.0).clone() }))
    }

    pub(crate) fn flag(&self) -> Option<&str> {
        self.0.flag.as_deref()
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id
    }

    /// The name under which the caller gives it, unless the data decides it.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// Whether the caller gives it.
    pub fn is_given(&self) -> bool {
        self.0.name.is_some()
    }

    /// Its least and its greatest value.
    pub fn bounds(&self) -> (i64, i64) {
        self.0.bounds
    }

    /// The same variable, in the runs in which it lies within these bounds.
    pub(super) fn within(&self, bounds: (i64, i64)) -> Self {
        Self(Arc::new(Declaration { bounds, ..(*self.0).clone() }))
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) if name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') => {
                f.write_str(name)
            }
            Some(name) => write!(f, "{name:?}"),
            None => write!(f, "#{}", self.id()),
        }
    }
}
