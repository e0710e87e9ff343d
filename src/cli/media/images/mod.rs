//! Image files as tensors, in the shape and the type of a model's input.

mod file;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use castnet::{DeclaredTensor, Dimension, ElementType, Extent, Tensor, TensorType};
use file::decode;
pub use file::{FORMATS, is_image};
use image::DynamicImage;
use image::imageops::FilterType;

use super::{Group, Sample};

/// The longest side that an image is resized to.
const MAX_SIDE: usize = 1 << 14;

/// A pixel from 0 to 255 becomes `(pixel * scale - mean) / std`. One of 16 bits has that range too, in finer steps.
#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub struct ImageFlags {
    /// crop: keep the largest middle part that has the input's proportions; stretch: keep all; N: scale the shorter
    /// side to N pixels, and keep the middle [default: crop]
    #[arg(long, value_name = "crop|stretch|N", value_parser = parse_resize)]
    resize: Option<Resize>,
    /// Multiply pixels, which run from 0 to 255, by this [default: 1/255 for floats, and 1 for integers, or 257 if they
    /// and the image have 16 bits or more]
    #[arg(long, value_name = "X[,X,X]", value_delimiter = ',', value_parser = parse_number)]
    scale: Vec<f64>,
    /// Then subtract this, for all channels or for each [default: 0, and 128 for i8, or 32768 for i16 at a scale of 257]
    #[arg(long, value_name = "X[,X,X]", value_delimiter = ',', value_parser = parse_number, allow_hyphen_values = true)]
    mean: Vec<f64>,
    /// Then divide by this [default: 1]
    #[arg(long, value_name = "X[,X,X]", value_delimiter = ',', value_parser = parse_divisor)]
    std: Vec<f64>,
    /// Order the channels blue, green, red
    #[arg(long)]
    bgr: bool,
}

/// How an image comes to the input's size.
#[derive(Clone, Copy)]
enum Resize {
    Crop,
    Stretch,
    ShorterSide(usize),
}

/// How an input holds one image.
struct Layout {
    channels: usize,
    channels_last: bool,
    /// The height and the width, where the input fixes them.
    size: [Option<usize>; 2],
    has_batch: bool,
}

impl ImageFlags {
    pub fn is_empty(&self) -> bool {
        self.resize.is_none() && self.scale.is_empty() && self.mean.is_empty() && self.std.is_empty() && !self.bgr
    }

    /// The image at `path` as a value for `input`, with a batch of one if it has that axis.
    pub fn read(&self, path: &Path, input: &DeclaredTensor) -> Result<Tensor> {
        let convert = || {
            let layout = Layout::of(input)?;
            let image = fitted(decode(path)?, layout.size, self.resize.unwrap_or(Resize::Crop))?;
            self.tensor(&image, &layout, input.element.unwrap_or(ElementType::F32))
        };
        convert().with_context(|| format!("cannot use the image {}", path.display()))
    }

    /// A sample for each of `paths`. The first settles a size that neither the model nor the `extents` of a flag do.
    pub fn samples(
        &self,
        paths: &[PathBuf],
        mut input: DeclaredTensor,
        extents: &[Option<Extent>],
    ) -> Result<Group<'_>> {
        let first = self.read(&paths[0], &input)?;
        for ((axis, &extent), flag) in input.shape.iter_mut().flatten().zip(first.shape()).zip(extents) {
            if !matches!(flag, Some(Extent::Range(_))) {
                *axis = Dimension::Fixed(extent);
            }
        }
        let input = Rc::new(input);
        let sample = |path: PathBuf| {
            let input = input.clone();
            Sample { title: path.display().to_string(), read: Box::new(move || self.read(&path, &input)) }
        };
        let shape = first.shape()[first.ty().rank() - 3..].to_vec();
        Ok(Group { shape, samples: paths.iter().cloned().map(sample).collect() })
    }

    fn tensor(&self, image: &DynamicImage, layout: &Layout, element: ElementType) -> Result<Tensor> {
        let &Layout { channels, channels_last, has_batch, .. } = layout;
        let for_each = |flag: &str, given: &[f64], usual: f64| match given {
            [] => Ok(vec![usual; channels]),
            &[all] => Ok(vec![all; channels]),
            each if each.len() == channels => Ok(each.to_vec()),
            _ => bail!("{flag} has {} numbers, but the input's channel count is {channels}", given.len()),
        };
        let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
        let steps = if is_deep { 257.0 } else { 1.0 };
        let (usual_scale, usual_mean) = match element {
            _ if element.is_float() => (1.0 / 255.0, 0.0),
            ElementType::I8 => (1.0, 128.0),
            ElementType::I16 if is_deep && self.scale.is_empty() => (steps, 32768.0),
            _ if element.bits() >= 16 => (steps, 0.0),
            _ => (1.0, 0.0),
        };
        let scale = for_each("--scale", &self.scale, usual_scale)?;
        let mean = for_each("--mean", &self.mean, usual_mean)?;
        let std = for_each("--std", &self.std, 1.0)?;

        let height = image.height() as usize;
        let width = image.width() as usize;
        let shape = if channels_last { [1, height, width, channels] } else { [1, channels, height, width] };
        let levels = match is_deep {
            true => image.to_rgba16().into_raw(),
            false => image.to_rgba8().iter().copied().map(u16::from).collect(),
        };
        let pixels = levels.as_chunks::<4>().0;
        let area = height * width;
        let value = |at: usize| {
            let (pixel, channel) = if channels_last { (at / channels, at % channels) } else { (at % area, at / area) };
            let [red, green, blue, alpha] = pixels[pixel].map(f64::from);
            let level = match channels {
                // The weights of ITU-R BT.601, which JPEG uses too.
                1 => (0.299 * red + 0.587 * green + 0.114 * blue).round(),
                _ if self.bgr => [blue, green, red, alpha][channel],
                _ => [red, green, blue, alpha][channel],
            };
            let value = (level / steps * scale[channel] - mean[channel]) / std[channel];
            if element.is_float() { value } else { value.round() }.into()
        };
        Ok(Tensor::from_fn(TensorType::new(element, &shape[usize::from(!has_batch)..]), value)?)
    }
}

