//! Recognizes and decodes image files. One that is cut short is refused.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::cli::extension;
use crate::cli::media::start_of;

/// For messages.
pub const FORMATS: &str = "a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM image";

pub fn is_image(path: &Path) -> bool {
    named_format(path).is_some() || has_signature(path)
}

fn named_format(path: &Path) -> Option<ImageFormat> {
    ImageFormat::from_extension(extension(path)).filter(ImageFormat::reading_enabled)
}

/// Text can begin as a BMP or a PNM file does, and a camera's raw file as a TIFF does, so those need their extension.
fn has_signature(path: &Path) -> bool {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    matches!(image::guess_format(&start_of(path)), Ok(Jpeg | Png | WebP | Gif))
}

/// The image, upright. Of several frames or pages, it is the first.
pub fn decode(path: &Path) -> Result<DynamicImage> {
    let bytes = fs::read(path)?;
    let format = image::guess_format(&bytes)?;
    ensure!(is_whole(&bytes, format), "it is cut short");
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let is_float = matches!(decoder.color_type(), ColorType::Rgb32F | ColorType::Rgba32F);
    ensure!(!is_float, "its pixels are floats, which have no fixed range: save it as an .npy file");
    image::Limits::default().reserve(decoder.total_bytes())?;
    if format == ImageFormat::Jpeg {
        check_scans(&bytes).context("it is cut short or damaged")?;
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// The decoders of these two formats make up the pixels that are missing. The others fail.
fn is_whole(bytes: &[u8], format: ImageFormat) -> bool {
    match (format, bytes) {
        (ImageFormat::Jpeg, _) => reaches_end_marker(bytes),
        (ImageFormat::WebP, &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
            u32::from_le_bytes([a, b, c, d]) as usize <= rest.len()
        }
        _ => true,
    }
}

/// Finds coded data that ends early in a file that does not. Stray bytes among the headers are common, and harmless.
fn check_scans(jpeg: &[u8]) -> Result<(), DecodeErrors> {
    let lenient = DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(jpeg), lenient);
    decoder.decode_headers()?;
    decoder.set_options(decoder.options().set_strict_mode(true));
    decoder.decode().map(drop)
}

/// Segments are skipped by their length, since a thumbnail in one has an end marker of its own. Anything may follow.
fn reaches_end_marker(mut jpeg: &[u8]) -> bool {
    loop {
        jpeg = match *jpeg {
            [] => return false,
            [0xff, 0xd9, ..] => return true,
            // Restarts and the start have no length, and a lower code is an escape in the coded data.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                jpeg.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &jpeg[1..],
        }
    }
}
