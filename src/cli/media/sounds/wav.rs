//! The WAV format, with samples that are PCM or floats. A file that is cut short or compressed is refused.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

const PCM: u64 = 1;
const FLOAT: u64 = 3;
const EXTENSIBLE: u64 = 0xfffe;

/// How to mend a file that castnet cannot decode.
const CONVERT: &str = "convert it to PCM, as with `ffmpeg -i FILE out.wav`";

/// A recording of at least one frame. A frame has a sample for each channel.
pub struct Wav {
    /// Frames in a second.
    pub rate: u32,
    /// The samples in a frame.
    pub channels: usize,
    is_float: bool,
    /// The bytes of a sample.
    width: usize,
    order: Order,
    data: Bytes,
}

#[derive(Clone, Copy)]
enum Order {
    Little,
    Big,
}

impl Order {
    fn number(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append),
            Self::Big => bytes.iter().fold(0, append),
        }
    }

    fn field(self, bytes: &[u8], at: usize, width: usize) -> Result<u64> {
        Ok(self.number(bytes.get(at..at + width).context("it is cut short or damaged: its header is incomplete")?))
    }
}

impl Wav {
    /// Reads the headers of a file. The samples are decoded as they are asked for.
    pub fn parse(file: Bytes) -> Result<Self> {
        let Some(order) = order_of(&file) else {
            match other_format(&file) {
                Some(format) => bail!("it is {format}, not a WAV file: {CONVERT}"),
                None if file.is_empty() => bail!("it is empty"),
                None if b"RIFF".starts_with(&file[..file.len().min(4)]) && file.len() < 12 => bail!("it is cut short"),
                None => bail!("it is not a WAV file"),
            }
        };
        let mut whole_size = order.field(&file, 4, 4)?;
        let mut large_size = None;
        let mut format = None;
        let mut rest = &file[12..];
        loop {
            let (head, body) = rest.split_at_checked(8).context("it is cut short: it ends before its samples")?;
            let size = order.number(&head[4..]);
            let chunk = &body[..size.min(body.len() as u64) as usize];
            match &head[..4] {
                b"fmt " => format = Some(Self::of_format(chunk, order)?),
                b"ds64" => {
                    whole_size = order.field(chunk, 0, 8)?;
                    large_size = Some(order.field(chunk, 8, 8)?);
                }
                b"data" => {
                    let format = format.context("it is damaged: no format comes before its samples")?;
                    let is_finished = whole_size == file.len() as u64 - 8;
                    let data = file.slice_ref(samples(body, large_size.unwrap_or(size), is_finished)?);
                    let wav = Self { data, ..format };
                    ensure!(wav.frames() > 0, "it has no samples");
                    return Ok(wav);
                }
                _ => {}
            }
            rest = body.get(chunk.len().next_multiple_of(2)..).unwrap_or_default();
        }
    }

    /// What a `fmt ` chunk describes, with no data yet.
    fn of_format(chunk: &[u8], order: Order) -> Result<Self> {
        let encoding = match order.field(chunk, 0, 2)? {
            // Big-endian writers disagree on which half of this field holds it.
            EXTENSIBLE => order.field(chunk, 24, 2)? | order.field(chunk, 26, 2)?,
            encoding => encoding,
        };
        let channels = order.field(chunk, 2, 2)? as usize;
        let rate = order.field(chunk, 4, 4)? as u32;
        let frame_size = order.field(chunk, 12, 2)? as usize;
        let bits = order.field(chunk, 14, 2)? as usize;
        match (encoding, bits) {
            (PCM, 1..=64) | (FLOAT, 32 | 64) => {}
            (PCM | FLOAT, _) => bail!("its samples have {bits} bits, which castnet does not read: {CONVERT}"),
            _ => bail!("its samples are compressed with {}: {CONVERT}", codec(encoding)),
        }
        // Samples that do not fill their bytes are at the top of them.
        let width = bits.div_ceil(8);
        ensure!(channels > 0 && rate > 0, "it is damaged: it has {channels} channels at {rate} Hz");
        ensure!(
            frame_size == channels * width,
            "its header is inconsistent, with {channels} samples of {bits} bits in {frame_size} bytes: {CONVERT}"
        );
        Ok(Self { rate, channels, is_float: encoding == FLOAT, width, order, data: Bytes::new() })
    }

    /// How many there are. A recording that was interrupted may end in part of one, which does not count.
    pub fn frames(&self) -> usize {
        self.data.len() / (self.channels * self.width)
    }

    /// A sample, of which full scale is from -1 to 1. A float is as it was stored.
    pub fn sample(&self, frame: usize, channel: usize) -> f64 {
        let bits = self.order.number(&self.data[(frame * self.channels + channel) * self.width..][..self.width]);
        match (self.is_float, self.width) {
            (true, 4) => f32::from_bits(bits as u32).into(),
            (true, _) => f64::from_bits(bits),
            (false, 1) => bits as f64 / 128.0 - 1.0,
            (false, width) => (bits << (64 - 8 * width)) as i64 as f64 / -(i64::MIN as f64),
        }
    }
}

/// The contents of a `data` chunk that claims `size` bytes of `rest`.
fn samples(rest: &[u8], size: u64, is_finished: bool) -> Result<&[u8]> {
    // A program that writes to a pipe cannot go back to its header, and leaves 0 there, or about 2 or 4 GiB.
    let is_unknown = !is_finished && matches!(size, 0 | 0x7fff_0000..=0x8000_0000 | 0xffff_0000..=0xffff_ffff);
    match usize::try_from(size).ok().and_then(|size| rest.get(..size)) {
        Some([]) | None if is_unknown => Ok(rest),
        Some(data) => Ok(data),
        None => bail!("it is cut short: it has {} of its {size} bytes of samples", rest.len()),
    }
}

/// The byte order of a file that begins as a WAV file does.
fn order_of(start: &[u8]) -> Option<Order> {
    match (start.get(..4)?, start.get(8..12)?) {
        (b"RIFF" | b"RF64" | b"BW64", b"WAVE") => Some(Order::Little),
        (b"RIFX", b"WAVE") => Some(Order::Big),
        _ => None,
    }
}

pub fn has_signature(start: &[u8]) -> bool {
    order_of(start).is_some()
}

fn other_format(file: &[u8]) -> Option<&'static str> {
    let at = |offset: usize, magic: &[u8]| file.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    Some(match file {
        [0xff, second, ..] if second & 0xf6 == 0xf0 => "AAC",
        [0xff, 0xe0..=0xfd, ..] | [b'I', b'D', b'3', ..] => "MP3",
        _ if at(0, b"fLaC") => "FLAC",
        _ if at(0, b"OggS") => "Ogg",
        _ if at(4, b"ftyp") => "MP4",
        _ if at(0, b"\x1a\x45\xdf\xa3") => "WebM or Matroska",
        _ if at(8, b"AIF") => "AIFF",
        _ if at(0, b"NIST_1A") => "NIST SPHERE",
        _ => return None,
    })
}

fn codec(encoding: u64) -> String {
    match encoding {
        0x02 | 0x11 => "ADPCM".to_owned(),
        0x06 => "A-law".to_owned(),
        0x07 => "mu-law".to_owned(),
        0x31 => "GSM".to_owned(),
        0x55 => "MP3".to_owned(),
        _ => format!("the codec {encoding:#06x}"),
    }
}