impl Layout {
    fn of(input: &DeclaredTensor) -> Result<Self> {
        let fixed = |axis: &Dimension| if let Dimension::Fixed(extent) = *axis { Some(extent) } else { None };
        let extents: Vec<Option<usize>> = input.shape.iter().flatten().map(fixed).collect();
        if let [_, first, middle, last] | [first, middle, last] = extents[..] {
            let has_batch = extents.len() == 4;
            for channels in [3, 1, 4] {
                if first == Some(channels) {
                    return Ok(Self { channels, channels_last: false, size: [middle, last], has_batch });
                } else if last == Some(channels) {
                    return Ok(Self { channels, channels_last: true, size: [first, middle], has_batch });
                }
            }
        }
        bail!(
            "the input {:?} is not known to be NCHW or NHWC with 1, 3 or 4 channels: fix its shape with --shape, or \
             give it a tensor",
            input.name
        )
    }
}

/// `image` at `size`. A side that is open keeps its length, or takes the one that `resize` scales it to.
fn fitted(mut image: DynamicImage, size: [Option<usize>; 2], resize: Resize) -> Result<DynamicImage> {
    let sides = |image: &DynamicImage| [image.height(), image.width()].map(|side| side as usize);
    let resized = |image: &DynamicImage, [height, width]: [usize; 2]| {
        ensure!(
            [[height, width], sides(image)].as_flattened().iter().all(|&side| side > 0)
                && height.max(width) <= MAX_SIDE,
            "it cannot be resized to {width} by {height}: a side must be from 1 to {MAX_SIDE}"
        );
        Ok(image.resize_exact(width as u32, height as u32, FilterType::CatmullRom))
    };
    if let Resize::ShorterSide(wanted) = resize {
        let shorter = image.height().min(image.width()).max(1) as usize;
        image = resized(&image, sides(&image).map(|side| side * wanted / shorter))?;
    }
    let [rows, columns] = sides(&image);
    let height = size[0].unwrap_or(rows);
    let width = size[1].unwrap_or(columns);
    let (kept_rows, kept_columns) = match resize {
        Resize::Crop => (columns.saturating_mul(height) / width.max(1), rows.saturating_mul(width) / height.max(1)),
        Resize::Stretch => (rows, columns),
        Resize::ShorterSide(_) => {
            ensure!(
                height <= rows && width <= columns,
                "--resize makes it {columns} by {rows}, but the input is {width} by {height}"
            );
            (height, width)
        }
    };
    let kept_rows = kept_rows.max(1).min(rows);
    let kept_columns = kept_columns.max(1).min(columns);
    let [x, y] = [columns - kept_columns, rows - kept_rows].map(|excess| (excess / 2) as u32);
    resized(&image.crop_imm(x, y, kept_columns as u32, kept_rows as u32), [height, width])
}

fn parse_resize(text: &str) -> Result<Resize, &'static str> {
    match (text, text.parse()) {
        ("crop", _) => Ok(Resize::Crop),
        ("stretch", _) => Ok(Resize::Stretch),
        (_, Ok(side @ 1..=MAX_SIDE)) => Ok(Resize::ShorterSide(side)),
        _ => Err("expected crop, stretch, or the pixels of the shorter side, such as 256"),
    }
}

/// A number, or a fraction such as `1/255`.
fn parse_number(text: &str) -> Result<f64, &'static str> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    let quotient = above.parse::<f64>().ok().zip(below.parse::<f64>().ok()).map(|(above, below)| above / below);
    quotient.filter(|x| x.is_finite()).ok_or("expected a finite number, such as 0.5 or 1/255")
}

fn parse_divisor(text: &str) -> Result<f64, &'static str> {
    parse_number(text).ok().filter(|&x| x != 0.0).ok_or("expected a finite number other than 0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_resize_keeps_its_part_of_the_image() {
        // Red rises from left to right, over 240 columns of 120 rows.
        let ramp = image::RgbaImage::from_fn(240, 120, |x, _| [x as u8, 0, 0, 255].into());
        let ends = |size, resize| {
            let image = fitted(ramp.clone().into(), size, resize).map_err(|error| error.to_string())?.into_rgba8();
            Ok::<_, String>((image.dimensions(), [0, image.width() - 1].map(|x| (image[(x, 0)][0] + 5) / 10 * 10)))
        };
        assert_eq!(ends([Some(40); 2], Resize::Crop), Ok(((40, 40), [60, 180])));
        assert_eq!(ends([Some(40); 2], Resize::Stretch), Ok(((40, 40), [0, 240])));
        assert_eq!(ends([Some(40); 2], Resize::ShorterSide(60)), Ok(((40, 40), [80, 160])));
        assert_eq!(ends([None; 2], Resize::ShorterSide(60)), Ok(((120, 60), [0, 240])));
        assert!(ends([Some(40); 2], Resize::ShorterSide(30)).unwrap_err().contains("60 by 30"));
    }
}
