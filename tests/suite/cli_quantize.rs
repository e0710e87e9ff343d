//! `castnet calibrate`, `--quantize` and images, run as a user runs them.

use std::fs;

use castnet::{CompileOptions, Module, Target, Tensor};
use image::{GrayImage, ImageEncoder, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use serde_json::Value;

use crate::cli::{Desk, named};
use crate::support::{floats, mismatch, module};

const DIGITS: &[u8] = include_bytes!("../../examples/digits/digits.bin");

fn pixels(count: usize) -> Vec<f32> {
    DIGITS.chunks(65).take(count).flat_map(|record| &record[..64]).map(|&pixel| pixel.into()).collect()
}

/// A desk with the digits model as `d.onnx`, seven samples as `set.npz`, and a profile from the first release.
fn desk() -> Desk {
    let desk = Desk::new();
    fs::write(desk.path("d.onnx"), include_bytes!("../../examples/digits/digits.onnx")).unwrap();
    fs::write(desk.path("seven.npz"), include_bytes!("../../examples/digits/seven.npz")).unwrap();
    fs::write(desk.path("v1.json"), include_bytes!("../fixtures/v1/profile.json")).unwrap();
    desk.archive("set.npz", &named([("image", Tensor::new([7, 1, 8, 8], &pixels(7)).unwrap())]));
    desk
}

fn read(desk: &Desk, name: &str) -> Value {
    serde_json::from_slice(&fs::read(desk.path(name)).unwrap()).unwrap()
}

fn write_stream(desk: &Desk, name: &str, module: &Module) {
    let compiled = castnet::compile(module, &CompileOptions::new(Target::host().unwrap())).unwrap();
    compiled.image().write_to(fs::File::create(desk.path(name)).unwrap()).unwrap();
}

#[test]
fn a_version_1_profile_still_loads_at_any_batch_size() {
    let desk = desk();
    for inputs in ["seven.npz", "set.npz"] {
        let float = desk.outputs_of(&format!("run d.onnx --inputs {inputs}"));
        let quantized = desk.outputs_of(&format!("run d.onnx --inputs {inputs} --quantize v1.json"));
        assert_eq!(mismatch(&quantized[0].1, &float[0].1, 0.02), None);
        assert_ne!(quantized, float);
    }
}

#[test]
fn each_sample_counts_once_whatever_the_batch_size_or_the_source() {
    let desk = desk();
    fs::create_dir_all(desk.path("images/more")).unwrap();
    for (number, record) in DIGITS.chunks(65).take(7).enumerate() {
        let name = format!("images/{}{number}.png", if number < 4 { "" } else { "more/" });
        GrayImage::from_raw(8, 8, record[..64].to_vec()).unwrap().save(desk.path(&name)).unwrap();
    }
    let measured = |flags: &str| {
        assert!(desk.expect(0, &format!("calibrate d.onnx {flags} -o p.json")).contains("3 tensors, measured on 7"));
        read(&desk, "p.json")["tensors"][0].clone()
    };
    let one_by_one = measured("--inputs set.npz");
    let counts =
        one_by_one["histogram"]["counts"].as_array().unwrap().iter().chain([&one_by_one["histogram"]["zeros"]]);
    assert_eq!(counts.map(|count| count.as_u64().unwrap()).sum::<u64>(), 7 * 64);
    for flags in ["set.npz --dim batch=4", "set.npz --shape image=9x1x8x8", "images --scale 1 --dim batch=2"] {
        assert_eq!(measured(&format!("--inputs {flags}")), one_by_one, "{flags}");
    }
}

#[test]
fn a_foreign_or_damaged_profile_is_refused() {
    let desk = desk();
    let refusal = |flags: &str| desk.expect(1, &format!("inspect d.onnx --dim batch=1 --quantize {flags}"));
    assert!(desk.expect(1, "inspect m.onnx --dim batch=1 --quantize v1.json").contains("another model"));
    desk.archive("params.npz", &named([("head.bias", Tensor::vector(&[0.0f32; 10]))]));
    assert!(refusal("v1.json --params params.npz").contains(r#"the weights "head.bias" differ"#));
    assert!(refusal("v1.json --keep-float *conv* --keep-float dense").contains(r#""dense" matches no"#));

    let text = fs::read_to_string(desk.path("v1.json")).unwrap();
    for (changed, message) in [
        (text[..text.len() / 2].to_owned(), "damaged"),
        (text.replace(r#""max":1.0"#, r#""max":1.5"#), "checksum"),
        (text.replace(r#""version":1"#, r#""version":2"#), "version 2"),
        ("[]".to_owned(), "not a profile"),
    ] {
        fs::write(desk.path("bad.json"), changed).unwrap();
        assert!(refusal("bad.json").contains(message), "{message}");
    }
    fs::write(desk.path("pretty.json"), format!("{:#}", read(&desk, "v1.json"))).unwrap();
    desk.expect(0, "inspect d.onnx --dim batch=1 --quantize pretty.json");
}

#[test]
fn samples_and_flags_that_make_no_sense_are_refused() {
    let desk = desk();
    for (value, shown) in [(f32::NAN, "NaN"), (f32::INFINITY, "inf")] {
        let mut values = pixels(3);
        values[130] = value;
        desk.archive("bad.npz", &named([("image", Tensor::new([3, 1, 8, 8], &values).unwrap())]));
        let message = desk.expect(1, "calibrate d.onnx --inputs bad.npz -o p.json");
        assert!(message.contains(&format!(r#"sample 2: the input of "node_conv2d" holds {shown}"#)), "{message}");
    }
    desk.archive("bad.npz", &named([("image", Tensor::new([3, 64], &pixels(3)).unwrap())]));
    assert!(desk.expect(1, "calibrate d.onnx --inputs bad.npz -o p.json").contains("must be [batch, 1, 8, 8]"));
    let nothing = desk.expect(1, "calibrate m.onnx --const x=k=k.npy --input x.npy -o p.json");
    assert!(nothing.contains("nothing to quantize"), "{nothing}");
    assert!(!desk.path("p.json").exists());
    for line in [
        "calibrate d.onnx -o p.json",
        "calibrate d.onnx --inputs set.npz --mean 0.5 -o p.json",
        "calibrate d.onnx --inputs set.npz --quantize v1.json -o p.json",
        "compile d.onnx --train --quantize v1.json -o d.o",
        "inspect d.onnx --scheme symmetric",
        "inspect d.onnx --quantize v1.json --ranges kl --percentile 99",
    ] {
        desk.expect(2, line);
    }
}

#[test]
fn verify_and_inspect_report_on_each_layer() {
    let desk = desk();
    let report = desk.expect(0, "verify d.onnx --quantize v1.json --inputs seven.npz");
    let own: Vec<f64> = report.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect();
    assert!(own.len() == 3 && own.is_sorted_by(|a, b| a >= b) && own[0] < 0.02 && own[2] > 0.0, "{report}");
    assert!(desk.expect(0, "verify d.onnx seven.npz --quantize v1.json --atol 0.5").contains("worst first"));

    let line = "inspect d.onnx --dim batch=1 --quantize v1.json --keep-float node_linear";
    assert!(desk.expect(0, line).contains("2 of 3 in integers"));
    let json: Value = serde_json::from_str(&desk.expect(0, &format!("{line} --json"))).unwrap();
    let last =
        serde_json::json!({"nodes": ["node_linear"], "integer": false, "reason": "it was asked to stay in float"});
    assert_eq!(json["functions"][0]["products"][2], last);
    assert!(!desk.expect(0, "inspect d.onnx --dim batch=1").contains("integers"));
    assert!(
        desk.expect(0, "bench d.onnx --dim batch=1 --quantize v1.json --profile --seconds 0.01").contains("conv_int8")
    );
}

#[test]
fn verify_and_inspect_say_which_products_are_scaled_by_row() {
    let desk = desk();
    let mut values = pixels(64);
    values[..64].iter_mut().for_each(|pixel| *pixel *= 100.0);
    desk.archive("bright.npz", &named([("image", Tensor::new([64, 1, 8, 8], &values).unwrap())]));
    desk.expect(0, "calibrate d.onnx --inputs bright.npz -o p.json");
    assert!(desk.expect(0, "verify d.onnx --quantize p.json --inputs set.npz").contains("scaled by row"));
    let line = "inspect d.onnx --dim batch=1 --quantize p.json";
    assert!(desk.expect(0, line).contains("scaled by row"));
    let json: Value = serde_json::from_str(&desk.expect(0, &format!("{line} --json"))).unwrap();
    assert_eq!(json["functions"][0]["products"][2]["by_row"]["float_channels"], serde_json::json!([]));
}

#[test]
fn an_image_takes_the_shape_of_the_input() {
    let desk = Desk::new();
    let values = |shape: &[usize], flags: &str| {
        write_stream(&desk, "copy.cnb", &module(&[floats(shape)], |_, x| Ok(x.to_vec())));
        desk.outputs_of(&format!("run copy.cnb --input {flags}"))[0].1.as_slice::<f32>().unwrap().to_vec()
    };
    // Only the middle two of six columns are kept.
    let column = |x: u32, _| Rgba([10 * x as u8, 100, 200, 7]);
    RgbaImage::from_fn(6, 1, column).save(desk.path("wide.png")).unwrap();
    assert_eq!(values(&[1, 3, 1, 2], "wide.png --scale 1"), [20.0, 30.0, 100.0, 100.0, 200.0, 200.0]);
    assert_eq!(values(&[1, 1, 2, 3], "wide.png --scale 1 --bgr"), [200.0, 100.0, 20.0, 200.0, 100.0, 30.0]);
    assert_eq!(values(&[3, 1, 2], "wide.png --scale 1/10 --mean -1,0,2 --std 2"), [1.5, 2.0, 5.0, 5.0, 9.0, 9.0]);
    GrayImage::from_pixel(9, 9, Luma([51])).save(desk.path("gray.png")).unwrap();
    assert_eq!(values(&[1, 3, 2, 2], "x0=gray.png"), [0.2; 12]);

    // The left half is white, and EXIF says to turn the image clockwise, which brings that half to the top.
    let mut encoder = image::codecs::jpeg::JpegEncoder::new(fs::File::create(desk.path("turned.jpg")).unwrap());
    encoder.set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".to_vec()).unwrap();
    encoder.encode_image(&RgbImage::from_fn(32, 32, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]))).unwrap();
    drop(encoder);
    let turned = values(&[1, 2, 2, 1], "turned.jpg");
    assert_eq!(turned.iter().map(|level| level.round()).collect::<Vec<_>>(), [1.0, 1.0, 0.0, 0.0]);

    fs::write(desk.path("cut.png"), &fs::read(desk.path("gray.png")).unwrap()[..40]).unwrap();
    assert!(desk.expect(1, "run copy.cnb --input cut.png").contains("cannot use the image cut.png"));
    assert!(desk.expect(1, "run copy.cnb --input gray.png --mean 1,2,3").contains("--mean has 3 numbers"));
}

#[test]
fn a_function_of_a_stream_is_chosen_by_name() {
    let desk = Desk::new();
    let mut module = Module::new();
    for (name, input, factor) in [("double", "a", 2.0), ("triple", "b", 3.0)] {
        let mut f = module.function(name);
        let x = f.input(input, floats(&[3])).unwrap();
        f.output("y", f.mul(x, factor).unwrap()).unwrap();
        f.finish().unwrap();
    }
    write_stream(&desk, "two.cnb", &module);
    let tripled = desk.outputs_of("run two.cnb --function triple --input b=k.npy");
    assert_eq!(tripled, named([("y", Tensor::vector(&[3.0f32, 3.0, 6.0]))]));
    assert!(desk.expect(1, "bench two.cnb --function half").contains(r#"it has ["double", "triple"]"#));
    desk.expect(2, "run m.onnx --function main --inputs in.npz");
}
