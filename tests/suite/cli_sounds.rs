//! WAV files and folders of them.

use std::fs::{self, File};

use castnet::ElementType::{self, F32, F64, I8, I16, I64};
use castnet::cli::Wav;
use castnet::stub::{ImageParts, Quantization};
use castnet::{Tensor, tensor_file};
use serde_json::Value;

use crate::cli::{Desk, field, number};

fn chunk(id: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [id, &(body.len() as u32).to_le_bytes(), body, &vec![0; body.len() % 2]].concat()
}

/// The body of a `fmt ` chunk.
fn format(encoding: u16, channels: u16, rate: u32, bits: u16) -> Vec<u8> {
    let frame = channels * bits / 8;
    let second = rate * u32::from(frame);
    let fields =
        [encoding, channels, rate as u16, (rate >> 16) as u16, second as u16, (second >> 16) as u16, frame, bits];
    fields.map(u16::to_le_bytes).concat()
}

fn riff(chunks: &[Vec<u8>]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

fn pcm(rate: u32, channels: u16, levels: &[i16]) -> Vec<u8> {
    riff(&[chunk(b"fmt ", &format(1, channels, rate, 16)), chunk(b"data", bytemuck::cast_slice(levels))])
}

/// A desk whose `m.onnx` gives its input `x` back. It also has the input `sr`, if the `rate` is "input", and otherwise
/// states any rate.
fn copying(element: ElementType, shape: &str, rate: Option<&str>) -> Desk {
    let declare = |name: &str, element: ElementType, shape: &str| {
        let axis = |axis: &str| field(1, axis.parse().map_or_else(|_| field(2, axis), |extent| number(1, extent)));
        let shape: Vec<u8> = shape.split_terminator(',').flat_map(axis).collect();
        [field(1, name), field(2, field(1, [number(1, element as i64), field(2, shape)].concat()))].concat()
    };
    let node = [field(1, "x"), field(2, "y"), field(4, "Identity")].concat();
    let mut graph = [field(1, node), field(11, declare("x", element, shape)), field(12, field(1, "y"))].concat();
    let mut model = [number(1, 8), field(8, number(2, 17))].concat();
    match rate {
        Some("input") => graph.extend(field(11, declare("sr", I64, ""))),
        Some(rate) => model.extend(field(14, [field(1, "Sampling_Rate"), field(2, rate)].concat())),
        None => {}
    }
    let desk = Desk::new();
    fs::write(desk.path("m.onnx"), [model, field(7, graph)].concat()).unwrap();
    fs::write(desk.path("mono.WAV"), pcm(16000, 1, &[-32768, 0, 16384, 8192])).unwrap();
    fs::write(desk.path("stereo"), pcm(16000, 2, &[-32768, 0, 16384, 8192, 0, 4096])).unwrap();
    desk
}

/// What the model was given, and what the command said.
fn heard(desk: &Desk, line: &str) -> (Tensor, String) {
    let said = desk.expect(0, &format!("run {line} -o y.npy"));
    (tensor_file::read(desk.path("y.npy")).unwrap(), said)
}

#[test]
fn any_encoding_and_any_arrangement_of_chunks_gives_the_samples() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (encoding, bits) = rng.choice([(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)]).unwrap();
        let channels = rng.u16(1..=6);
        let full = 1i64 << (bits.min(32) - 1);
        let levels: Vec<i64> = (0..2 * channels * rng.u16(1..9)).map(|_| rng.i64(-full..full)).collect();
        let real = |level: i64| level as f64 / full as f64;
        let stored = |&level: &i64| match (encoding, bits) {
            (1, 8) => vec![(level + 128) as u8],
            (1, _) => level.to_le_bytes()[..usize::from(bits / 8)].to_vec(),
            (_, 32) => (real(level) as f32).to_le_bytes().to_vec(),
            _ => real(level).to_le_bytes().to_vec(),
        };
        let data: Vec<u8> = levels.iter().flat_map(stored).collect();

        let mut described = format(encoding, channels, 44100, bits);
        if rng.bool() {
            described[..2].copy_from_slice(&[0xfe, 0xff]);
            described.extend(
                [22, bits, 0, 0, encoding, 0, 0, 0x10, 0x80, 0xaa00, 0x3800, 0x719b].map(u16::to_le_bytes).concat(),
            );
        }
        let mut other =
            || chunk(rng.choice([b"LIST", b"bext", b"JUNK"]).unwrap(), &b"data\x04\0\0\0fmt "[..rng.usize(..12)]);
        let chunks = [other(), chunk(b"fmt ", &described), other(), chunk(b"data", &data), other()];
        let whole = riff(&chunks);
        let end = whole.len() - chunks[4].len();
        let mut streamed = whole[..end].to_vec();
        let unknown = rng.choice([0, 0x7fff_f000, 0x7fff_ffff, 0x8000_0000, u32::MAX]).unwrap();
        [4, end - data.len() - 4].iter().for_each(|&at| streamed[at..][..4].copy_from_slice(&unknown.to_le_bytes()));

        for file in [whole.clone(), streamed] {
            let wav = Wav::parse(file.into()).unwrap();
            assert_eq!((wav.rate, wav.channels, wav.frames() * wav.channels), (44100, channels.into(), levels.len()));
            for (at, &level) in levels.iter().enumerate() {
                let expected = if (encoding, bits) == (3, 32) { f64::from(real(level) as f32) } else { real(level) };
                assert_eq!(wav.sample(at / wav.channels, at % wav.channels), expected, "seed {seed}");
            }
        }
        for length in 1..end {
            let fault = Wav::parse(whole[..length].to_vec().into()).err().expect("a file that is cut short was read");
            assert!(fault.to_string().contains("cut short"), "seed {seed}, {length} bytes: {fault}");
        }
    }
}

