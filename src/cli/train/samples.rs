//! A set of labelled samples, checked and converted to what the model takes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use castnet::tensor_file::{self, Role};
use castnet::train::Loss;
use castnet::{DeclaredTensor, Dimension, ElementType, Tensor, TensorType};

use crate::cli::inputs::{Named, Shapes, fit_element, note_conversion};
use crate::cli::model::Source;
use crate::cli::text;

/// Arrays whose first axes have the same extent, which is not 0.
pub struct Samples {
    pub path: PathBuf,
    pub inputs: Named,
    /// The values of optional inputs, which hold for all samples.
    pub optional: Named,
    pub labels: Tensor,
    labels_name: String,
}

impl Samples {
    pub fn read(path: &Path, labels_name: &str, source: &Source) -> Result<Self> {
        let names = source.names();
        let (mut entries, outputs) = if path.is_dir() {
            (tensor_file::folder_entries(path, Role::Input)?, tensor_file::folder_entries(path, Role::Output)?)
        } else {
            (tensor_file::read_entries(path)?, Vec::new())
        };
        let Some((_, labels)) = entries.iter().chain(&outputs).find(|(name, _)| name == labels_name) else {
            let found: Vec<_> = entries.iter().chain(&outputs).map(|(name, _)| name).collect();
            bail!("{} has no array {labels_name:?}: give --labels one of {found:?}", path.display());
        };
        let labels = labels.as_ref().map_err(|error| anyhow!("{error}"))?.clone();
        // The labels of an autoencoder are its input.
        entries.retain(|(name, _)| name != labels_name || names.inputs.contains(name));
        let mut inputs = names.assign(entries, path, Role::Input)?;
        let mut optional = Named::new();
        for (name, value) in names.optional.iter().filter_map(|name| inputs.remove_entry(name)) {
            let value = fit_element(&value, &names.forms[&name], path)?;
            let count = labels.shape().first().filter(|&&count| count > 1);
            ensure!(
                count.is_none() || value.shape().first() != count || source.file.is_default(&name, &value),
                "{} has a value of {name:?} for each sample, but an input with an initializer takes one for all: export \
                 the model without that initializer, or pass the one value with --const",
                path.display()
            );
            optional.insert(name, value);
        }
        let missing: Vec<&String> = names.inputs.iter().filter(|name| !inputs.contains_key(*name)).collect();
        ensure!(missing.is_empty(), "{} has no array for the model's inputs {missing:?}", path.display());

        let mut samples = Self { path: path.to_owned(), inputs, optional, labels, labels_name: labels_name.to_owned() };
        samples.check_arrays().with_context(|| path.display().to_string())?;
        for declared in source.file.inputs() {
            if let Some(tensor) = samples.inputs.get_mut(&declared.name) {
                *tensor = fit_input(tensor, declared, path).with_context(|| path.display().to_string())?;
            }
        }
        Ok(samples)
    }

    pub fn count(&self) -> usize {
        self.labels.shape()[0]
    }

    /// The shape of each input in a batch of `size`.
    pub fn shapes(&self, size: usize) -> Shapes {
        self.inputs.iter().map(|(name, tensor)| (name.clone(), [&[size], &tensor.shape()[1..]].concat())).collect()
    }

    fn check_arrays(&self) -> Result<()> {
        let labels = &self.labels_name;
        for (name, tensor) in [(labels, &self.labels)].into_iter().chain(&self.inputs) {
            let count = *tensor.shape().first().with_context(|| format!("{name:?} has no axis to count samples"))?;
            ensure!(
                count == self.count(),
                "the arrays have unequal lengths: {name:?} has {count} samples, but {labels:?} has {}",
                self.count()
            );
            if let Some((sample, _)) = find(tensor, f64::is_nan) {
                bail!("sample {sample} of {name:?} holds a NaN");
            }
        }
        ensure!(self.count() > 0, "the set is empty: its arrays have no samples");
        Ok(())
    }

    /// Checks the labels against the `output` for a batch of `size`, and gives them the type that `loss` takes.
    pub fn fit_labels(&mut self, loss: Loss, output: &TensorType, size: usize) -> Result<()> {
        self.labels = self.fitted_labels(loss, output, size).with_context(|| self.path.display().to_string())?;
        Ok(())
    }

    fn fitted_labels(&self, loss: Loss, output: &TensorType, size: usize) -> Result<Tensor> {
        let name = &self.labels_name;
        let labels = &self.labels;
        let is_classifier = loss == Loss::CrossEntropy;
        let (needed, advice) = match &output.shape[..] {
            [rows @ .., _] if is_classifier => {
                (rows, "cross-entropy takes the number of a class for each row, and --loss mse a label for each value")
            }
            shape => (shape, "mse takes a label for each value"),
        };
        let batch = [&[size], &labels.shape()[1..]].concat();
        ensure!(
            batch.iter().filter(|&&extent| extent != 1).eq(needed.iter().filter(|&&extent| extent != 1)),
            "a batch of the labels {name:?} has the shape {batch:?}, but the model's first output is {output}: {advice}"
        );
        if !is_classifier {
            if let Some((sample, value)) = find(labels, f64::is_infinite) {
                bail!("sample {sample} of {name:?} has the label {value}");
            }
            return converted(labels, output.element, name, &self.path);
        }

        let classes = classes(output);
        ensure!(
            classes > 1,
            "the model's first output is {output}, which has no classes to choose from: try --loss mse"
        );
        if let Some((sample, value)) = find(labels, |x| x.fract() != 0.0) {
            bail!("sample {sample} of {name:?} has the label {value}, which is no class's number: try --loss mse");
        }
        if let Some((sample, value)) = find(labels, |x| !(0.0..classes as f64).contains(&x)) {
            bail!(
                "sample {sample} of {name:?} has the label {value}, which is out of range: the classes are 0 to {}",
                classes - 1
            );
        }
        converted(labels, ElementType::I64, name, &self.path)
    }
}

/// The extent of the last axis.
pub fn classes(output: &TensorType) -> usize {
    output.shape.last().copied().unwrap_or(1)
}

/// `samples` in the type of `input`, whose shape they must have but for the first axis.
fn fit_input(samples: &Tensor, input: &DeclaredTensor, path: &Path) -> Result<Tensor> {
    let name = &input.name;
    let ty = samples.ty();
    if let Some(axes) = &input.shape {
        let fits = |(axis, &size): (&Dimension, &usize)| axis.allows(size);
        ensure!(
            axes.len() == ty.rank() && axes.iter().zip(&ty.shape).skip(1).all(fits),
            "{name:?} is {ty}, but the model's input has the shape [{}], of which only the first axis counts samples",
            axes.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ")
        );
    }
    fit_element(samples, input, path)
}

/// The first sample that holds a faulty value, and that value.
fn find(tensor: &Tensor, is_faulty: impl Fn(f64) -> bool) -> Option<(usize, String)> {
    let (position, value) = tensor.scalars().enumerate().find(|(_, x)| is_faulty(x.to_f64()))?;
    Some((position / (tensor.len() / tensor.shape()[0]), text::value(value, tensor.element())))
}

fn converted(labels: &Tensor, element: ElementType, name: &str, path: &Path) -> Result<Tensor> {
    if labels.element() != element && labels.element().is_float() {
        note_conversion(name, labels.element(), element, path);
    }
    Ok(labels.converted(element)?)
}
