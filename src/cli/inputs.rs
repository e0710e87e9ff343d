//! Which of the user's tensors stands for which of the model's.
//!
//! Names decide where they can. Position decides only among tensors that have an order, and never against a name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use castnet::tensor_file::{self, Role};
use castnet::{DeclaredTensor, ElementType, Scalar, Tensor, TensorType};

use super::images::{ImageFlags, is_image};
use super::model::agreeing;
use super::{Usage, extension, text};
use crate::import::suggestion;

/// Tensors by the model's names for them.
pub type Named = BTreeMap<String, Tensor>;

/// The shapes of inputs, by name.
pub type Shapes = BTreeMap<String, Vec<usize>>;

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// An .npz file keyed by tensor name, or a folder of input_N.pb
    #[arg(long = "inputs", value_name = "SET")]
    set: Option<PathBuf>,
    /// One input, from an .npy, a .pb, a JPEG or a PNG file. A model with one input needs no NAME
    #[arg(long = "input", value_name = "NAME=FILE")]
    singles: Vec<String>,
    #[command(flatten)]
    pub images: ImageFlags,
}

/// What a model or a stream calls its tensors, in its own order.
pub struct Names {
    /// The inputs that it declares.
    pub declared: Vec<String>,
    /// Those of them that are left for a run, after `--const`.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Those that are both an input and an output. They start as zeros unless they are given.
    pub state: Vec<String>,
    /// What is known of each declared input's type.
    pub forms: BTreeMap<String, DeclaredTensor>,
}

impl InputFlags {
    pub fn is_empty(&self) -> bool {
        self.set.is_none() && self.singles.is_empty()
    }

    pub fn has_set(&self) -> bool {
        self.set.is_some()
    }

    /// The set, unless `--input` adds to it.
    pub fn only_set(&self) -> Option<&Path> {
        self.set.as_deref().filter(|_| self.singles.is_empty())
    }

    /// Reads the inputs that were given, which need not be all. `--input` overrides `--inputs`.
    pub fn read(&self, names: &Names) -> Result<Named> {
        let (files, mut singles) = (self.singles(names)?, Vec::new());
        ensure!(
            self.images.is_empty() || files.iter().any(|(_, path)| is_image(path)),
            Usage("--resize, --scale, --mean, --std and --bgr apply to images, and no input is one")
        );
        for (name, path) in files {
            let form = &names.forms[name];
            let tensor = if is_image(path) {
                self.images.read(path, form)?
            } else {
                fit_element(&tensor_file::read(path)?, form, path)?
            };
            singles.push((name.to_owned(), tensor));
        }
        let mut inputs = self.set.as_ref().map_or(Ok(Named::new()), |set| read_set(set, Role::Input, names))?;
        inputs.extend(agreeing("--input", singles)?);
        Ok(inputs)
    }

    /// The files and folders that the flags name.
    pub fn paths<'a>(&'a self, names: &'a Names) -> Result<Vec<&'a Path>> {
        Ok(self.singles(names)?.into_iter().map(|(_, path)| path).chain(self.set.as_deref()).collect())
    }

    fn singles<'a>(&'a self, names: &'a Names) -> Result<Vec<(&'a str, &'a Path)>> {
        let split = |single: &'a String| match &names.inputs[..] {
            [only] if !single.contains('=') || Path::new(single).is_file() => Ok((only.as_str(), Path::new(single))),
            inputs => split_assignment("--input", single, inputs),
        };
        self.singles.iter().map(split).collect()
    }
}

/// Splits `NAME=FILE` after the longest of `names` that fits, since both sides may hold `=`.
pub fn split_assignment<'a>(flag: &str, text: &'a str, names: &'a [String]) -> Result<(&'a str, &'a Path)> {
    let split = |name: &'a String| Some((name.as_str(), Path::new(text.strip_prefix(name)?.strip_prefix('=')?)));
    match names.iter().filter_map(split).max_by_key(|(name, _)| name.len()) {
        Some(assignment) => Ok(assignment),
        None if let Some((name, _)) = text.split_once('=') => {
            bail!("{flag} {text:?} names no input; the inputs are {names:?}{}", suggestion(name, names))
        }
        None => Err(anyhow::Error::new(Usage("expected NAME=FILE")).context(format!("{flag} {text:?}"))),
    }
}

