//! How an input holds a waveform: along which axes, and in which units.

use anyhow::{Result, bail, ensure};
use castnet::stub::Quantization;
use castnet::{DeclaredTensor, Dimension, ElementType, Tensor, TensorType};

use super::wav::Wav;

/// A second axis that is longer than this is that of a spectrogram or an image.
const MAX_CHANNELS: usize = 8;

pub struct Layout {
    /// A batch has 1 here, and the time 0.
    shape: Vec<usize>,
    pub time_axis: usize,
    /// That of the time, if the input fixes it.
    pub length: Option<usize>,
    pub channels: usize,
    channels_last: bool,
    has_batch: bool,
    element: ElementType,
    /// What an integer stands for.
    levels: Option<Quantization>,
}

impl Layout {
    /// That of `input`, for a clip with `recorded` channels. Those tell a first axis of channels from a batch.
    pub fn of(input: &DeclaredTensor, quantization: Option<Quantization>, recorded: usize) -> Result<Self> {
        let name = &input.name;
        let element = input.element.unwrap_or(ElementType::F32);
        let Some(axes) = &input.shape else { bail!("the input {name:?} has no known shape: give it one with --shape") };
        let listed = axes.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ");
        let refusal = format!("the input {name:?} is {element}[{listed}], which cannot be a waveform");
        let Some(time_axis) = time_axis(axes) else {
            bail!(
                "{refusal}: that has one axis of time, beside any batch and a fixed number of channels. Fix other open \
                 axes with --shape. A spectrogram must be computed first, and given as a tensor"
            );
        };
        let Some(levels) = levels(element, quantization) else {
            bail!("{refusal}: it must hold floats, i16, or integers whose scale and zero point stand for -1 to 1");
        };

        let is_channels = |count: usize| axes.len() == 2 && count > 1 && (count == 2 || count == recorded);
        let has_batch = time_axis > 0 && !fixed(&axes[0]).is_some_and(is_channels);
        let extent = |(axis, dimension)| match axis {
            _ if axis == time_axis => 0,
            0 if has_batch => 1,
            _ => fixed(dimension).unwrap_or(1),
        };
        let shape: Vec<usize> = axes.iter().enumerate().map(extent).collect();
        let channels = shape.iter().copied().fold(1, usize::max);
        ensure!(
            channels == recorded || channels == 1 || (channels, recorded) == (2, 1),
            "the input {name:?} is {element}[{listed}], and so takes {channels} channels, but the file has {recorded}"
        );
        let channels_last = shape[time_axis..].contains(&channels);
        Ok(Self {
            shape,
            time_axis,
            length: fixed(&axes[time_axis]),
            channels,
            channels_last,
            has_batch,
            element,
            levels,
        })
    }

    /// The shape of one clip of this length, without the axis of a batch.
    pub fn clip_shape(&self, length: usize) -> Vec<usize> {
        self.shape(length).split_off(self.has_batch.into())
    }

    fn shape(&self, length: usize) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape[self.time_axis] = length;
        shape
    }

    /// `length` frames from `start` on, with silence past the clip's end. One channel is the mean of the clip's.
    pub fn tensor(&self, wav: &Wav, start: usize, length: usize) -> Result<Tensor> {
        let &Self { channels, channels_last, .. } = self;
        let mut fault = None;
        let value = |at: usize| {
            let (time, channel) =
                if channels_last { (at / channels, at % channels) } else { (at % length, at / length) };
            let sample = match start + time {
                frame if frame >= wav.frames() => 0.0,
                frame if channels == wav.channels => wav.sample(frame, channel),
                frame => (0..wav.channels).map(|each| wav.sample(frame, each)).sum::<f64>() / wav.channels as f64,
            };
            if !sample.is_finite() {
                fault.get_or_insert(start + time);
            }
            let level =
                |Quantization { scale, zero_point }| (sample / f64::from(scale)).round() + f64::from(zero_point);
            self.levels.map_or(sample, level).into()
        };
        let tensor = Tensor::from_fn(TensorType::new(self.element, self.shape(length)), value)?;
        match fault {
            Some(frame) => bail!("its sample {frame} is not a finite number"),
            None => Ok(tensor),
        }
    }
}

fn fixed(axis: &Dimension) -> Option<usize> {
    if let Dimension::Fixed(extent) = *axis { Some(extent) } else { None }
}

/// The axis that is open or the longest, provided that the others can be a batch and channels.
fn time_axis(axes: &[Dimension]) -> Option<usize> {
    let (first, rest) = axes.split_first()?;
    let says = |words: &[&str]| matches!(first, Dimension::Named(name) if words.iter().any(|word| name.to_lowercase().contains(word)));
    let is_long = |axis: &Dimension| fixed(axis).is_none_or(|extent| extent > 2);
    let is_batch =
        says(&["batch"]) || (fixed(first).is_none() && rest.iter().any(is_long) && !says(&["time", "frame"]));
    let extent = |axis: usize| if axis == 0 && is_batch { 1 } else { fixed(&axes[axis]).unwrap_or(usize::MAX) };
    let time = (0..axes.len()).max_by_key(|&axis| extent(axis))?;
    let others = || (0..axes.len()).filter(|&axis| axis != time && extent(axis) != 1);
    // Four axes are those of an image, unless they only wrap a waveform for a convolution.
    let most = usize::from(axes.len() < 4);
    let fits = extent(time) > 1
        && others().all(|axis| (2..=MAX_CHANNELS).contains(&extent(axis)) && extent(axis) < extent(time))
        && others().filter(|&axis| axis > 0 || time == 0).count() <= most;
    fits.then_some(time)
}

/// What the integers of an input stand for, or `Some(None)` for floats, if it can hold a waveform.
fn levels(element: ElementType, quantization: Option<Quantization>) -> Option<Option<Quantization>> {
    // Converters also write a scale of 0 or 1 for integers that stand for themselves.
    match quantization.filter(|levels| levels.zero_point != 0 || ![0.0, 1.0].contains(&levels.scale)) {
        _ if element.is_float() => Some(None),
        Some(levels @ Quantization { scale, zero_point }) => {
            let least = if element.is_signed() { -1i64 << (element.bits() - 1) } else { 0 };
            (scale > 0.0 && scale < 1.0 && i64::from(zero_point) > least).then_some(Some(levels))
        }
        None => (element == ElementType::I16).then_some(Some(Quantization { scale: 1.0 / 32768.0, zero_point: 0 })),
    }
}
