//! The tensors that the user gives, read from their files and converted to the model's types.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use castnet::tensor_file::{self, Role};
use castnet::{DeclaredTensor, ElementType, Scalar, Tensor, TensorType};

use super::media::{MediaFlags, Medium};
use super::model::agreeing;
use super::names::{Names, already_fixed};
use super::{Usage, extension, results, text};
use crate::import::suggestion;
use crate::output::Sources;

/// Tensors by the model's names for them.
pub type Named = BTreeMap<String, Tensor>;

/// The shapes of inputs, by name.
pub type Shapes = BTreeMap<String, Vec<usize>>;

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// An .npz file keyed by tensor name, or a folder of input_N.pb
    #[arg(long = "inputs", value_name = "SET")]
    sets: Vec<PathBuf>,
    /// One input, from an .npy, a .pb, an image or a WAV file. A model with one input needs no NAME
    #[arg(long = "input", value_name = "NAME=FILE")]
    singles: Vec<String>,
    #[command(flatten)]
    pub media: MediaFlags,
}

impl InputFlags {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty() && self.singles.is_empty()
    }

    pub fn set(&self) -> Option<&Path> {
        self.sets.first().map(PathBuf::as_path)
    }

    /// Only `calibrate` takes several.
    pub fn sets(&self) -> &[PathBuf] {
        &self.sets
    }

    pub fn has_only_sets(&self) -> bool {
        !self.sets.is_empty() && self.singles.is_empty()
    }

    /// The file of `--input`, if there is nothing else.
    pub fn only_single<'a>(&'a self, names: &'a Names) -> Result<Option<&'a Path>> {
        Ok(match self.singles(names)?[..] {
            [(name, path)] if self.sets.is_empty() && names.inputs == [name] => Some(path),
            _ => None,
        })
    }

    /// Reads the inputs that were given, which need not be all. `--input` overrides `--inputs`.
    pub fn read(&self, names: &Names, sources: &Sources) -> Result<Named> {
        ensure!(self.sets.len() <= 1, Usage("--inputs takes one set: add to it with --input"));
        self.read_with(self.set(), names, sources)
    }

    /// The same, with `set` for `--inputs`.
    pub fn read_with(&self, set: Option<&Path>, names: &Names, sources: &Sources) -> Result<Named> {
        let files = self.singles(names)?;
        self.media.check(&files.iter().filter_map(|(_, path)| Medium::of(path)).collect::<Vec<_>>())?;
        let mut singles = Vec::new();
        let mut media = Vec::new();
        for (name, path) in files {
            sources.add(path);
            match Medium::of(path) {
                Some(medium) => media.push((name, medium, path)),
                None => singles.push((name.to_owned(), read_single(path, &names.forms[name])?)),
            }
        }
        set.iter().for_each(|set| spare_set(set, sources));
        let mut inputs = set.map_or(Ok(Named::new()), |set| read_set(set, Role::Input, names))?;
        // These come last, since one of the tensors may be their sample rate.
        inputs.extend(singles.clone());
        for (name, medium, path) in media {
            singles.push((name.to_owned(), self.media.read(medium, path, &names.forms[name], &names.sound, &inputs)?));
        }
        inputs.extend(agreeing("--input", singles)?);
        names.resume(&mut inputs)?;
        Ok(inputs)
    }

    fn singles<'a>(&'a self, names: &'a Names) -> Result<Vec<(&'a str, &'a Path)>> {
        let cut_off = names.cut_off();
        let accepted = [&names.accepted()[..], &cut_off].concat();
        let split = |single: &'a String| match (&names.inputs[..], single.split_once('=')) {
            ([only], assignment) if assignment.is_none() || Path::new(single).is_file() => {
                Ok((only.as_str(), Path::new(single)))
            }
            (_, Some((name, _))) if names.fixed_input(name).is_some() => bail!(already_fixed(name)),
            _ => split_assignment("--input", single, &accepted),
        };
        let is_cut_off = |name: &str| cut_off.iter().any(|other| other == name);
        self.singles.iter().map(split).filter(|single| !matches!(single, Ok((name, _)) if is_cut_off(name))).collect()
    }
}

