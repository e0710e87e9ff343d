//! The samples that `calibrate` measures. Those of a set of arrays have one size, and media may each have their own.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use castnet::tensor_file::Role;
use castnet::{Dimension, Tensor, TensorType};

use crate::cli::extension;
use crate::cli::inputs::{InputFlags, Named, Shapes};
use crate::cli::media::{self, Group, Medium};
use crate::cli::model::Source;
use crate::cli::names::Names;

/// There is at least one sample.
pub enum Samples<'a> {
    /// The first axis of each has the same extent. The set has a `path` if it is one of several.
    Arrays { arrays: Named, path: Option<PathBuf> },
    /// Images or sounds, for the input of this name.
    Media { input: String, group: Group<'a> },
}

impl<'a> Samples<'a> {
    /// One or more sets.
    pub fn read(flags: &'a InputFlags, names: &Names, source: &mut Source) -> Result<Vec<Self>> {
        let paths: Vec<PathBuf> = flags.sets().iter().flat_map(|set| sets_in(set)).collect();
        if let Some(path) = flags.only_single(names)?.filter(|path| Medium::of(path).is_some()) {
            return Self::media(&[path.to_owned()], flags, names, source);
        }
        let is_media = |path: &PathBuf| if path.is_dir() { !has_numbered(path) } else { Medium::of(path).is_some() };
        if flags.has_only_sets() && paths.iter().all(is_media) {
            return Self::media(&paths, flags, names, source);
        }
        if paths.len() <= 1 {
            let mut arrays = flags.read_with(paths.first().map(PathBuf::as_path), names, &source.sources)?;
            names.require_all(&arrays)?;
            source.fix_optional(&mut arrays);
            return Ok(vec![Self::arrays(arrays, None)?]);
        }
        let mut settings = None;
        let mut read = |path: &PathBuf| {
            let mut arrays = flags.read_with(Some(path), names, &source.sources)?;
            names.require_all(&arrays)?;
            let optional: Vec<_> = names.optional.iter().map(|name| arrays.get(name).cloned()).collect();
            ensure!(
                *settings.get_or_insert(optional.clone()) == optional,
                "its optional inputs differ from the first set's"
            );
            source.fix_optional(&mut arrays);
            // Arrays whose first axes cannot count samples are the inputs of one run.
            let counts: Vec<_> = arrays.values().map(|array| array.shape().first().copied()).collect();
            if counts.iter().any(|count| count.is_none() || *count != counts[0]) {
                for array in arrays.values_mut() {
                    *array = Tensor::from_bytes(
                        TensorType::new(array.element(), [&[1], array.shape()].concat()),
                        array.bytes(),
                    )?;
                }
            }
            Self::arrays(arrays, Some(path.clone()))
        };
        paths.iter().map(|path| read(path).with_context(|| path.display().to_string())).collect()
    }

    fn media(paths: &[PathBuf], flags: &'a InputFlags, names: &Names, source: &Source) -> Result<Vec<Self>> {
        let files = media::list(paths, names.inputs.first().map(|name| &names.forms[name]), &source.sources)?;
        let [name] = &names.inputs[..] else {
            bail!("images or sounds fill one input, but the model has {:?}: fix the others with --const", names.inputs);
        };
        let input = &names.forms[name];
        let groups = flags.media.samples(&files, input, &source.extents(input).unwrap_or_default(), &names.sound)?;
        Ok(groups.into_iter().map(|group| Self::Media { input: name.clone(), group }).collect())
    }

