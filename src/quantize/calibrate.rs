//! Measures the sites of a plan, by compiling a function that gives them all as its outputs.

use std::num::NonZeroUsize;

use castnet_runtime_stub::Model;

use super::histogram::Histogram;
use super::plan::Plan;
use super::profile::{Identity, Profile, Record};
use super::{QuantizeError, Result, load, run};
use crate::compile::{CompileOptions, optimize_widened};
use crate::graph::{Function, Module};
use crate::tensor::Tensor;

/// Runs samples through native code, and gathers a [`Profile`].
#[derive(Debug)]
pub struct Calibrator {
    probe: Model,
    records: Vec<Record>,
}

impl Calibrator {
    /// Compiles one of the functions of `module`, for a target that this machine can run.
    pub fn new(module: &Module, function: &Function, options: &CompileOptions) -> Result<Self> {
        let optimized = optimize_widened(&module.with_only(function.clone()))?;
        let function = &optimized.functions()[0];
        let (sites, records): (Vec<_>, Vec<_>) = (Plan::new(&function.graph).sites.into_iter())
            .map(|(value, site)| (value, Record { places: site.places, histogram: Histogram::default() }))
            .unzip();
        if sites.is_empty() {
            return Err(QuantizeError::NothingToQuantize);
        }
        Ok(Self { probe: load(&optimized.probe(function, &sites)?, options)?, records })
    }

    /// Measures one run, at the sizes of `inputs`. If it fails, nothing of it is recorded.
    pub fn observe(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.observe_copies(inputs, NonZeroUsize::MIN)
    }

    /// Measures a batch that is filled with `copies` of one sample, and counts that sample once. This is how a function
    /// with a fixed batch size takes the samples that are left over.
    pub(crate) fn observe_copies(&mut self, inputs: &[Tensor], copies: NonZeroUsize) -> Result<()> {
        let measure = |(tensor, record): (&Tensor, &Record)| {
            let histogram = Histogram::of(tensor.as_slice().expect("a site is f32"));
            histogram.map_err(|value| QuantizeError::NotFinite { tensor: record.places[0].to_string(), value })
        };
        let histograms =
            run(&self.probe, inputs)?.iter().zip(&self.records).map(measure).collect::<Result<Vec<_>>>()?;
        for (record, mut histogram) in self.records.iter_mut().zip(histograms) {
            histogram.divide(copies.get() as u64);
            record.histogram = record.histogram.merged(&histogram);
        }
        Ok(())
    }

    /// The profile, for the model with this identity. A tensor that was only ever zero has no range, and is left out.
    pub fn finish(mut self, model: Identity) -> Profile {
        self.records.retain(|record| record.histogram.min < record.histogram.max);
        Profile { model, tensors: self.records }
    }
}
