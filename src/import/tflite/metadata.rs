//! What a file says of the values that its inputs take, beyond their types.

use std::collections::BTreeMap;

use castnet_runtime_stub::Quantization;

use super::table::{Reader, Table};
use super::{Model, schema};
use crate::graph::Result;
use crate::import::Metadata;

impl Model {
    /// No run depends on the metadata, so a fault in it leaves it empty.
    pub fn metadata(&self) -> Metadata {
        let rate = self.sample_rate().ok().flatten().map(|rate| ("sample_rate".to_owned(), rate.to_string()));
        Metadata { properties: rate.into_iter().collect(), ..Metadata::default() }
    }

    pub fn input_quantization(&self) -> BTreeMap<String, Quantization> {
        let inputs = self.entries.iter().rev().flat_map(|entry| entry.tensors(&entry.main().inputs));
        inputs.filter_map(|info| Some((info.name.clone(), info.quantization().ok()?))).collect()
    }

    /// That of the first input that has one. The metadata is a flatbuffer of its own, in one of the file's buffers.
    fn sample_rate(&self) -> Result<Option<u32>> {
        let reader = Reader::new(&self.bytes);
        let model = reader.root()?;
        let entries = model.tables(6, |entry| Ok((entry.text(0)?, entry.number(1, 0u32)?)))?;
        let Some(&(_, index)) = entries.iter().find(|(name, _)| name == "TFLITE_METADATA") else { return Ok(None) };
        let buffers = schema::read_buffers(&self.bytes, model)?;
        let Some(buffer) = buffers.get(index as usize) else { return Ok(None) };

        let reader = Reader::new(buffer);
        let rates = reader.root()?.tables(3, |subgraph| subgraph.tables(2, rate_of))?;
        Ok(rates.into_iter().flatten().flatten().next())
    }
}

fn rate_of(tensor: Table) -> Result<Option<u32>> {
    const AUDIO_PROPERTIES: u8 = 4;
    let Some(content) = tensor.table(3)? else { return Ok(None) };
    match content.table(1)? {
        Some(audio) if content.number(0, 0)? == AUDIO_PROPERTIES => {
            Ok(Some(audio.number(0, 0)?).filter(|&rate| rate > 0))
        }
        _ => Ok(None),
    }
}
