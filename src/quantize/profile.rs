//! The profile, and its file. Every later release reads version 1, so its fields and its checksum never change.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::histogram::Histogram;
use super::{QuantizeError, Result};
use crate::graph::Module;

const FORMAT: &str = "castnet-profile";
const VERSION: u64 = 1;

/// The ranges and histograms that a [`Calibrator`](super::Calibrator) measured.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub(super) model: Identity,
    pub(super) tensors: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub places: Vec<Place>,
    pub histogram: Histogram,
}

/// Names a tensor by a layer of the model, because the graph's own nodes change with the sizes and the release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    pub layer: String,
    pub side: Side,
    /// Counts the earlier places with this layer and side: a layer may hold several products.
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Side {
    /// What the layer's product reads.
    Input,
    Output,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} of {:?}", if self.side == Side::Input { "input" } else { "output" }, self.layer)
    }
}

/// Checksums that tell one model from another, whatever sizes each is imported with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(Checksums);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Checksums {
    file: u32,
    weights: BTreeMap<String, u32>,
}

impl Identity {
    /// Covers the named constants of `module`, and the contents of the `file` that it was imported from, if any.
    pub fn new(module: &Module, file: &[u8]) -> Self {
        let weights = module.constants().map(|(_, name, tensor)| (name.to_owned(), crc32fast::hash(tensor.bytes())));
        Self(Checksums { file: crc32fast::hash(file), weights: weights.collect() })
    }
}

impl Profile {
    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn fmt::Display| QuantizeError::Damaged(cause.to_string());
        let document: Value = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        match document["version"].as_u64().filter(|_| document["format"] == FORMAT) {
            Some(VERSION) => {}
            Some(version) => return Err(QuantizeError::Version(version)),
            None => return Err(damaged(&"it lacks the format's name or its version")),
        }
        let model = Identity(Checksums::deserialize(&document["model"]).map_err(|error| damaged(&error))?);
        let profile = Self { model, tensors: Vec::deserialize(&document["tensors"]).map_err(|error| damaged(&error))? };
        if document["checksum"] != profile.checksum() {
            return Err(damaged(&"its checksum is wrong"));
        }
        if !profile.tensors.iter().all(|record| record.histogram.is_consistent()) {
            return Err(damaged(&"a histogram does not fit its range"));
        }
        Ok(profile)
    }

    /// The profile's file, with a line for each tensor.
    pub fn to_json(&self) -> String {
        fn line(value: &impl Serialize) -> String {
            serde_json::to_string(value).expect("every key is text")
        }
        let checksum = self.checksum();
        let model = line(&self.model.0);
        let tensors = self.tensors.iter().map(line).collect::<Vec<_>>().join(",\n");
        let head = format!(r#""format":"{FORMAT}","version":{VERSION},"checksum":{checksum}"#);
        format!("{{{head},\n\"model\":{model},\n\"tensors\":[\n{tensors}\n]}}\n")
    }

    /// The number of tensors that it describes.
    pub(crate) fn tensor_count(&self) -> usize {
        self.tensors.len()
    }

    /// Covers the values and not their spelling, so the file may be formatted anew.
    fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        let mut add = |name: &str, numbers: &[u64]| {
            hasher.update(name.as_bytes());
            numbers.iter().for_each(|number| hasher.update(&number.to_le_bytes()));
        };
        add("", &[self.model.0.file.into()]);
        self.model.0.weights.iter().for_each(|(name, &checksum)| add(name, &[checksum.into()]));
        for Record { places, histogram: Histogram { min, max, zeros, exponent, first, counts } } in &self.tensors {
            places.iter().for_each(|place| add(&place.layer, &[place.side as u64, place.index.into()]));
            add("", &[min.to_bits().into(), max.to_bits().into(), *zeros, *exponent as u64, *first as u64]);
            add("", counts);
        }
        hasher.finalize()
    }

    /// Other sizes may take other branches and use other weights, so only those that both have are compared.
    pub(super) fn check_model(&self, Identity(model): &Identity) -> Result<()> {
        let measured = &self.model.0.weights;
        let shared: Vec<_> = model.weights.iter().filter(|(name, _)| measured.contains_key(*name)).collect();
        let difference = match shared.iter().find(|&&(name, &checksum)| measured[name] != checksum) {
            Some((name, _)) => format!("the weights {name:?} differ"),
            None if self.model.0.file != model.file => "its file differs".to_owned(),
            None if shared.is_empty() && *measured != model.weights => "they share no weights".to_owned(),
            None => return Ok(()),
        };
        Err(QuantizeError::OtherModel(difference))
    }

    /// All that was measured at any of `places`.
    pub(super) fn histogram(&self, places: &[Place]) -> Option<Histogram> {
        let records = self.tensors.iter().filter(|record| record.places.iter().any(|place| places.contains(place)));
        records.map(|record| record.histogram.clone()).reduce(|all, next| all.merged(&next))
    }
}
