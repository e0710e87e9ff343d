//! The files that the results of a run are saved as.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use castnet::Tensor;
use castnet::tensor_file::{self, Role};

use super::extension;
use super::media::Medium;
use super::runner::Results;
use crate::output::{Outputs, make_folder};
use crate::tensor::proto;

/// The `doc_string` field that ends each `.pb` file, by which a result is told from an expected value.
const SIGNATURE: &[u8] = b"\x62\x12Written by castnet";

/// Adds the files for `-o path`. Only an archive gets the next state.
pub fn stage<'a>(Results { state, outputs }: Results, path: &'a Path, files: &mut Outputs<'a>) -> Result<()> {
    match (extension(path).as_str(), &outputs[..]) {
        ("npz", _) => {
            // A model may list one tensor twice, but an archive has one entry for a name.
            let mut seen = BTreeSet::new();
            let all: Vec<_> = state.into_iter().chain(outputs).filter(|(name, _)| seen.insert(name.clone())).collect();
            files.add(path, |out| tensor_file::write_npz(&all, out))?;
        }
        ("npy", [(_, tensor)]) => files.add(path, |out| tensor_file::write_npy(tensor, out))?,
        ("pb", [(name, tensor)]) => files.add(path, |out| out.write_all(&signed(name, tensor)))?,
        ("npy" | "pb", _) => {
            bail!("{} holds one tensor, but there are {} outputs: use .npz", path.display(), outputs.len());
        }
        (other, _) if (Medium::of(path).is_some() || other == "safetensors") && !path.is_dir() => {
            bail!("castnet cannot write results as .{other}: use .npz, .npy, .pb or a folder");
        }
        _ => stage_folder(&outputs, path, files)?,
    }
    Ok(())
}

/// Replaces the folder's earlier results, and leaves its other files alone.
fn stage_folder<'a>(outputs: &[(String, Tensor)], folder: &'a Path, files: &mut Outputs<'a>) -> Result<()> {
    make_folder(folder)?;
    let encoded = outputs.iter().map(|(name, tensor)| proto::encode(name, tensor));
    let present = Role::Output.files_in(folder)?;
    // Signing them would give away what may be expected values.
    if present.len() == outputs.len() && present.iter().map(|path| fs::read(path).ok()).eq(encoded.map(Some)) {
        return Ok(());
    }
    let is_ours = move |path: &Path| Ok(is_signed(path)? || (holds_only_results(folder)? && is_plain(path)?));
    for (position, (name, tensor)) in outputs.iter().enumerate() {
        files.add_companion(&folder.join(Role::Output.file_name(position)), &signed(name, tensor), is_ours)?;
    }
    files.supersede(move || Role::Output.files_in(folder), is_ours);
    Ok(())
}

/// The files of the set in `folder` that are data: its inputs, and the outputs that are no run's results.
pub fn data_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let expected = Role::Output.files_in(folder)?.into_iter().filter(|path| !is_signed(path).unwrap_or(false));
    Ok(Role::Input.files_in(folder)?.into_iter().chain(expected).collect())
}

fn signed(name: &str, tensor: &Tensor) -> Vec<u8> {
    let mut bytes = proto::encode(name, tensor);
    bytes.extend(SIGNATURE);
    bytes
}

fn is_signed(path: &Path) -> io::Result<bool> {
    Ok(path.is_file() && fs::read(path)?.ends_with(SIGNATURE))
}

/// Release 0.1 did not sign its results, so they are known by their place and their form. Outputs beside inputs are
/// expected values, and a run leaves no gap in its numbers.
fn holds_only_results(folder: &Path) -> io::Result<bool> {
    let positions = Role::Output.positions_in(folder)?;
    Ok(Role::Input.positions_in(folder)?.is_empty() && positions.iter().copied().eq(0..positions.len()))
}

/// Whether a file is a named tensor in the very encoding that castnet gives it.
fn is_plain(path: &Path) -> io::Result<bool> {
    let bytes = bytes::Bytes::from(fs::read(path)?);
    let Ok((name, Ok(tensor))) = proto::decode(bytes.clone()) else { return Ok(false) };
    Ok(!name.is_empty() && proto::encode(&name, &tensor) == bytes)
}
