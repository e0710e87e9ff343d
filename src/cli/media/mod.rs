//! Images and sounds: files that take their shape and their type from the input that they fill.

mod folder;
mod images;
mod sounds;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use castnet::{DeclaredTensor, Extent, Tensor};
use folder::Listing;
use images::ImageFlags;
use sounds::SoundFlags;
pub use sounds::Stated;
pub use sounds::wav::Wav;

use super::Usage;
use super::inputs::Named;
use crate::output::Sources;

#[derive(clap::Args)]
pub struct MediaFlags {
    #[command(flatten)]
    images: ImageFlags,
    #[command(flatten)]
    sounds: SoundFlags,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Image,
    Sound,
}

/// Samples for calibration, of which there is at least one.
pub struct Group<'a> {
    /// That of the first, without the axis of a batch. The others have its rank.
    pub shape: Vec<usize>,
    pub samples: Vec<Sample<'a>>,
}

/// It is decoded as it is needed, so there may be any number.
pub struct Sample<'a> {
    pub title: String,
    pub read: Box<dyn Fn() -> Result<Tensor> + 'a>,
}

impl Medium {
    pub fn of(path: &Path) -> Option<Self> {
        images::is_image(path).then_some(Self::Image).or_else(|| sounds::is_sound(path).then_some(Self::Sound))
    }

    /// The files that can be read, for messages.
    pub fn formats(self) -> &'static str {
        match self {
            Self::Image => images::FORMATS,
            Self::Sound => sounds::FORMATS,
        }
    }

    fn can_read(self, path: &Path) -> bool {
        match self {
            Self::Image => images::is_image(path),
            Self::Sound => sounds::is_wav(path),
        }
    }
}

impl MediaFlags {
    /// Fails if there is a flag for a medium that is not among those `used`.
    pub fn check(&self, used: &[Medium]) -> Result<()> {
        ensure!(
            self.images.is_empty() || used.contains(&Medium::Image),
            Usage("--resize, --scale, --mean, --std and --bgr apply to images, and no input is one")
        );
        ensure!(
            self.sounds.is_empty() || used.contains(&Medium::Sound),
            Usage("--sample-rate applies to WAV files, and no input is one")
        );
        Ok(())
    }

    /// The file at `path` as a value for `input`. `given` has the inputs that came as tensors.
    pub fn read(
        &self,
        medium: Medium,
        path: &Path,
        input: &DeclaredTensor,
        stated: &Stated,
        given: &Named,
    ) -> Result<Tensor> {
        match medium {
            Medium::Image => self.images.read(path, input),
            Medium::Sound => self.sounds.listener(input, stated, given)?.read(path),
        }
    }

    /// The samples in the files at `paths`, for an input whose flags give it these `extents`.
    pub fn samples(
        &self,
        (medium, paths): &(Medium, Vec<PathBuf>),
        input: &DeclaredTensor,
        extents: &[Option<Extent>],
        stated: &Stated,
    ) -> Result<Vec<Group<'_>>> {
        self.check(&[*medium])?;
        match medium {
            Medium::Image => Ok(vec![self.images.samples(paths, input.clone(), extents)?]),
            Medium::Sound => self.sounds.listener(input, stated, &Named::new())?.samples(paths, extents),
        }
    }
}

/// The files of one medium among `paths` and in the folders among them. There is at least one. Where there are both, such
/// as recordings and their plots, `input` decides.
pub fn list(paths: &[PathBuf], input: Option<&DeclaredTensor>, sources: &Sources) -> Result<(Medium, Vec<PathBuf>)> {
    let listing = Listing::of(paths)?;
    let order = match input.is_some_and(sounds::fits) {
        true => [Medium::Sound, Medium::Image],
        false => [Medium::Image, Medium::Sound],
    };
    let first_of = |medium: Medium| listing.files.iter().find(|path| Medium::of(path) == Some(medium));
    let found = order.into_iter().find_map(|medium| Some((medium, first_of(medium)?.clone())));
    let Some((medium, first)) = found else {
        listing.keep(|_| false, order[0].formats());
        bail!("{} has no image, WAV file, set or input_N.pb", paths[0].display());
    };
    // If none can be read, the attempt says why.
    let is_any_readable = listing.files.iter().any(|path| medium.can_read(path));
    let is_kept = |path: &Path| if is_any_readable { medium.can_read(path) } else { path == first };
    let files = listing.keep(is_kept, medium.formats());
    sources.add_parts(&files);
    Ok((medium, files))
}

/// The bytes that a signature may take, or none unless `path` is a file.
fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    }
    start
}
