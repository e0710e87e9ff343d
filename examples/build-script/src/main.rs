//! Classifies one digit: `cargo run`, in this crate's folder.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pixels = include_str!("../../digits/seven.txt").split(',').map(str::trim).filter(|pixel| !pixel.is_empty());
    let pixels: Vec<f32> = pixels.map(str::parse).collect::<Result<_, _>>()?;
    println!("The digit is {}.", classify::classify(pixels[..].try_into()?)?);
    Ok(())
}
