//! `castnet calibrate`: a model and samples to a profile, for `--quantize`.

mod samples;

use std::fmt::Write as _;
use std::io::Write as _;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use castnet::quantize::Calibrator;
use castnet::stub::{RuntimeBundle, Symbol};
use castnet::{Extent, ImportOptions, Tensor, TensorType};
use samples::Samples;

use super::inputs::{InputFlags, Named, Shapes};
use super::model::{Audience, ModelFlags, Source};
use super::sizes;
use super::{Usage, extension, text};
use crate::output::Outputs;

#[derive(clap::Args)]
#[command(mut_arg("sets", |set| set.help(
    "The samples: an .npz file in which the first axis of each array counts them, or a folder of images, WAV files or \
     input_N.pb. For samples of different sizes, repeat it, or give a folder of sets"
)))]
pub struct Arguments {
    /// The model's file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// The profile, which --quantize reads
    #[arg(short, long = "out", value_name = "PROFILE.json")]
    output: PathBuf,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        ensure!(extension(&self.output) == "json", Usage("the output must end in .json"));
        ensure!(!self.inputs.is_empty(), Usage("calibration needs samples: pass --inputs SET"));
        ensure!(!self.model.quantizes(), Usage("calibrate measures the float model: leave out --quantize"));
        self.model.check_one_signature()?;

        let mut source = Source::open(&self.path, &self.model, Audience::ThisMachine)?;
        let names = source.names();
        let sets = Samples::read(&self.inputs, &names, &mut source)?;
        Outputs::trial(&source.sources, &self.output)?;
        let batches = sets.iter().map(|samples| samples.batch(&names, &source)).collect::<Result<Vec<_>>>()?;
        if batches.len() > 1 && !source.options.has_ranges() {
            cover(&batches, &mut source.options);
        }
        let module = source.import_shaped(&batches[0].1)?;
        source.dump(&module)?;
        let function = &module.functions()[0];
        let calibrator = Calibrator::new(&module, function, &source.compile_options());
        let mut calibrator = calibrator.with_context(|| self.path.display().to_string())?;

        let mut bundle = RuntimeBundle::default();
        bundle.symbols = function.symbols(&module);
        bundle.sizes = function.size_ranges();

        let count = sets.iter().map(Samples::count).sum();
        let bar = text::progress_bar(count as u64, "samples")?;
        bar.set_message("calibrating");
        for (samples, (size, shapes)) in sets.iter().zip(batches) {
            let order: Vec<usize> = (0..samples.count()).collect();
            let (full, left_over) = order.split_at(order.len() - order.len() % size);
            // Padding a short batch would count some samples twice, so each of its samples fills a batch alone.
            for rows in full.chunks(size.get()).chain(left_over.chunks(1)) {
                let copies = if rows.len() == size.get() { NonZeroUsize::MIN } else { size };
                let take = |(name, shape): (&String, &Vec<usize>)| {
                    Ok((name.clone(), samples.take(name, &rows.repeat(copies.get()), shape)?))
                };
                let arguments = with_fresh_state(&bundle, &shapes.iter().map(take).collect::<Result<_>>()?)?;
                calibrator.observe_copies(&arguments, copies).with_context(|| samples.describe(rows))?;
                bar.inc(rows.len() as u64);
            }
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

/// The arguments of one run. State that is not given is fresh for each sample.
fn with_fresh_state(bundle: &RuntimeBundle, given: &Named) -> Result<Vec<Tensor>> {
    sizes::check_fresh(bundle, given)?;
    let sizes = sizes::chosen(bundle, given);
    let argument = |symbol: &Symbol| {
        given.get(&symbol.name).cloned().map_or_else(|| Tensor::zeros(TensorType::for_sizes(symbol, &sizes)), Ok)
    };
    Ok(bundle.inputs().iter().map(argument).collect::<Result<_, _>>()?)
}

/// Gives a range to each axis along which the batches differ.
fn cover(batches: &[(NonZeroUsize, Shapes)], options: &mut ImportOptions) {
    for (name, first) in &batches[0].1 {
        let extent = |(axis, &own): (usize, &usize)| {
            let all = || batches.iter().filter_map(|(_, shapes)| shapes.get(name)?.get(axis).copied());
            let [low, high] = [all().fold(own, usize::min), all().fold(own, usize::max)];
            if low == high { Extent::Fixed(own) } else { Extent::Range(low..=high) }
        };
        options.shapes.remove(name);
        options.set_shape(name.clone(), first.iter().enumerate().map(extent).collect());
    }
}
