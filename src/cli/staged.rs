//! Output files that appear whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

/// Files that are complete, under temporary names beside their destinations. Dropping this removes them.
#[derive(Default)]
pub struct Staged(Vec<(TempPath, PathBuf)>);

impl Staged {
    /// Prepares the file `path`, with what `write` writes.
    pub fn add<E>(&mut self, path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<(), E>) -> Result<()>
    where
        anyhow::Error: From<E>,
    {
        let prepare = || -> Result<TempPath> {
            ensure!(!path.is_dir(), "it is a folder");
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            // Left to itself, `tempfile` makes a file that only its owner can read.
            let created = tempfile::Builder::new().prefix(".castnet-").make_in(folder, |path| File::create_new(path));
            let (file, temporary) = created.map_err(anyhow::Error::new)?.into_parts();
            let mut writer = BufWriter::new(file);
            write(&mut writer)?;
            writer.flush().map_err(anyhow::Error::new)?;
            Ok(temporary)
        };
        self.0.push((prepare().with_context(|| cannot_write(path))?, path.to_owned()));
        Ok(())
    }

    /// Gives every file its name.
    pub fn commit(self) -> Result<()> {
        let rename = |(temporary, path): (TempPath, PathBuf)| {
            temporary.persist(&path).map_err(|failure| failure.error).with_context(|| cannot_write(&path))
        };
        self.0.into_iter().try_for_each(rename)
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
