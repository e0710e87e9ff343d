//! `castnet verify`: outputs against expected ones, native code against the interpreter, or int8 against float.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use castnet::Precision;
use castnet::Tensor;
use castnet::stub::Model;
use castnet::tensor_file::Role;

use super::compare::Tolerance;
use super::inputs::{InputFlags, Named, read_set, spare_set};
use super::model::Source;
use super::runner::Runner;
use super::subject::{Backend, Content, Subject, SubjectFlags, interpreted};
use super::{Usage, sizes, text};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectFlags,
    /// Sets that hold inputs and their expected outputs. With none, the interpreter gives the expected outputs
    #[arg(value_name = "DATA", help_heading = None)]
    data: Vec<PathBuf>,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    tolerance: Tolerance,
}

/// What of a set decides the code, beside the types of its inputs: the values of the optional ones.
type Settings = Named;

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        let subject = self.subject.open()?;
        if self.data.is_empty() {
            return self.against_interpreter(&subject, out);
        }
        ensure!(self.inputs.is_empty(), Usage("DATA holds its own inputs: leave out --inputs and --input"));
        self.data.iter().for_each(|set| spare_set(set, &subject.sources));
        let mut prepared = None;
        let mut failed = 0;
        for set in &self.data {
            failed += usize::from(!self.against_set(&subject, set, &mut prepared, out)?);
        }
        subject.write_trace()?;
        let advice = if self.subject.model.quantizes() { ": for int8, say with --atol how far they may" } else { "" };
        ensure!(
            failed == 0,
            "the outputs differ from the expected ones in {failed} of {} sets{advice}",
            self.data.len()
        );
        Ok(())
    }

    fn compare(&self, expected: &Tensor, found: &Tensor) -> Result<f64, String> {
        match self.subject.model.precision() {
            Precision::F32 => self.tolerance.compare(expected, found),
            Precision::Bf16 => self.tolerance.for_bf16(expected).compare(expected, found),
        }
    }

    /// `prepared` is the last set's runner, which serves again if it would be compiled in the same way.
    fn against_set(
        &self,
        subject: &Subject,
        set: &Path,
        prepared: &mut Option<(Settings, Runner)>,
        out: &mut String,
    ) -> Result<bool> {
        let names = subject.names();
        let title = set.display().to_string();
        let mut inputs = read_set(set, Role::Input, &names)?;
        let expected = read_set(set, Role::Output, &names)?;
        names.require_all(&inputs).and_then(|()| names.resume(&mut inputs)).context(title.clone())?;
        names.seed(self.subject.seed, &mut inputs).context(title.clone())?;
        ensure!(!expected.is_empty(), "{title} has none of the outputs {:?}", names.outputs);

        let mut settings = inputs.clone();
        settings.retain(|name, _| names.optional.contains(name));
        let is_model = matches!(subject.content, Content::Model(_));
        let runner = match prepared.take() {
            Some((earlier, runner)) if is_model && earlier == settings && runner.fits(&inputs) => runner,
            _ => subject.prepare(&inputs, subject.tracing()).context(title.clone())?.runner,
        };
        sizes::check_fresh(runner.function.bundle(), &inputs).context(title.clone())?;
        let found = runner.run(&runner.arguments(&inputs)?, subject.trace.clone()).context(title.clone())?;
        *prepared = Some((settings, runner));
        writeln!(out, "{}", text::printable(&title))?;
        if let Content::Model(source) = &subject.content
            && self.subject.model.quantizes()
        {
            against_float(source, &inputs, out)?;
        }
        let state = found.state.iter().filter(|(name, _)| expected.contains_key(name));
        self.report(state.chain(&found.outputs).map(|(name, tensor)| (name, expected.get(name), tensor)), out)
    }

    fn against_interpreter(&self, subject: &Subject, out: &mut String) -> Result<()> {
        let (Content::Model(source), Backend::Cpu) = (&subject.content, self.subject.backend) else {
            bail!(Usage("without DATA, verify needs a model and the cpu backend, to compare with the interpreter"));
        };
        let inputs = subject.inputs(&self.inputs)?;
        if self.subject.model.quantizes() {
            ensure!(subject.trace.is_none(), Usage("with --quantize, --trace needs DATA"));
            if subject.names().require_all(&inputs).is_err() {
                text::note("warning: seeded inputs need not fit the profile's ranges: pass real ones with --inputs");
            }
            return against_float(source, &inputs, out);
        }
        let module = source.import(&inputs)?;
        let model = Model::from_image(source.compile(&module, subject.tracing())?.into_image())?;
        let reference = interpreted(&module, &inputs)?;
        let arguments = reference.arguments(&inputs)?;
        let expected = reference.run(&arguments, None).context("in the interpreter")?;
        let found =
            subject.native(&model, &inputs)?.run(&arguments, subject.trace.clone()).context("in native code")?;
        subject.write_trace()?;
        writeln!(out, "native code against the interpreter")?;
        if self.report(expected.all().zip(found.all()).map(|((name, a), (_, b))| (name, Some(a), b)), out)? {
            return Ok(());
        }

        let function = module.functions().iter().find(|function| function.name() == reference.function.name());
        let function = function.expect("the runner was made from this module");
        let agree = |found: &Tensor, expected: &Tensor| self.compare(expected, found).is_ok();
        let Some(first) =
            crate::diagnose::first_difference(&module, function, &source.compile_options(), &arguments, agree)?
        else {
            bail!("native code differs from the interpreter, though no single layer does");
        };
        let how = self.compare(&first.expected, &first.found).err().unwrap_or_default();
        bail!("native code first differs from the interpreter at {:?}: {how}", first.layers);
    }

    /// Writes a line for each output, given as its name, its expected value and its value. Says whether all agree.
    fn report<'a>(
        &self,
        outputs: impl Iterator<Item = (&'a String, Option<&'a Tensor>, &'a Tensor)>,
        out: &mut String,
    ) -> Result<bool> {
        let mut all_agree = true;
        for (name, expected, found) in outputs {
            let name = text::printable(name);
            match expected.map(|expected| self.compare(expected, found)) {
                None => writeln!(out, "  skip  {name}: there is no expected value")?,
                Some(Ok(error)) => writeln!(out, "  ok    {name}: largest error {error:.1e}")?,
                Some(Err(how)) => {
                    all_agree = false;
                    writeln!(out, "  FAIL  {name}: {how}")?;
                }
            }
        }
        Ok(all_agree)
    }
}

/// Lists the error of each layer that `--quantize` changes, worst first, and then of each output.
fn against_float(source: &Source, inputs: &Named, out: &mut String) -> Result<()> {
    let (module, Some(quantizer)) = source.import_with_quantizer(inputs)? else { return Ok(()) };
    source.dump(&module)?;
    let runner = interpreted(&module, inputs)?;
    let position = module.functions().iter().position(|function| function.name() == runner.function.name());
    let position = position.expect("the runner was made from this module");
    let (layers, outputs) = quantizer.errors(position, &runner.arguments(inputs)?, &source.compile_options())?;

    let shown = |error: f64| format!("{error:.4}");
    let rows = layers.iter().map(|layer| {
        let how = layer.scaling.as_ref().map_or("a table".to_owned(), ToString::to_string);
        [shown(layer.own), shown(layer.accumulated), text::nodes(&layer.layers), how]
    });
    writeln!(out, "relative rms error against float, worst first")?;
    write!(out, "{}", text::table([">own", ">accumulated", "layer", "how"], rows))?;
    for (&output, error) in module.functions()[position].outputs().iter().zip(outputs) {
        writeln!(out, "output {}: {}", text::printable(&module.placeholder(output).name), shown(error))?;
    }
    Ok(())
}
