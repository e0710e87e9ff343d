//! Tests of sizes that the caller gives. `checks/test_open_sizes.py` compares many more with ONNX Runtime.

use super::super::testing::{TestModel, counting, floats};
use crate::{ModelFile, Status};

/// A model whose input `x` has the shape `[n, 4]`, for an `n` from 0 to 8.
fn rows(count: usize) -> TestModel {
    let mut model = TestModel::new(19).declared_input("x", &["n", "4"], counting(&[count, 4]));
    model.options.ranges.insert("n".into(), 0..=8);
    model
}

/// The type of `y`.
fn ty(model: TestModel) -> String {
    let module = ModelFile::from_bytes(model.clone().output("y").bytes()).unwrap().import(&model.options).unwrap();
    module.placeholder(module.functions()[0].outputs()[0]).value_type().to_string()
}

#[test]
fn sizes_come_out_simple() {
    let slice = |start, end, step| {
        let model = rows(3).ints("start", &[start]).ints("end", &[end]).ints("step", &[step]);
        ty(model.node("Slice", &["x", "start", "end", "", "step"], &["y"]))
    };
    assert_eq!(slice(0, i64::MAX, 1), "f32[n, 4]");
    assert_eq!(slice(-1, i64::MIN, -1), "f32[n, 4]");
    assert_eq!(slice(1, i64::MAX, 1), slice(0, -1, 1));
    let reshaped = rows(0).ints("shape", &[0, -1, 2]).node("Reshape", &["x", "shape"], &["y"]);
    assert_eq!(ty(reshaped.clone()), "f32[n, 2, 2]");
    assert_eq!(reshaped.value("y"), counting(&[0, 2, 2]));
}

#[test]
fn a_run_stops_where_an_axis_lacks_the_entry() {
    let last = |count| rows(count).ints("i", &[-1]).node("Gather", &["x", "i"], &["y"]);
    assert_eq!(last(2).value("y"), floats(&[1, 4], &[4.0, 5.0, 6.0, 7.0]));
    last(0).refuses("y", &Status::IndexOutOfRange.to_string());
    rows(0).node("ArgMax", &["x"], &["y"]).refuses("y", &Status::SizesDisagree.to_string());
}

#[test]
fn a_rank_cannot_follow_a_size() {
    assert_eq!(rows(2).node("Squeeze", &["x"], &["y"]).value("y"), counting(&[2, 4]));
    rows(1).node("Squeeze", &["x"], &["y"]).refuses("y", &Status::SizesDisagree.to_string());
}

#[test]
fn a_margin_may_be_longer_than_an_open_axis() {
    for (mode, count) in ["reflect", "wrap", "edge"].into_iter().flat_map(|mode| [(mode, 1), (mode, 3)]) {
        let open = rows(count).ints("pads", &[5, 0, 4, 0]).node("Pad", &["x", "pads"], &["y"]).with("mode", mode);
        let mut fixed = open.clone();
        fixed.options.ranges.clear();
        fixed.options.dims.insert("n".into(), vec![count]);
        assert_eq!(open.value("y"), fixed.value("y"));
    }
}

#[test]
fn what_must_be_constant_names_the_flag_that_fixes_a_size() {
    let model = rows(1).node("Shape", &["x"], &["axes"]).with("end", 1).node("Unsqueeze", &["x", "axes"], &["y"]);
    model.refuses("y", "depends on an open size: fix that with --dim n=");
}
