//! `castnet calibrate`: a model and samples to a profile, for `--quantize`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use castnet::quantize::Calibrator;
use castnet::tensor_file::Role;
use castnet::{DeclaredTensor, Dimension, Tensor, TensorType};

use super::images::{self, ImageFlags};
use super::inputs::{InputFlags, Named, Shapes};
use super::model::{Audience, ModelFlags, Source};
use super::names::Names;
use super::{Usage, extension, text};
use crate::output::Outputs;

#[derive(clap::Args)]
#[command(mut_arg("set", |set| set.help(
    "The samples: an .npz file in which the first axis of each array counts them, or a folder of images or input_N.pb"
)))]
pub struct Arguments {
    /// The model's file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// The profile, which --quantize reads
    #[arg(short, long, value_name = "PROFILE.json")]
    output: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    model: ModelFlags,
}

/// There is at least one sample.
enum Samples<'a> {
    /// The first axis of each has the same extent.
    Arrays(Named),
    /// They are decoded as they are needed, so there may be any number.
    Images { paths: Vec<PathBuf>, flags: &'a ImageFlags, input: DeclaredTensor },
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        ensure!(extension(&self.output) == "json", Usage("the output must end in .json"));
        ensure!(!self.inputs.is_empty(), Usage("calibration needs samples: pass --inputs SET"));
        ensure!(!self.model.quantizes(), Usage("calibrate measures the float model: leave out --quantize"));

        let mut source = Source::open(&self.path, &self.model, Audience::ThisMachine)?;
        let names = source.names();
        let samples = Samples::read(&self.inputs, &names, &mut source)?;
        Outputs::trial(&source.sources, &self.output)?;
        let (size, shapes) = samples.batch(&names)?;
        let module = source.import_shaped(&shapes)?;
        source.dump(&module)?;
        let function = &module.functions()[0];
        let calibrator = Calibrator::new(&module, function, &source.compile_options());
        let mut calibrator = calibrator.with_context(|| self.path.display().to_string())?;

        let count = samples.count();
        let bar = text::progress_bar(samples.count() as u64, "samples")?;
        bar.set_message("calibrating");
        let order: Vec<usize> = (0..count).collect();
        let (full, left_over) = order.split_at(count - count % size);
        // Padding a short batch would count some samples twice, so each of its samples fills a batch alone.
        for rows in full.chunks(size.get()).chain(left_over.chunks(1)) {
            let copies = if rows.len() == size.get() { NonZeroUsize::MIN } else { size };
            let argument = |input: &_| {
                let input = module.placeholder(*input);
                // State that is not given is fresh for each sample.
                if !shapes.contains_key(&input.name) {
                    return Ok(Tensor::zeros(input.ty.clone())?);
                }
                samples.take(&input.name, &rows.repeat(copies.get()), &input.ty)
            };
            let arguments = function.inputs().iter().map(argument).collect::<Result<Vec<_>>>()?;
            calibrator.observe_copies(&arguments, copies).with_context(|| samples.describe(rows))?;
            bar.inc(rows.len() as u64);
        }
        drop(bar);

        let profile = calibrator.finish(source.identity(&module, &source.options));
        let mut files = Outputs::new(&source.sources);
        files.add(&self.output, |out| out.write_all(profile.to_json().as_bytes()))?;
        files.commit()?;
        let tensors = text::counted(profile.tensor_count(), "tensor");
        let samples = text::counted(count, "sample");
        Ok(writeln!(out, "{}: {tensors}, measured on {samples}", text::printable(&self.output.to_string_lossy()))?)
    }
}

impl<'a> Samples<'a> {
    fn read(flags: &'a InputFlags, names: &Names, source: &mut Source) -> Result<Self> {
        let is_unnumbered = |set: &&std::path::Path| Role::Input.positions_in(set).is_ok_and(|found| found.is_empty());
        let Some(folder) = flags.only_set().filter(|set| set.is_dir()).filter(is_unnumbered) else {
            return Self::arrays(flags, names, source);
        };
        let paths = images::list(folder)?;
        source.sources.add_parts(&paths);
        let first = paths.first().with_context(|| format!("{} has no image or input_N.pb", folder.display()))?;
        let [name] = &names.inputs[..] else {
            bail!("images fill one input, but the model has {:?}: fix the others with --const", names.inputs);
        };
        // The first image settles a size that the model leaves open.
        let mut input = names.forms[name].clone();
        let shape = flags.images.read(first, &input)?.shape().iter().map(|&extent| Dimension::Fixed(extent)).collect();
        input.shape = Some(shape);
        Ok(Self::Images { paths, flags: &flags.images, input })
    }

    fn arrays(flags: &InputFlags, names: &Names, source: &mut Source) -> Result<Self> {
        let mut arrays = flags.read(names, &source.sources)?;
        names.require_all(&arrays)?;
        source.fix_optional(&mut arrays);
        for (name, array) in &arrays {
            ensure!(array.ty().rank() > 0, "{name:?} has no axis to count samples: fix its value with --const");
        }
        let counts: Vec<(&String, usize)> = arrays.iter().map(|(name, array)| (name, array.shape()[0])).collect();
        ensure!(counts.iter().all(|(_, count)| *count == counts[0].1), "the arrays have unequal lengths: {counts:?}");
        ensure!(counts.first().is_some_and(|&(_, count)| count > 0), "the set is empty: it has no samples");
        Ok(Self::Arrays(arrays))
    }

    fn count(&self) -> usize {
        match self {
            Self::Arrays(arrays) => arrays.values().next().map_or(0, |array| array.shape()[0]),
            Self::Images { paths, .. } => paths.len(),
        }
    }

    /// The samples in a run, and the shape that gives each input. It is one sample unless the size is fixed.
    fn batch(&self, names: &Names) -> Result<(NonZeroUsize, Shapes)> {
        let mut sizes = Vec::new();
        let mut shapes = Shapes::new();
        let given = match self {
            Self::Arrays(arrays) => arrays.keys().collect(),
            Self::Images { input, .. } => vec![&input.name],
        };
        for name in given {
            let sample = match self {
                Self::Arrays(arrays) => arrays[name].shape()[1..].to_vec(),
                Self::Images { paths, flags, input } => {
                    let image = flags.read(&paths[0], input)?;
                    image.shape()[image.ty().rank() - 3..].to_vec()
                }
            };
            let (size, shape) = match names.forms[name].shape.as_deref() {
                // An array with an axis more than the input holds a whole input for each sample.
                Some(axes) if axes.len() == sample.len() => (1, sample),
                Some(&[Dimension::Fixed(size), ..]) => (size, [&[size], &sample[..]].concat()),
                _ => (1, [&[1], &sample[..]].concat()),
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

    /// These samples of the input `name`, as a tensor of type `ty`.
    fn take(&self, name: &str, rows: &[usize], ty: &TensorType) -> Result<Tensor> {
        let mut bytes = Vec::new();
        match self {
            Self::Arrays(arrays) => bytes.extend(arrays[name].rows(rows.iter().copied())?.bytes()),
            Self::Images { paths, flags, input } => {
                for &row in rows {
                    bytes.extend(flags.read(&paths[row], input)?.bytes());
                }
            }
        }
        Ok(Tensor::from_bytes(ty.clone(), &bytes)?)
    }

    fn describe(&self, rows: &[usize]) -> String {
        match (self, rows) {
            (Self::Images { paths, .. }, &[row]) => paths[row].display().to_string(),
            (_, [row]) => format!("sample {row}"),
            _ => format!("samples {} to {}", rows[0], rows[rows.len() - 1]),
        }
    }
}
