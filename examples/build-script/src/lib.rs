//! A digit classifier that needs no standard library, heap or dependency.

#![no_std]

/// What `build.rs` generated.
pub mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits.rs"));
}

/// The digit in an image of 8 by 8 pixels from 0 to 16.
pub fn classify(image: &[f32; digits::IN_IMAGE_LENGTH]) -> Result<usize, digits::Error> {
    let mut scores = [0.0; digits::OUT_SCORES_LENGTH];
    digits::infer(image, &mut scores, &mut digits::Workspace::new())?;
    Ok((1..scores.len()).fold(0, |best, digit| if scores[digit] > scores[best] { digit } else { best }))
}