/// Reads the inputs or the outputs that a set has.
pub fn read_set(path: &Path, role: Role, names: &Names) -> Result<Named> {
    let is_folder = path.is_dir();
    ensure!(
        is_folder || !(is_image(path) || matches!(extension(path).as_str(), "npy" | "pb")),
        "{} is one tensor, not a set: pass it with --input",
        path.display()
    );
    let entries = if is_folder { tensor_file::read_folder(path, role)? } else { tensor_file::read_archive(path)? };
    let mut set = assign(entries, path, role, names)?;
    for (name, tensor) in set.iter_mut().filter(|_| role == Role::Input) {
        *tensor = fit_element(tensor, &names.forms[name], path)?;
    }
    // An archive has one array for a name, which for state is the one that goes in.
    set.retain(|name, _| is_folder || role == Role::Input || !names.state.contains(name));
    Ok(set)
}

/// Gives the model's names to the `entries` of the set at `path`, and drops those that it has no use for.
pub fn assign(mut entries: Vec<(String, Tensor)>, path: &Path, role: Role, names: &Names) -> Result<Named> {
    let (kind, declared, wanted) = match role {
        Role::Input => ("input", &names.declared, &names.inputs),
        Role::Output => ("output", &names.outputs, &names.outputs),
    };
    let is_folder = path.is_dir();
    let found: BTreeSet<&String> = entries.iter().map(|(name, _)| name).collect();
    let names_fit = found.len() == entries.len()
        && (wanted.iter().all(|name| found.contains(name)) || found.iter().all(|name| declared.contains(name)));
    // `numpy.savez` numbers the arrays that it gets no name for.
    let is_numbered = || (0..).zip(&entries).all(|(position, (name, _))| *name == format!("arr_{position}"));
    if !names_fit && (is_folder || (role == Role::Input && is_numbered())) {
        let Some(order) = [wanted, declared].into_iter().find(|order| order.len() == entries.len()) else {
            bail!("{} has {} {kind}s, but the model's are {wanted:?}", path.display(), entries.len());
        };
        for (position, ((name, _), expected)) in entries.iter_mut().zip(order).enumerate() {
            ensure!(
                name == expected || !declared.contains(name),
                "{} has {name:?} as {kind} {position}, where the model has {expected:?}",
                path.display()
            );
            name.clone_from(expected);
        }
    }

    let is_known = |name: &&String| names.declared.contains(name) || names.outputs.contains(name);
    let unknown: Vec<&String> = entries.iter().map(|(name, _)| name).filter(|name| !is_known(name)).collect();
    if !unknown.is_empty() && (is_folder || role == Role::Input) {
        let absent = || wanted.iter().filter(|name| entries.iter().all(|(given, _)| given != *name));
        let nearest = unknown.iter().map(|name| suggestion(name, absent())).find(|hint| !hint.is_empty());
        let (path, nearest) = (path.display(), nearest.unwrap_or_default());
        text::note(&format!("warning: {path} has {unknown:?}, which the model does not use{nearest}"));
    }
    Ok(entries.into_iter().filter(|(name, _)| wanted.contains(name)).collect())
}

/// Fails unless every input has a value.
pub fn require_all(inputs: &Named, names: &Names) -> Result<()> {
    let missing: Vec<&String> =
        names.inputs.iter().filter(|name| !inputs.contains_key(*name) && !names.state.contains(name)).collect();
    ensure!(missing.is_empty(), "no value was given for {missing:?}: pass --inputs SET or --input NAME=FILE");
    Ok(())
}

/// `tensor` in the element type of `input`. Integers never become floats, because their scale would be a guess.
pub fn fit_element(tensor: &Tensor, input: &DeclaredTensor, path: &Path) -> Result<Tensor> {
    let (name, ty, file) = (&input.name, tensor.ty(), path.display());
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
