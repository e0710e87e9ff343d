//! Sound files as tensors, in the shape and the type of a model's input. Whatever is done to make a clip fit is said.

mod layout;
mod rate;
pub mod wav;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use castnet::stub::{Quantization, RuntimeBundle};
use castnet::{DeclaredTensor, Extent, ModelFile, Tensor};
use layout::Layout;
use rate::Rate;
use wav::Wav;

use super::{Group, Sample, start_of};
use crate::cli::inputs::Named;
use crate::cli::{extension, text};
use crate::import::map;

/// For messages.
pub const FORMATS: &str = "a WAV file";

#[derive(clap::Args)]
#[command(next_help_heading = "Sound")]
pub struct SoundFlags {
    /// The sample rate that the model takes, which a WAV file must have [default: what the model states, or else 16000]
    #[arg(long, value_name = "HZ", value_parser = rate::parse)]
    sample_rate: Option<u32>,
}

/// What a model says of the sound that it takes, beside its inputs' types.
#[derive(Default)]
pub struct Stated {
    /// As its metadata spells it.
    rate: Option<String>,
    /// An input that holds the rate, and whose value is fixed.
    rate_input: Option<(String, Tensor)>,
    quantization: BTreeMap<String, Quantization>,
}

/// An input that clips are to fill.
#[derive(Clone)]
pub struct Listener {
    input: DeclaredTensor,
    quantization: Option<Quantization>,
    rate: Rate,
}

pub fn is_wav(path: &Path) -> bool {
    matches!(extension(path).as_str(), "wav" | "wave") || wav::has_signature(&start_of(path))
}

/// Other formats count, so that they get a message which says what they are.
pub fn is_sound(path: &Path) -> bool {
    matches!(extension(path).as_str(), "mp3" | "flac" | "ogg" | "oga" | "opus" | "m4a" | "aac" | "aif" | "aiff")
        || is_wav(path)
}

/// Whether `input` has the shape of a waveform in mono or stereo.
pub fn fits(input: &DeclaredTensor) -> bool {
    Layout::of(&DeclaredTensor { element: None, ..input.clone() }, None, 1).is_ok()
}

impl SoundFlags {
    pub fn is_empty(&self) -> bool {
        self.sample_rate.is_none()
    }

    /// `given` has the other inputs, one of which may be the rate.
    pub fn listener(&self, input: &DeclaredTensor, stated: &Stated, given: &Named) -> Result<Listener> {
        let rate = Rate::new(self.sample_rate, given, stated)?;
        Ok(Listener { input: input.clone(), quantization: stated.quantization.get(&input.name).copied(), rate })
    }
}

impl Stated {
    pub fn of_model(file: &ModelFile, constants: &Named) -> Self {
        let rate = file.metadata().properties.into_iter().find(|(key, _)| rate::is_name(key));
        let rate_input = constants.iter().find(|(name, value)| rate::is_name(name) && value.len() == 1);
        Self {
            rate: rate.map(|(_, text)| text),
            rate_input: rate_input.map(|(name, value)| (name.clone(), value.clone())),
            quantization: file.input_quantization(),
        }
    }

    /// A stream keeps no metadata.
    pub fn of_function(bundle: &RuntimeBundle) -> Self {
        let scaled = bundle.inputs().iter().filter_map(|input| Some((input.name.clone(), input.quantization?)));
        Self { quantization: scaled.collect(), ..Self::default() }
    }
}

impl Listener {
    /// The clip at `path`, with a batch of one if the input has that axis. For a fixed length it is cut or padded.
    pub fn read(&self, path: &Path) -> Result<Tensor> {
        let (wav, layout) = self.open(path)?;
        let length = layout.length.unwrap_or(wav.frames());
        let tensor = layout.tensor(&wav, 0, length).with_context(|| failure(path))?;
        self.rate.announce();
        let file = path.display();
        if let Some(mixing) = mixing(&wav, &layout) {
            text::note(&format!("note: {file}: {mixing}"));
        }
        let lengths =
            format!("{file} has {}, and the input takes {}", self.rate.length(wav.frames()), self.rate.length(length));
        if wav.frames() < length {
            text::note(&format!("note: {lengths}: padding its end with silence"));
        } else if wav.frames() > length {
            text::note(&format!("warning: {lengths}: using only its start"));
        }
        Ok(tensor)
    }

    /// All of the clips, as samples that fit the input and the `extents` of its flags. Nothing of a long clip is left
    /// out: its last piece overlaps the one before.
    pub fn samples<'a>(self, paths: &[PathBuf], extents: &[Option<Extent>]) -> Result<Vec<Group<'a>>> {
        let listener = Rc::new(self);
        let mut groups: BTreeMap<Vec<usize>, Vec<Sample>> = BTreeMap::new();
        let mut changes: BTreeMap<String, usize> = BTreeMap::new();
        for path in paths {
            let (wav, layout) = listener.open(path)?;
            let frames = wav.frames();
            let (least, most) = lengths(&layout, extents).into_inner();
            let length = frames.max(least).min(most).max(1);
            let fitted = listener.rate.length(length);
            let fitting = match frames.cmp(&length) {
                std::cmp::Ordering::Less => Some(format!("padding with silence to {fitted}")),
                std::cmp::Ordering::Equal => None,
                std::cmp::Ordering::Greater => Some(format!("cutting into pieces of {fitted}")),
            };
            mixing(&wav, &layout)
                .into_iter()
                .chain(fitting)
                .for_each(|change| *changes.entry(change).or_default() += 1);

            for start in (0..frames).step_by(length).map(|start| start.min(frames.saturating_sub(length))) {
                let place = if frames > length { format!(", from sample {start}") } else { String::new() };
                let title = format!("{}{place}", path.display());
                let listener = listener.clone();
                let path = path.clone();
                let read = move || {
                    let (wav, layout) = listener.open(&path)?;
                    layout.tensor(&wav, start, length).with_context(|| failure(&path))
                };
                groups.entry(layout.clip_shape(length)).or_default().push(Sample { title, read: Box::new(read) });
            }
        }
        listener.rate.announce();
        for (change, count) in changes {
            text::note(&format!("note: {count} of {}: {change}", text::counted(paths.len(), "clip")));
        }
        Ok(groups.into_iter().map(|(shape, samples)| Group { shape, samples }).collect())
    }

    fn open(&self, path: &Path) -> Result<(Wav, Layout)> {
        let open = || {
            let wav = Wav::parse(map(path)?)?;
            let layout = Layout::of(&self.input, self.quantization, wav.channels)?;
            self.rate.check(wav.rate)?;
            anyhow::Ok((wav, layout))
        };
        open().with_context(|| failure(path))
    }
}

/// The lengths that the model and the flags allow.
fn lengths(layout: &Layout, extents: &[Option<Extent>]) -> RangeInclusive<usize> {
    let of_flag = extents.get(layout.time_axis).and_then(|extent| Some(extent.as_ref()?.range()));
    layout.length.map(|length| length..=length).or(of_flag).unwrap_or(1..=usize::MAX)
}

fn mixing(wav: &Wav, layout: &Layout) -> Option<String> {
    match (wav.channels, layout.channels) {
        (recorded, taken) if recorded == taken => None,
        (1, _) => Some("giving the one channel to both of the input's".to_owned()),
        (recorded, _) => Some(format!("taking the mean of {recorded} channels")),
    }
}

fn failure(path: &Path) -> String {
    format!("cannot use the sound {}", path.display())
}