    fn arrays(arrays: Named, path: Option<PathBuf>) -> Result<Self> {
        for (name, array) in &arrays {
            ensure!(array.ty().rank() > 0, "{name:?} has no axis to count samples: fix its value with --const");
        }
        let counts: Vec<(&String, usize)> = arrays.iter().map(|(name, array)| (name, array.shape()[0])).collect();
        ensure!(counts.iter().all(|(_, count)| *count == counts[0].1), "the arrays have unequal lengths: {counts:?}");
        ensure!(counts.first().is_some_and(|&(_, count)| count > 0), "the set is empty: it has no samples");
        Ok(Self::Arrays { arrays, path })
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Arrays { arrays, .. } => arrays.values().next().map_or(0, |array| array.shape()[0]),
            Self::Media { group, .. } => group.samples.len(),
        }
    }

    /// The samples in a run, and the shape that gives each input. They are as few as the model and the flags allow.
    pub fn batch(&self, names: &Names, source: &Source) -> Result<(NonZeroUsize, Shapes)> {
        let mut sizes = Vec::new();
        let mut shapes = Shapes::new();
        let given = match self {
            Self::Arrays { arrays, .. } => arrays.keys().collect(),
            Self::Media { input, .. } => vec![input],
        };
        for name in given {
            let sample = match self {
                Self::Arrays { arrays, .. } => arrays[name].shape()[1..].to_vec(),
                Self::Media { group, .. } => group.shape.clone(),
            };
            let first = source.extents(&names.forms[name]).and_then(|extents| extents.into_iter().next()?);
            let fewest = first.map_or(1, |extent| *extent.range().start()).max(1);
            let (size, shape) = match names.forms[name].shape.as_deref() {
                // An array with an axis more than the input holds a whole input for each sample.
                Some(axes) if axes.len() == sample.len() => (1, sample),
                Some(&[Dimension::Fixed(size), ..]) => (size, [&[size], &sample[..]].concat()),
                _ => (fewest, [&[fewest], &sample[..]].concat()),
            };
            let fits = |axes: &Vec<Dimension>| {
                let fits = |(axis, &extent): (&Dimension, &usize)| axis.allows(extent);
                axes.len() == shape.len() && axes.iter().zip(&shape).all(fits)
            };
            if let Some(axes) = names.forms[name].shape.as_ref().filter(|axes| !fits(axes)) {
                let axes = axes.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ");
                bail!("the samples give {name:?} the shape {shape:?}, but it must be [{axes}]");
            }
            sizes.push(size);
            shapes.insert(name.clone(), shape);
        }
        let size = NonZeroUsize::new(sizes[0]).filter(|size| sizes.iter().all(|other| *other == size.get()));
        let advice = "give each array a first axis of its own, or fix an input with --const";
        Ok((size.with_context(|| format!("the inputs have no one batch size, but {sizes:?}: {advice}"))?, shapes))
    }

    /// These samples of the input `name`, as a tensor of the `shape` of a batch. Images keep their own size.
    pub fn take(&self, name: &str, rows: &[usize], shape: &[usize]) -> Result<Tensor> {
        let (ty, bytes) = match self {
            Self::Arrays { arrays, .. } => {
                let taken = arrays[name].rows(rows.iter().copied())?;
                (TensorType::new(taken.element(), shape), taken.bytes().to_vec())
            }
            Self::Media { group, .. } => {
                let tensors = rows.iter().map(|&row| (group.samples[row].read)()).collect::<Result<Vec<_>>>()?;
                let first = tensors[0].ty();
                ensure!(
                    tensors.iter().all(|tensor| tensor.ty() == first),
                    "{}: one batch cannot hold images of different sizes",
                    self.describe(rows)
                );
                let rank = group.shape.len();
                let shape = [&shape[..shape.len() - rank], &first.shape[first.rank() - rank..]].concat();
                (TensorType::new(first.element, shape), tensors.iter().flat_map(Tensor::bytes).copied().collect())
            }
        };
        Ok(Tensor::from_bytes(ty, &bytes)?)
    }

    pub fn describe(&self, rows: &[usize]) -> String {
        let samples = match (self, rows) {
            (Self::Media { group, .. }, &[row]) => group.samples[row].title.clone(),
            (_, [row]) => format!("sample {row}"),
            _ => format!("samples {} to {}", rows[0], rows[rows.len() - 1]),
        };
        if let Self::Arrays { path: Some(path), .. } = self {
            format!("{}: {samples}", path.display())
        } else {
            samples
        }
    }
}

fn has_numbered(folder: &Path) -> bool {
    Role::Input.positions_in(folder).is_ok_and(|found| !found.is_empty())
}

/// The sets in a folder of sets, in order, or else `path` alone.
fn sets_in(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().filter(|_| !has_numbered(path)).flatten().flatten();
    let is_set = |path: &PathBuf| if path.is_dir() { has_numbered(path) } else { extension(path) == "npz" };
    let all: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    let mut sets: Vec<PathBuf> = all.iter().filter(|path| is_set(path)).cloned().collect();
    sets.sort();
    if sets.is_empty() || all.iter().any(|path| Medium::of(path) == Some(Medium::Image)) {
        vec![path.to_owned()]
    } else {
        sets
    }
}
