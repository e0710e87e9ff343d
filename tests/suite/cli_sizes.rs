//! The commands, on sizes that are chosen at run time.

use std::fs;

use castnet::{ElementType, Tensor, tensor_file};
use image::GrayImage;
use serde_json::{Value, json};

use crate::cli::{Desk, field, inputs, named, number, outputs};
use crate::support::{mismatch, noise};

/// Writes an ONNX model whose inputs are floats, and whose outputs are `y` and any that begin with `next`. A node is an operator, its
/// inputs and its output.
pub fn write_model(desk: &Desk, name: &str, inputs: &[(&str, &[&str])], weights: &[(&str, Tensor)], nodes: &[&[&str]]) {
    let next = nodes.iter().filter_map(|node| node.last().copied()).filter(|output| output.starts_with("next"));
    let mut graph: Vec<u8> = ["y"].into_iter().chain(next).flat_map(|output| field(12, field(1, output))).collect();
    for (name, axes) in inputs {
        let axis = |axis: &&str| field(1, axis.parse().map_or_else(|_| field(2, axis), |extent| number(1, extent)));
        let tensor = [number(1, 1), field(2, axes.iter().flat_map(axis).collect::<Vec<_>>())].concat();
        graph.extend(field(11, [field(1, name), field(2, field(1, tensor))].concat()));
    }
    for (name, tensor) in weights {
        let mut bytes = Vec::new();
        tensor_file::write_pb(name, tensor, &mut bytes).unwrap();
        graph.extend(field(5, bytes));
    }
    for node in nodes {
        let [operator, inputs @ .., output] = node else { panic!() };
        let inputs = inputs.iter().flat_map(|input| field(1, input)).collect();
        let last_axis = field(5, [field(1, "axis"), number(3, -1), number(20, 2)].concat());
        let attributes = if *operator == "Concat" { last_axis } else { Vec::new() };
        graph.extend(field(1, [inputs, field(2, output), field(3, operator), field(4, operator), attributes].concat()));
    }
    fs::write(desk.path(name), [number(1, 8), field(7, graph), field(8, number(2, 17))].concat()).unwrap();
}

#[track_caller]
pub fn says(desk: &Desk, status: i32, line: &str, words: &str) {
    let text = desk.expect(status, line);
    assert!(text.contains(words), "{line}\n{text}");
}

