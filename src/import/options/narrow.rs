//! Options for a model that has lost some of its inputs.

use std::collections::BTreeSet;

use super::formula::Formula;
use super::{Extent, ImportOptions, symbols};
use crate::import::DeclaredTensor;

impl ImportOptions {
    /// The same options without what they say only of the `lost` inputs. The shape of one still sets the dimensions that it
    /// shares with the `kept` ones.
    pub(in crate::import) fn without_inputs(&self, lost: &[DeclaredTensor], kept: &[DeclaredTensor]) -> Self {
        let mut options = self.clone();
        let shaped: Vec<DeclaredTensor> = kept.iter().filter(|input| self.gives_shape(&input.name)).cloned().collect();
        let shown = symbols(&shaped);
        for DeclaredTensor { name, shape, .. } in lost {
            let value = options.constants.remove(name).map(|value| value.shape().to_vec());
            let fixed =
                options.shapes.remove(name).or(value).map(|shape| shape.into_iter().map(Extent::Fixed).collect());
            let extents = options.open_shapes.remove(name).or(fixed).unwrap_or_default();
            for (dimension, extent) in shape.iter().flatten().zip(extents) {
                let symbol =
                    dimension.shared_symbol().filter(|symbol| !options.sets(symbol) && !shown.contains(symbol));
                if let Some(symbol) = symbol {
                    options.set_dim(symbol, extent);
                }
            }
        }
        let [lost, kept_names] = [lost, kept].map(names_in);
        options.dims.retain(|symbol, _| kept_names.contains(symbol) || !lost.contains(symbol));
        options.ranges.retain(|symbol, _| kept_names.contains(symbol) || !lost.contains(symbol));
        options
    }
}

/// The names of the inputs' axes, and those that their formulas hold.
fn names_in(inputs: &[DeclaredTensor]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for symbol in symbols(inputs) {
        names.insert(symbol.to_owned());
        names.extend(Formula::parse(symbol).iter().flat_map(Formula::names).map(str::to_owned));
    }
    names
}
