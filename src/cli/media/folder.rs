//! The files in a folder and the folders below it. Whatever is left out is reported.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cli::{extension, text};

pub struct Listing {
    /// In the order of their paths.
    pub files: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

impl Listing {
    /// The files among `tops`, and those below the others. Links are followed, but each folder is read once, so a cycle of
    /// them ends.
    pub fn of(tops: &[PathBuf]) -> Result<Self> {
        let (mut folders, files): (Vec<_>, _) = tops.iter().cloned().partition(|path| path.is_dir());
        let mut listing = Self { files, hidden: Vec::new() };
        let mut seen = HashSet::new();
        while let Some(folder) = folders.pop() {
            let context = || format!("cannot read {}", folder.display());
            if !seen.insert(folder.canonicalize().with_context(context)?) {
                continue;
            }
            let entries = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut paths: Vec<PathBuf> = entries.with_context(context)?;
            paths.sort();
            for path in paths {
                match path {
                    _ if is_hidden(&path) => listing.hidden.push(path),
                    _ if path.is_dir() => folders.push(path),
                    _ => listing.files.push(path),
                }
            }
        }
        listing.files.sort();
        Ok(listing)
    }

    /// The files that are wanted. Of the others it says that they are not `formats`.
    pub fn keep(self, is_wanted: impl Fn(&Path) -> bool, formats: &str) -> Vec<PathBuf> {
        let (kept, others): (_, Vec<_>) = self.files.into_iter().partition(|path| is_wanted(path));
        report(&[self.hidden, others].concat(), formats);
        kept
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Each kind gets a line of its own, so that a thousand annotations cannot hide one photo of an unknown format.
fn report(left_out: &[PathBuf], formats: &str) {
    let mut kinds: BTreeMap<Option<String>, Vec<&PathBuf>> = BTreeMap::new();
    for path in left_out {
        kinds.entry((!is_hidden(path)).then(|| extension(path))).or_default().push(path);
    }
    for (kind, paths) in kinds {
        let more = if paths.len() > 1 { format!(" and {} more like it", paths.len() - 1) } else { String::new() };
        let reason = if kind.is_some() { format!("not {formats}") } else { "hidden".to_owned() };
        text::note(&format!("warning: leaving out {}{more}: it is {reason}", paths[0].display()));
    }
}