#[test]
fn open_code_runs_at_the_size_of_the_inputs() {
    let desk = Desk::new();
    says(&desk, 0, "compile m.onnx --dim batch=0..4 -o m.cnb", "for batch=0..4");
    for subject in ["m.cnb", "m.onnx --dim batch=0..4", "m.onnx --shape x=0..4x3 --backend interpreter"] {
        assert_eq!(desk.outputs_of(&format!("run {subject} --inputs in.npz")), outputs());
        let with_rows = |rows| desk.archive("rows.npz", &[("x".into(), noise(&[rows, 3], 1)), inputs().remove(1)]);
        with_rows(0);
        says(&desk, 0, &format!("run {subject} --inputs rows.npz"), "y: f32[0, 3]");
        with_rows(5);
        says(&desk, 1, &format!("run {subject} --inputs rows.npz"), r#""batch" is 5 in "x", outside its range 0..4"#);
    }
    says(&desk, 0, "verify m.onnx --dim batch=2..4", "seeded inputs have the sizes batch=2");
    says(&desk, 0, "bench m.cnb --seconds 0", "at batch=1");
    says(&desk, 0, "inspect m.cnb", "f32[batch, 3]");
    let report: Value =
        serde_json::from_str(&desk.expect(0, "bench m.cnb --seconds 0 --inputs in.npz --json")).unwrap();
    assert_eq!(report["sizes"], json!({ "batch": 1 }));
    for (status, line, cause) in [
        (2, "compile m.onnx --dim batch=1,2..4 -o m.o", "a list cannot hold a range"),
        (2, "compile m.onnx --dim batch=1.. -o m.o", "batch=1..8"),
        (1, "compile m.onnx --dim batch=4..1 -o m.o", "is empty"),
        (1, "compile m.onnx --dim batch=1 --bound 4 --bound 5 -o m.o", "two different values"),
        (2, "compile m.onnx --dim batch=1..4 --train -o m.o", "training needs fixed sizes"),
        (2, "train m.onnx --dim batch=1..4 --inputs in.npz --labels y -o t.safetensors", "training needs fixed sizes"),
        (2, "run m.cnb --inputs in.npz --inputs in.npz", "one set"),
    ] {
        says(&desk, status, line, cause);
    }
}

#[test]
fn sizes_that_disagree_are_named() {
    let desk = Desk::new();
    write_model(&desk, "add.onnx", &[("a", &["n"]), ("b", &["n"])], &[], &[&["Add", "a", "b", "y"]]);
    desk.archive("ab.npz", &named([("a", noise(&[2], 1)), ("b", noise(&[3], 2))]));
    says(&desk, 1, "run add.onnx --dim n=1..8 --inputs ab.npz", r#""n" (1..8) is 2 in "a""#);
    says(&desk, 1, "run add.onnx --shape a=1..8 --shape b=1..8 --inputs ab.npz", "n=2, b_0=3, of the ranges n=1..8");
    desk.expect(0, "verify add.onnx --shape a=1..200 --shape b=1..200");
}

#[test]
fn results_have_their_real_shapes() {
    let desk = Desk::new();
    write_model(&desk, "where.onnx", &[("x", &["n"])], &[], &[&["NonZero", "x", "y"]]);
    desk.archive("x.npz", &named([("x", Tensor::vector(&[0.0f32, 2.0, 0.0, 4.0]))]));
    let expected = named([("y", Tensor::new([1, 2], &[1i64, 3]).unwrap())]);
    assert_eq!(desk.outputs_of("run where.onnx --dim n=1..9 --inputs x.npz"), expected);
}

#[test]
fn the_random_state_needs_no_input() {
    let desk = Desk::new();
    write_model(&desk, "noise.onnx", &[("x", &["1", "3"])], &[], &[&["RandomNormalLike", "x", "y"]]);
    desk.expect(0, "compile noise.onnx -o noise.cnb");
    for subject in ["noise.onnx", "noise.cnb"] {
        let run = |flags: &str| desk.outputs_of(&format!("run {subject} --input x.npy{flags}"));
        let first = run(" --seed 7");
        assert_eq!((&*first[0].0, first[0].1.element()), ("random_state", ElementType::U64));
        assert_eq!(run(" --seed 7"), first);
        assert_ne!(run(" --inputs out.npz")[1], first[1]);
        assert_ne!(run("")[1], first[1]);
        says(&desk, 1, &format!("run {subject} --input x.npy --inputs out.npz --seed 1"), "give one of them");
        desk.expect(0, &format!("run {subject} --input x.npy -o results"));
        assert_eq!(fs::read_dir(desk.path("results")).unwrap().count(), 1);
    }
    desk.expect(0, "verify noise.onnx --seed 3");
}

#[test]
fn calibration_takes_samples_of_different_sizes() {
    let desk = Desk::new();
    let weights = [("w", noise(&[8, 1, 3, 3], 1))];
    write_model(&desk, "c.onnx", &[("x", &["batch", "1", "height", "width"])], &weights, &[&["Conv", "x", "w", "y"]]);
    fs::create_dir(desk.path("sets")).unwrap();
    fs::create_dir(desk.path("images")).unwrap();
    for side in [4, 7] {
        desk.archive(&format!("sets/{side}.npz"), &named([("x", noise(&[2, 1, side, 5], 2))]));
        let image = GrayImage::from_fn(5, side as u32, |x, y| [(30 * x + y) as u8].into());
        image.save(desk.path(&format!("images/{side}.png"))).unwrap();
    }
    says(&desk, 1, "calibrate c.onnx --dim height=3..6 --inputs images -o p.json", "outside its range 3..6");
    says(&desk, 0, "calibrate c.onnx --dim height=3..9 --inputs images -o p.json", "on 2 samples");
    says(&desk, 0, "run c.onnx --dim height=3..9 --input images/7.png", "f32[1, 8, 5, 3]");
    says(&desk, 0, "calibrate c.onnx --inputs sets/4.npz --inputs sets/7.npz -o q.json", "on 4 samples");
    desk.expect(0, "calibrate c.onnx --dim batch=1..2 --dim height=3..9 --inputs sets -o p.json");
    assert_eq!(fs::read(desk.path("p.json")).unwrap(), fs::read(desk.path("q.json")).unwrap());

    let open = "c.onnx --dim batch=1..2 --dim height=3..9 --inputs sets/7.npz";
    let float = desk.outputs_of(&format!("run {open}"));
    let quantized = desk.outputs_of(&format!("run {open} --quantize p.json"));
    assert_eq!(mismatch(&quantized[0].1, &float[0].1, 0.02), None);
    assert_ne!(quantized, float);
    says(&desk, 0, &format!("verify {open} --quantize p.json"), "one scale");
}