#[test]
fn large_and_big_endian_files_are_read() {
    let sizes = [0u64, 4, 2].map(u64::to_le_bytes).concat();
    let large = [b"RF64\xff\xff\xff\xffWAVE", &chunk(b"ds64", &sizes)[..], &chunk(b"fmt ", &format(1, 1, 8000, 16))];
    let large = [&large.concat()[..], b"data\xff\xff\xff\xff\0\x40\0\x80LIST\0\0\0\0"].concat();
    let big =
        b"RIFX\0\0\0\x28WAVEfmt \0\0\0\x10\0\x01\0\x01\0\0\x1f\x40\0\0\x3e\x80\0\x02\0\x10data\0\0\0\x04\x40\0\x80\0";
    for file in [large, big.to_vec()] {
        let wav = Wav::parse(file.into()).unwrap();
        assert_eq!((wav.rate, wav.frames(), wav.sample(0, 0), wav.sample(1, 0)), (8000, 2, 0.5, -1.0));
    }
}

#[test]
fn a_clip_takes_the_shape_of_the_input_and_says_how() {
    let mono = [-1.0f32, 0.0, 0.5, 0.25];
    for (axes, file, shape, values, said) in [
        ("4", "mono.WAV", &[4][..], &mono[..], "assuming 16000 Hz"),
        ("batch,n", "mono.WAV", &[1, 4], &mono, "assuming"),
        ("1,1,n", "mono.WAV --dim n=2..9", &[1, 1, 4], &mono, "assuming"),
        ("n,1", "mono.WAV", &[4, 1], &mono, "assuming"),
        ("1,6,1", "mono.WAV", &[1, 6, 1], &[-1.0, 0.0, 0.5, 0.25, 0.0, 0.0], "padding its end with silence"),
        ("1,3", "mono.WAV", &[1, 3], &mono[..3], "using only its start"),
        ("1,n", "stereo", &[1, 3], &[-0.5, 0.375, 0.0625], "the mean of 2 channels"),
        ("2,n", "stereo", &[2, 3], &[-1.0, 0.5, 0.0, 0.0, 0.25, 0.125], "assuming"),
        ("b,n,2", "stereo", &[1, 3, 2], &[-1.0, 0.0, 0.5, 0.25, 0.0, 0.125], "assuming"),
        ("1,2,4", "mono.WAV", &[1, 2, 4], &[mono, mono].concat(), "to both"),
    ] {
        let (found, report) = heard(&copying(F32, axes, None), &format!("m.onnx --backend interpreter --input {file}"));
        assert_eq!(Ok(found), Tensor::new(shape, values), "{axes}");
        assert!(report.contains(said), "{report}");
    }
}