fn read_single(path: &Path, input: &DeclaredTensor) -> Result<Tensor> {
    let [images, sounds] = [Medium::Image, Medium::Sound].map(Medium::formats);
    let is_tensor = matches!(extension(path).as_str(), "npy" | "pb");
    ensure!(is_tensor || !path.exists(), "{} is not an .npy or a .pb file, {sounds}, or {images}", path.display());
    fit_element(&tensor_file::read(path)?, input, path)
}

/// Splits `NAME=FILE` after the longest of `names` that fits, since both sides may hold `=`.
pub fn split_assignment<'a>(flag: &str, text: &'a str, names: &[String]) -> Result<(&'a str, &'a Path)> {
    let split = |name: &String| {
        let path = text.strip_prefix(name)?.strip_prefix('=')?;
        Some((&text[..name.len()], Path::new(path)))
    };
    match names.iter().filter_map(split).max_by_key(|(name, _)| name.len()) {
        Some(assignment) => Ok(assignment),
        None if let Some((name, _)) = text.split_once('=') => {
            bail!("{flag} {text:?} names no input; the inputs are {names:?}{}", suggestion(name, names))
        }
        None => {
            let subject = format!("{flag} {text:?} is for none of the inputs {names:?}");
            Err(anyhow::Error::new(Usage("expected NAME=FILE")).context(subject))
        }
    }
}

/// Keeps outputs from replacing the set at `path`. One that cannot be listed fails when it is read.
pub fn spare_set(path: &Path, sources: &Sources) {
    sources.add(path);
    sources.add_parts(results::data_in(path).unwrap_or_default());
}

/// Reads the inputs or the outputs that a set has.
pub fn read_set(path: &Path, role: Role, names: &Names) -> Result<Named> {
    let is_folder = path.is_dir();
    ensure!(
        is_folder || !(Medium::of(path).is_some() || matches!(extension(path).as_str(), "npy" | "pb")),
        "{} is one tensor, not a set: pass it with --input",
        path.display()
    );
    let entries = if is_folder { tensor_file::folder_entries(path, role)? } else { tensor_file::read_entries(path)? };
    let mut set = names.assign(entries, path, role)?;
    for (name, tensor) in set.iter_mut().filter(|_| role == Role::Input) {
        *tensor = fit_element(tensor, &names.forms[name], path)?;
    }
    Ok(set)
}

/// `tensor` in the element type of `input`. Integers never become floats, because their scale would be a guess.
pub fn fit_element(tensor: &Tensor, input: &DeclaredTensor, path: &Path) -> Result<Tensor> {
    let name = &input.name;
    let ty = tensor.ty();
    let file = path.display();
    let Some(element) = input.element.filter(|&element| element != ty.element) else { return Ok(tensor.clone()) };
    let is_same_kind = element.is_float() == ty.element.is_float();
    ensure!(is_same_kind, "{file}: {name:?} is {ty}, but the model takes {element}: convert it");
    let fitted = tensor.converted(element)?;
    let is_lost = |&(new, old): &(Scalar, Scalar)| match element.is_float() {
        true => old.to_f64().is_finite() && !new.to_f64().is_finite(),
        false => new != old,
    };
    if let Some((_, value)) = fitted.scalars().zip(tensor.scalars()).find(is_lost) {
        bail!("{file}: {name:?} holds values that do not fit in {element}, which the model takes, such as {value}");
    }
    note_conversion(name, ty.element, element, path);
    Ok(fitted)
}

pub fn note_conversion(name: &str, from: ElementType, to: ElementType, path: &Path) {
    text::note(&format!("note: {}: converting {name:?} from {from} to {to}", path.display()));
}

/// The same arbitrary values each time: floats from -1 to 1, and integers that can serve as indices or as a mask.
pub fn seeded(ty: &TensorType, seed: u64) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    let value = |_| match ty.element {
        float if float.is_float() => Scalar::from(2.0 * random.f64() - 1.0),
        // Bytes are pixels or quantized values.
        byte if byte.bits() == 8 => Scalar::from(random.u8(..128)),
        _ => Scalar::from(random.u8(..2)),
    };
    Ok(Tensor::from_fn(ty.clone(), value)?)
}
