//! The commands, with `--output`.

use std::fs;

use castnet::Tensor;
use castnet::tensor_file::Role;

use crate::cli::{Desk, inputs, named, outputs};
use crate::cli_sizes::{says, write_model};
use crate::support::mismatch;

fn row(values: &[f32]) -> Tensor {
    Tensor::new([1, values.len()], values).unwrap()
}

fn unnamed(tensors: &[(String, Tensor)]) -> Vec<(String, Tensor)> {
    tensors.iter().map(|(_, tensor)| (String::new(), tensor.clone())).collect()
}

#[test]
fn an_input_that_is_cut_off_is_neither_needed_nor_refused() {
    let desk = Desk::new();
    let declared: [(&str, &[&str]); 2] = [("late", &["1", "m"]), ("x", &["1", "2"])];
    write_model(&desk, "t.onnx", &declared, &[], &[&["Neg", "x", "a"], &["Warp", "a", "late", "y"]]);
    let all = named([("late", row(&[7.0])), ("x", row(&[1.0, 2.0]))]);
    desk.archive("all.npz", &all);
    desk.archive("own.npz", &all[1..]);
    desk.folder("all", Role::Input, &unnamed(&all));
    desk.folder("own", Role::Input, &unnamed(&all[1..]));
    for set in ["all.npz", "own.npz", "all", "own", "own --input late=k.npy", "own --const late=x.npy", "own --dim m=1"]
    {
        let line = format!("run t.onnx --output a --inputs {set}");
        assert_eq!(desk.outputs_of(&line), named([("a", row(&[-1.0, -2.0]))]));
        assert!(!desk.expect(0, &line).contains("warning"), "{line}");
    }
    desk.expect(0, "compile t.onnx --output a --out t.cnb");
    assert_eq!(desk.outputs_of("run t.cnb --inputs all.npz"), named([("a", row(&[-1.0, -2.0]))]));
    desk.expect(0, "verify t.onnx --output a");
    desk.expect(0, "bench t.onnx --output a --seconds 0");
}

#[test]
fn verify_takes_the_sets_of_the_whole_model() {
    let desk = Desk::new();
    let z = &outputs()[1].0;
    desk.archive("all.npz", &[inputs(), outputs()].concat());
    for (set, expected) in [("named", outputs()), ("unnamed", unnamed(&outputs()))] {
        desk.folder(set, Role::Input, &inputs());
        desk.folder(set, Role::Output, &expected);
    }
    for set in ["all.npz", "named", "unnamed"] {
        for (flags, agreeing) in [(format!("--output {z}"), 1), (format!("--output {z} --output y"), 2)] {
            let report = desk.expect(0, &format!("verify m.onnx {set} {flags}"));
            assert_eq!(
                (report.matches("  ok  ").count(), report.lines().count()),
                (agreeing, agreeing + 1),
                "{report}"
            );
        }
        says(&desk, 1, &format!("verify m.onnx {set} --output w"), "has none of the outputs");
    }
}

#[test]
fn state_stays_state_unless_only_the_tail_reads_it() {
    let desk = Desk::new();
    let declared: [(&str, &[&str]); 3] = [("x", &["1", "2"]), ("h.0", &["1", "2"]), ("h.1", &["1", "2"])];
    let nodes: [&[&str]; 4] =
        [&["Add", "x", "h.0", "next.0"], &["Abs", "x", "next.1"], &["Neg", "x", "a"], &["Warp", "a", "h.1", "y"]];
    write_model(&desk, "s.onnx", &declared, &[], &nodes);
    desk.archive("step.npz", &named([("x", row(&[1.0, 2.0])), ("h.0", row(&[3.0, 3.0])), ("h.1", row(&[0.0, 0.0]))]));
    for flags in ["--output a", "--output next.0 --output a"] {
        let found = desk.outputs_of(&format!("run s.onnx --state h.*=next.* {flags} --inputs step.npz"));
        assert_eq!(found, named([("h.0", row(&[4.0, 5.0])), ("a", row(&[-1.0, -2.0]))]));
    }
}

#[test]
fn a_profile_of_the_whole_model_serves_a_part() {
    let desk = Desk::new();
    fs::write(desk.path("d.onnx"), include_bytes!("../../examples/digits/digits.onnx")).unwrap();
    fs::write(desk.path("seven.npz"), include_bytes!("../../examples/digits/seven.npz")).unwrap();
    desk.expect(0, "calibrate d.onnx --inputs seven.npz -o whole.json");
    // The first has negative values, which the ReLU after it keeps out of the profile.
    for name in ["conv2d_1", "relu_1"] {
        let part = format!("d.onnx --inputs seven.npz --output {name}");
        desk.expect(0, &format!("calibrate {part} -o part.json"));
        let float = desk.outputs_of(&format!("run {part}"));
        for profile in ["whole.json", "part.json"] {
            let quantized = desk.outputs_of(&format!("run {part} --quantize {profile}"));
            assert_eq!(mismatch(&quantized[0].1, &float[0].1, 0.02), None);
            assert_ne!(quantized, float);
        }
    }
}

#[test]
fn a_file_name_is_not_taken_for_a_tensor() {
    let desk = Desk::new();
    desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb");
    for line in [
        "compile m.onnx --dim batch=1 --output m.o",
        "calibrate m.onnx --inputs in.npz --output=p.json",
        "run m.onnx --inputs in.npz --output out.npz",
        "run m.onnx --inputs in.npz --output results/",
        "run m.cnb --inputs in.npz --output out.npz",
    ] {
        says(&desk, 2, line, "file to write with -o");
    }
}