#[test]
fn integers_get_the_stored_levels_or_those_of_their_scale() {
    let (found, _) = heard(&copying(I16, "4", None), "m.onnx --input mono.WAV");
    assert_eq!(found, Tensor::vector(&[-32768i16, 0, 16384, 8192]));

    let desk = copying(I8, "4", None);
    desk.expect(0, "compile m.onnx --cpu native -o m.cnb");
    let mut image = ImageParts::from_stream(&fs::read(desk.path("m.cnb")).unwrap()).unwrap();
    let mut quantize = |scale, zero_point| {
        image.functions[0].bundle.symbols[0].quantization = Some(Quantization { scale, zero_point });
        image.write_to(File::create(desk.path("m.cnb")).unwrap()).unwrap();
    };
    quantize(0.007, 3);
    assert_eq!(heard(&desk, "m.cnb --input mono.WAV").0, Tensor::vector(&[-128i8, 3, 74, 39]));
    // These are the levels of a flattened spectrogram, which is never negative.
    quantize(0.1, -128);
    assert!(desk.expect(1, "run m.cnb --input mono.WAV").contains("cannot be a waveform"));
}

#[test]
fn what_cannot_be_used_is_refused_with_its_cause() {
    for (element, axes, cause) in [
        (F32, "1,80,3000", "cannot be a waveform"),
        (F32, "batch,frames,40", "cannot be a waveform"),
        (F32, "time,80", "cannot be a waveform"),
        (F32, "1,3,8,8", "cannot be a waveform"),
        (F32, "batch,1", "cannot be a waveform"),
        (I64, "1,n", "cannot be a waveform"),
        (I8, "1,n", "cannot be a waveform"),
        (F32, "1,n,3", "takes 3 channels, but the file has 1"),
    ] {
        let message = copying(element, axes, None).expect(1, "run m.onnx --input mono.WAV");
        assert!(message.contains(cause), "{axes}: {message}");
    }
    let desk = copying(F64, "n", None);
    let encoded =
        |encoding, bits, data: &[u8]| riff(&[chunk(b"fmt ", &format(encoding, 1, 16000, bits)), chunk(b"data", data)]);
    for (file, contents, cause) in [
        ("a.wav", encoded(0x11, 4, &[0; 8]), "compressed with ADPCM"),
        ("a.wav", encoded(0x55, 0, &[0; 8]), "compressed with MP3"),
        ("a.wav", encoded(3, 32, &f32::NAN.to_le_bytes()), "sample 0 is not a finite number"),
        (
            "a.wav",
            riff(&[chunk(b"fmt ", &format(1, 1, 16000, 16)), chunk(b"data", &[]), chunk(b"LIST", b"INFO")]),
            "no samples",
        ),
        ("a.wav", Vec::new(), "it is empty"),
        ("a.wav", b"ID3\x04".to_vec(), "it is MP3"),
        ("a.flac", b"fLaC".to_vec(), "it is FLAC"),
        ("a.ogg", b"OggS".to_vec(), "it is Ogg"),
    ] {
        fs::write(desk.path(file), contents).unwrap();
        let message = desk.expect(1, &format!("run m.onnx --input {file}"));
        assert!(message.contains(file) && message.contains(cause), "{message}");
    }
    assert!(desk.expect(2, "run m.onnx --input mono.WAV --bgr").contains("apply to images"));
    assert!(desk.expect(2, "run m.onnx --input x.npy --sample-rate 8000").contains("applies to WAV files"));
}

#[test]
fn a_clip_must_have_the_rate_of_the_flag_or_the_model() {
    for (stated, flags, rate) in [
        (None, "", 16000),
        (None, " --sample-rate 8000", 8000),
        (Some("22050.0"), "", 22050),
        (Some("22050"), " --sample-rate 8000", 8000),
        (Some("input"), " --input sr=sr.npy", 8000),
        (Some("input"), " --const sr=sr.npy", 8000),
    ] {
        let desk = copying(F32, "n", stated);
        tensor_file::write_npy(&Tensor::scalar(I64, 8000), File::create(desk.path("sr.npy")).unwrap()).unwrap();
        let line = format!("run m.onnx --backend interpreter --input x=a.wav{flags}");
        fs::write(desk.path("a.wav"), pcm(rate, 1, &[1, 2])).unwrap();
        assert_eq!(desk.expect(0, &line).contains("assuming"), rate == 16000);
        fs::write(desk.path("a.wav"), pcm(44100, 1, &[1, 2])).unwrap();
        let message = desk.expect(1, &line);
        let remedy = if stated == Some("input") { "change that input" } else { "--sample-rate 44100" };
        assert!(["is 44100 Hz", &format!("-ar {rate}"), remedy].iter().all(|part| message.contains(part)), "{message}");
        if stated == Some("input") {
            assert!(desk.expect(1, &format!("{line} --sample-rate 44100")).contains("contradicts"));
        }
    }
    assert!(copying(F32, "n", Some("fast")).expect(1, "run m.onnx --input mono.WAV").contains("pass --sample-rate"));
}

