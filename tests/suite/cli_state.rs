//! The commands, with `--state`.

use castnet::Tensor;
use castnet::tensor_file::Role;
use serde_json::{Value, json};

use crate::cli::{Desk, named};
use crate::cli_sizes::{says, write_model};

const MODEL: &str = "d.onnx --dim seq=1..3 --dim past=0..3 --state past.*=next.*";

fn rows(values: &[f32]) -> Tensor {
    Tensor::new([2, values.len() / 2], values).unwrap()
}

/// The model appends `x` to `past.0`, and gives `y = -x`.
fn desk() -> Desk {
    let desk = Desk::new();
    let inputs: [(&str, &[&str]); 2] = [("x", &["2", "seq"]), ("past.0", &["2", "past"])];
    write_model(&desk, "d.onnx", &inputs, &[], &[&["Concat", "past.0", "x", "next.0"], &["Neg", "x", "y"]]);
    desk.archive("x.npz", &named([("x", rows(&[1.0, 2.0, 3.0, 4.0]))]));
    desk
}

#[test]
fn runs_carry_dense_state_through_archives() {
    let desk = desk();
    says(&desk, 0, &format!("compile {MODEL} -o d.cnb"), "state 32 B");
    let x = ("x", rows(&[5.0, 6.0]));
    for subject in ["d.cnb", MODEL, &format!("{MODEL} --backend interpreter")] {
        let first = desk.outputs_of(&format!("run {subject} --inputs x.npz"));
        assert_eq!(first, named([("past.0", rows(&[1.0, 2.0, 3.0, 4.0])), ("y", rows(&[-1.0, -2.0, -3.0, -4.0]))]));
        desk.archive("second.npz", &named([x.clone(), ("past.0", first[0].1.clone())]));
        let second = desk.outputs_of(&format!("run {subject} --inputs second.npz"));
        assert_eq!(second[0].1, rows(&[1.0, 2.0, 5.0, 3.0, 4.0, 6.0]));
        desk.archive("full.npz", &named([x.clone(), ("past.0", rows(&[0.0; 8]))]));
        says(&desk, 1, &format!("run {subject} --inputs full.npz"), "the state is full");
    }
    desk.expect(0, "run d.cnb --inputs x.npz -o y.npy");
    says(&desk, 0, "bench d.cnb --seconds 0 --inputs second.npz", "at seq=1, past=2");
    says(&desk, 0, "inspect d.cnb", "f32[2, past], axis 1 becomes seq + past");
    let report: Value = serde_json::from_str(&desk.expect(0, "inspect d.cnb --json")).unwrap();
    let state = &report["functions"][0]["inputs"][1];
    assert_eq!((&state["next_lengths"], &state["keeps_past"]), (&json!([2, "seq + past"]), &json!(true)));
}

#[test]
fn verify_compares_state_with_the_output_that_it_stands_for() {
    let desk = desk();
    says(&desk, 0, &format!("verify {MODEL}"), "ok    past.0");
    desk.folder("set", Role::Input, &named([("x", rows(&[5.0, 6.0])), ("past.0", rows(&[1.0, 3.0]))]));
    for (status, last, verdict) in [(0, 6.0, "ok    past.0"), (1, 7.0, "FAIL  past.0")] {
        desk.folder(
            "set",
            Role::Output,
            &named([("y", rows(&[-5.0, -6.0])), ("next.0", rows(&[1.0, 5.0, 3.0, last]))]),
        );
        says(&desk, status, &format!("verify {MODEL} set"), verdict);
    }
}

#[test]
fn flags_that_give_no_state_are_refused() {
    let desk = desk();
    for (status, flags, cause) in [
        (2, "--state past.0", "expected an input and the output"),
        (1, "--state past.*=next.0", "must both have a *"),
        (1, "--state pest.*=next.*", "no input \"pest.*\""),
        (1, "--state past.*=present.*", "no output \"present.0\""),
        (1, "--state past.0=next.0 --state past.0=y", "two different values"),
        (1, "--state past.0=next.0 --state x=next.0", "in two pairs"),
        (1, "--state past.0=next.0", "--dim seq=1..512 --dim past=0..2047"),
        (1, "--state past.0=next.0 --dim seq=1 --dim past=2", "only an axis that has a range"),
    ] {
        says(&desk, status, &format!("compile d.onnx {flags} -o d.cnb"), cause);
    }
    says(&desk, 1, "run d.onnx --dim past=1..3 --state past.0=next.0 --inputs x.npz", "cannot be empty");
}
