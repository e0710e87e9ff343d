//! What the fuzz targets do with their bytes. A refusal is fine; a panic, a hang or a huge allocation is a fault.

use castnet::cli::Wav;
use castnet::stub::abi::ALIGNMENT;
use castnet::stub::{Description, ImageParts, Model, RuntimeBundle, SizeRange};
use castnet::{CompileOptions, Dimension, Extent, ImportOptions, ModelFile, Target, compile};

/// Compiles a model with 2 for every size that it leaves open, again with ranges, then with its first input as
/// state too, and with all its signatures.
pub fn model(bytes: &[u8]) {
    let Ok(file) = ModelFile::from_bytes(bytes) else { return };
    std::hint::black_box(file.metadata());
    let [mut fixed, mut open] = [(); 2].map(|()| ImportOptions::default());
    open.bound = Some(9);
    for input in file.inputs() {
        let axes = || input.shape.iter().flatten();
        let number = |axis: &Dimension| if let Dimension::Fixed(extent) = *axis { Some(extent) } else { None };
        fixed.shapes.insert(input.name.clone(), axes().map(|axis| number(axis).unwrap_or(2)).collect());
        if axes().any(|axis| *axis == Dimension::Unnamed) {
            let extent = |axis| number(axis).map_or(Extent::Range(0..=9), Extent::Fixed);
            open.open_shapes.insert(input.name.clone(), axes().map(extent).collect());
        }
        // Any other name has to follow from these, as a formula.
        open.ranges.extend(axes().filter_map(|axis| match axis {
            Dimension::Named(name) if name.chars().all(char::is_alphanumeric) => Some((name.clone(), 0..=9)),
            _ => None,
        }));
    }
    build(&file, &fixed);
    build(&file, &open);
    let mut pairs = file.inputs().iter().zip(file.outputs());
    open.state.extend(pairs.next().map(|(input, output)| (input.name.clone(), output.name.clone())));
    build(&file, &open);
    let mut signed = ImportOptions::default();
    signed.signatures = file.signatures();
    if !signed.signatures.is_empty() {
        build(&file, &signed);
    }
}

fn build(file: &ModelFile, options: &ImportOptions) {
    let Ok(module) = file.import(options) else { return };
    let target = Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v3")).expect("castnet has this target");
    // After the import, only a limit may stop a model. Anything else is a verifier that has caught the compiler out.
    if let Err(error) = compile(&module, &CompileOptions::new(target)) {
        assert!(error.to_string().contains("limit"), "{error}");
    }
}

/// Decodes every sample of a sound.
pub fn wav(bytes: &[u8]) {
    let Ok(wav) = Wav::parse(bytes.to_vec().into()) else { return };
    assert!((1..=bytes.len()).contains(&(wav.frames() * wav.channels)) && wav.rate > 0);
    for frame in 0..wav.frames() {
        (0..wav.channels).for_each(|channel| _ = std::hint::black_box(wav.sample(frame, channel)));
    }
}

/// Loads a stream without running it, as it is and with checksums that fit.
pub fn stream(bytes: &[u8]) {
    for bytes in [bytes, &with_checksums(bytes.to_vec())] {
        // SAFETY: the model is dropped without being run.
        let _ = unsafe { Model::from_bytes(bytes) };
        let (Ok(description), Ok(image)) = (Description::from_stream(bytes), ImageParts::from_stream(bytes)) else {
            continue;
        };
        for function in description.levels().flat_map(|(_, functions)| functions) {
            check_bundle(&function.bundle);
        }
        let mut again = Vec::new();
        image.write_to(&mut again).expect("a vector takes any bytes");
        assert_eq!(
            Description::from_stream(&again).map(|again| again.functions.len()),
            Ok(description.functions.len())
        );
    }
}

fn check_bundle(bundle: &RuntimeBundle) {
    let arrays = usize::from(!bundle.sizes.is_empty());
    assert_eq!(bundle.sizes_symbol().iter().count(), arrays);
    assert_eq!(bundle.inputs().len() + arrays + bundle.outputs().len(), bundle.io().len());
    for sizes in [|size: &SizeRange| size.low, |size: &SizeRange| size.high].map(|end| bundle.sizes.iter().map(end)) {
        let sizes: Vec<i64> = sizes.collect();
        assert!(bundle.io().iter().all(|symbol| symbol.size_for(&sizes) <= symbol.size));
        for symbol in bundle.io() {
            assert!(symbol.next_shape_for(&sizes).iter().zip(&symbol.shape).all(|(next, room)| next <= room));
        }
        let shapes: Vec<_> = bundle.inputs().iter().map(|symbol| symbol.shape_for(&sizes)).collect();
        let _ = bundle.sizes_for(&shapes).map_err(|error| error.to_string());
    }
}

/// Mends the checksums, which would otherwise keep every mutation from the code behind them.
fn with_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    fn seal(bytes: &mut [u8], covered: std::ops::Range<usize>, at: usize) -> Option<()> {
        let checksum = crc32fast::hash(bytes.get(covered)?);
        bytes.get_mut(at..at + 4).map(|place| place.copy_from_slice(&checksum.to_le_bytes()))
    }
    let next = |bytes: &mut [u8], block: usize| {
        let length = u64::from_le_bytes(*bytes.get(block + 8..)?.first_chunk()?);
        let start = (block + 24).next_multiple_of(ALIGNMENT);
        let end = start.checked_add(length as usize)?;
        seal(bytes, start..end, block + 16)?;
        seal(bytes, block..block + 20, block + 20).map(|()| end)
    };
    let mut block = seal(&mut bytes, 0..12, 12).map(|()| 16);
    while let Some(start) = block {
        block = next(&mut bytes, start);
    }
    bytes
}
