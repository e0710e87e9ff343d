//! The names of a classifier's classes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A text file with one name on each line.
pub struct Labels<'a> {
    path: &'a Path,
    names: Vec<String>,
}

impl<'a> Labels<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read the labels in {}", path.display()))?;
        let lines = text.trim_start_matches('\u{feff}').trim_end().lines();
        Ok(Self { path, names: lines.map(|line| line.trim().to_owned()).collect() })
    }

    /// The names, if they are for this many classes.
    pub fn of(&self, classes: usize) -> Option<&[String]> {
        (self.names.len() == classes).then_some(&self.names)
    }

    /// Fails unless they fit one of some rows of scores. A list that is off by one would name every class wrongly.
    pub fn check(&self, rows: impl Iterator<Item = usize>) -> Result<()> {
        let rows = rows.collect::<Vec<_>>();
        let path = self.path.display();
        let lines = self.names.len();
        ensure!(!rows.is_empty(), "--labels needs an output that is one row of scores");
        let classes = rows.iter().map(usize::to_string).collect::<Vec<_>>().join(" or ");
        ensure!(
            rows.contains(&lines),
            "{path} has {lines} lines, but the model has {classes} classes: give one name on each line"
        );
        Ok(())
    }
}
