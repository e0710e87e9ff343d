//! The sample rate that a model takes. A clip is never resampled, so it must have that rate.

use anyhow::{Result, anyhow, ensure};
use castnet::Tensor;

use super::Stated;
use crate::cli::inputs::Named;
use crate::cli::text;

/// That of most models for speech and other sounds.
const USUAL: u32 = 16_000;

#[derive(Clone)]
pub struct Rate {
    hertz: u32,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Flag,
    Input(String),
    Metadata,
    Usual,
}

impl Rate {
    /// That of the flag, or else of an input that has been `given`, or else of the model's metadata.
    pub fn new(flag: Option<u32>, given: &Named, stated: &Stated) -> Result<Self> {
        let of_input = given.iter().find(|(name, value)| is_name(name) && value.len() == 1);
        let of_input = of_input.or(stated.rate_input.as_ref().map(|(name, value)| (name, value)));
        let (hertz, origin) = match (flag, of_input, &stated.rate) {
            (_, Some((name, value)), _) => {
                let hertz = of_tensor(name, value)?;
                ensure!(
                    flag.is_none_or(|flag| flag == hertz),
                    "--sample-rate contradicts the input {name:?}, which is {hertz}"
                );
                (hertz, Origin::Input(name.clone()))
            }
            (Some(hertz), ..) => (hertz, Origin::Flag),
            (.., Some(text)) => {
                let unclear = |_| anyhow!("the model gives its sample rate as {text:?}: pass --sample-rate HZ");
                (parse(text).map_err(unclear)?, Origin::Metadata)
            }
            _ => (USUAL, Origin::Usual),
        };
        Ok(Self { hertz, origin })
    }

    /// Fails unless a clip of `found` hertz has this rate.
    pub fn check(&self, found: u32) -> Result<()> {
        let hertz = self.hertz;
        let expected = match &self.origin {
            Origin::Flag => format!("--sample-rate is {hertz} Hz"),
            Origin::Input(name) => format!("the input {name:?} says {hertz} Hz"),
            Origin::Metadata => format!("the model states {hertz} Hz"),
            Origin::Usual => format!("a model that states no rate is assumed to take {hertz} Hz"),
        };
        let remedy = match &self.origin {
            Origin::Input(_) => "change that input".to_owned(),
            Origin::Flag | Origin::Metadata | Origin::Usual => format!("pass --sample-rate {found}"),
        };
        ensure!(
            found == hertz,
            "its sample rate is {found} Hz, but {expected}. castnet does not resample: convert it, as with `ffmpeg -i FILE \
             -ar {hertz} out.wav`, or if the model does take {found} Hz, {remedy}"
        );
        Ok(())
    }

    /// Says so if the rate is only assumed.
    pub fn announce(&self) {
        if matches!(self.origin, Origin::Usual) {
            text::note(&format!(
                "note: the model states no sample rate: assuming {USUAL} Hz, which --sample-rate changes"
            ));
        }
    }

    /// As in `8000 samples (0.50 s)`.
    pub fn length(&self, frames: usize) -> String {
        format!("{} ({:.2} s)", text::counted(frames, "sample"), frames as f64 / f64::from(self.hertz))
    }
}

/// Whether an input or a property with this name holds the rate.
pub fn is_name(name: &str) -> bool {
    let letters = name.replace(['_', '-', ' '], "").to_ascii_lowercase();
    matches!(letters.strip_prefix("audio").unwrap_or(&letters), "samplerate" | "samplingrate" | "sr")
}

fn of_tensor(name: &str, value: &Tensor) -> Result<u32> {
    let hertz = value.scalars().next().and_then(|value| whole(value.to_f64()));
    hertz.ok_or_else(|| anyhow!("the input {name:?} is {value}, which is no sample rate"))
}

pub fn parse(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().ok().and_then(whole).ok_or("expected a whole number of hertz, such as 16000")
}

fn whole(hertz: f64) -> Option<u32> {
    Some(hertz as u32).filter(|&whole| whole > 0 && f64::from(whole) == hertz)
}
