use crate::import::onnx::testing::*;
use crate::{Status, Tensor};

/// A model in which `x` is -1, -3 and -4, with room for five entries.
fn filtered() -> TestModel {
    keeping([false, true, false, true, true])
}

fn keeping(mask: [bool; 5]) -> TestModel {
    let model = TestModel::new(18).input("all", floats(&[5], &[9.0, -1.0, -2.0, -3.0, -4.0]));
    model.input("mask", Tensor::vector(&mask)).node("Compress", &["all", "mask"], &["x"])
}

/// The meaningful elements of the bounded vector `y`, whose padding must be zero.
#[track_caller]
fn entries(model: TestModel) -> Vec<f64> {
    let outputs = model.output("y").try_run().unwrap();
    let mut entries: Vec<f64> = outputs[0].scalars().map(|entry| entry.to_f64()).collect();
    let count = outputs.get(1).map_or(entries.len(), |count| count.reader()(0).to_i64() as usize);
    assert!(entries.split_off(count).iter().all(|&entry| entry == 0.0));
    entries
}

#[test]
fn padding_stays_out_of_reductions() {
    for (operator, expected) in [("ReduceMax", -1.0), ("ReduceSum", -8.0), ("ReduceMean", -8.0f32 / 3.0)] {
        assert_eq!(filtered().node(operator, &["x"], &["y"]).value("y"), floats(&[1], &[expected]));
    }
}

#[test]
fn indices_count_from_the_count_and_are_checked_against_it() {
    let at = |index| filtered().ints("i", &[index]).node("Gather", &["x", "i"], &["y"]);
    assert_eq!(entries(at(-1)), [-4.0]);
    at(3).refuses("y", &Status::IndexOutOfRange.to_string());
}

#[test]
fn padding_is_not_checked_as_an_index() {
    let gather =
        |model: TestModel| model.node("Cast", &["x"], &["i"]).with("to", 7).node("Gather", &["all", "i"], &["y"]);
    assert_eq!(entries(gather(filtered())), [-4.0, -2.0, -1.0]);
    assert_eq!(entries(gather(keeping([false; 5]))), [0.0; 0]);
    gather(keeping([true; 5])).refuses("y", &Status::IndexOutOfRange.to_string());
}

#[test]
fn padding_is_not_scattered() {
    let model = filtered().node("Cast", &["x"], &["i"]).with("to", 7);
    let model = model.node("ScatterElements", &["all", "i", "x"], &["y"]).with("reduction", "add");
    assert_eq!(entries(model), [9.0, -5.0, -5.0, -3.0, -5.0]);
}

#[test]
fn a_concatenation_closes_its_gaps() {
    let model = filtered().initializer("c", floats(&[1], &[7.0])).node("Concat", &["x", "c", "x"], &["y"]);
    assert_eq!(entries(model.with("axis", 0)), [-1.0, -3.0, -4.0, 7.0, -1.0, -3.0, -4.0]);
}

#[test]
fn a_slice_ends_at_the_count() {
    let slice = |start, end| {
        entries(filtered().ints("start", &[start]).ints("end", &[end]).node("Slice", &["x", "start", "end"], &["y"]))
    };
    assert_eq!(slice(1, i64::MAX), [-3.0, -4.0]);
    assert_eq!(slice(0, -1), [-1.0, -3.0]);
    assert_eq!(slice(4, 5), [0.0; 0]);
}

#[test]
fn a_shape_gives_the_count_and_can_size_another_result() {
    let model = filtered().node("Shape", &["x"], &["k"]);
    assert_eq!(model.clone().value("k"), Tensor::vector(&[3i64]));
    assert_eq!(entries(model.node("TopK", &["x", "k"], &["y", "i"]).with("largest", 0)), [-4.0, -3.0, -1.0]);
}

#[test]
fn counts_that_differ_stop_the_run() {
    let model = filtered().input("other", Tensor::vector(&[true, true])).node("Compress", &["all", "other"], &["z"]);
    model.node("Add", &["x", "z"], &["y"]).refuses("y", &Status::InvalidValue.to_string());
}

#[test]
fn what_has_no_rule_is_refused() {
    filtered().node("Add", &["x", "all"], &["y"]).refuses("y", "(Add): it cannot pair the fixed size of f32[5]");
    filtered().node("Unique", &["x"], &["y"]).refuses("y", "(Unique): it cannot take a tensor whose size depends");
}

#[test]
fn a_branch_may_give_a_bounded_tensor_on_one_side_only() {
    let side = |name| TestModel::new(18).node("Neg", &[name], &["out"]).output("out");
    let branch = |condition: bool| {
        let model = filtered().input("c", tensor(&[], &[condition])).node("If", &["c"], &["y"]);
        entries(model.with("then_branch", side("x")).with("else_branch", side("all")))
    };
    assert_eq!(branch(true), [1.0, 3.0, 4.0]);
    assert_eq!(branch(false), [-9.0, 1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_product_may_have_bounded_rows_but_not_a_bounded_sum() {
    let column = filtered().ints("last", &[1]).node("Unsqueeze", &["x", "last"], &["rows"]);
    assert_eq!(
        entries(column.input("w", floats(&[1], &[2.0])).node("MatMul", &["rows", "w"], &["y"])),
        [-2.0, -6.0, -8.0]
    );
    filtered().node("MatMul", &["x", "all"], &["y"]).refuses("y", "it cannot sum over");
}