#[test]
fn calibration_hears_all_of_every_clip() {
    let desk = Desk::new();
    let declared = [field(1, field(2, "batch")), field(1, field(2, "n")), field(1, number(1, 1))].concat();
    let x = [field(1, "x"), field(2, field(1, [number(1, 1), field(2, declared)].concat()))].concat();
    let mut w = Vec::new();
    tensor_file::write_pb("w", &crate::support::noise(&[1, 64], 0), &mut w).unwrap();
    let node = [field(1, "x"), field(1, "w"), field(2, "y"), field(4, "MatMul")].concat();
    let graph = [field(1, node), field(5, w), field(11, x), field(12, field(1, "y"))].concat();
    fs::write(desk.path("m.onnx"), [number(1, 8), field(7, graph), field(8, number(2, 17))].concat()).unwrap();

    fs::create_dir_all(desk.path("clips/more")).unwrap();
    fs::write(desk.path("clips/short.wav"), pcm(16000, 1, &[-8192, 1, 2])).unwrap();
    fs::write(desk.path("clips/more/long.WAV"), pcm(16000, 1, &[1, 2, 3, 4, 5, 6, 7, 8, 16384])).unwrap();
    fs::write(desk.path("clips/song.mp3"), "ID3").unwrap();
    image::RgbImage::new(2, 2).save(desk.path("clips/plot.png")).unwrap();
    for (flags, parts) in [
        ("--inputs clips", &["on 2 samples", "song.mp3: it is not a WAV file", "plot.png"][..]),
        ("--inputs clips --dim n=4", &["on 4 samples", "1 of 2 clips: cutting", "1 of 2 clips: padding"]),
        ("--inputs clips --dim n=4 --dim batch=3", &["on 4 samples"]),
        ("--inputs clips --dim n=2..5", &["on 3 samples", "pieces of 5"]),
        ("--inputs clips/more --inputs clips/short.wav", &["on 2 samples"]),
    ] {
        let report = desk.expect(0, &format!("calibrate m.onnx {flags} -o p.json"));
        assert!(parts.iter().all(|part| report.contains(part)) && report.matches("assuming").count() == 1, "{report}");
        let profile: Value = serde_json::from_slice(&fs::read(desk.path("p.json")).unwrap()).unwrap();
        let input = &profile["tensors"][0]["histogram"];
        assert_eq!(["min", "max"].map(|end| input[end].as_f64()), [Some(-0.25), Some(0.5)], "{flags}");
    }
    assert!(
        desk.expect(0, "calibrate m.onnx --input clips/more/long.WAV --dim n=4 -o p.json").contains("on 3 samples")
    );
    desk.expect(0, "verify m.onnx --quantize p.json --input clips/more/long.WAV");
    assert!(desk.expect(1, "calibrate m.onnx --inputs clips/song.mp3 -o q.json").contains("it is MP3"));
    fs::write(desk.path("clips/fast.wav"), pcm(48000, 1, &[1])).unwrap();
    assert!(desk.expect(1, "calibrate m.onnx --inputs clips -o q.json").contains("fast.wav: its sample rate is 48000"));
    assert!(!desk.path("q.json").exists());
}

#[test]
fn a_clip_needs_its_input_named_and_results_are_no_clips() {
    let desk = copying(F32, "n", Some("input"));
    assert!(desk.expect(2, "run m.onnx --input mono.WAV").contains(r#"["x", "sr"]"#));
    let desk = copying(F32, "n", None);
    assert!(desk.expect(1, "run m.onnx --input mono.WAV -o out.wav").contains("use .npz"));
    assert!(!desk.path("out.wav").exists());
}
