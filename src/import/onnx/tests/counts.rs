//! Tests of lengths that the data decides.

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

/// The meaningful elements of the vector `y`, whose padding must be zero.
#[track_caller]
fn entries(model: TestModel) -> Vec<f64> {
    let outputs = model.output("y").try_run().unwrap();
    let mut entries: Vec<f64> = outputs[0].scalars().map(|entry| entry.to_f64()).collect();
    let count = outputs.get(1).map_or(entries.len(), |count| count.reader()(0).to_i64() as usize);
    assert!(entries.split_off(count).iter().all(|&entry| entry == 0.0));
    entries
}

#[test]
fn a_reduction_ends_at_the_count() {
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
fn only_counted_indices_are_checked() {
    let gather =
        |model: TestModel| model.node("Cast", &["x"], &["i"]).with("to", 7).node("Gather", &["all", "i"], &["y"]);
    assert_eq!(entries(gather(filtered())), [-4.0, -2.0, -1.0]);
    assert_eq!(entries(gather(keeping([false; 5]))), [0.0; 0]);
    gather(keeping([true; 5])).refuses("y", &Status::IndexOutOfRange.to_string());
}

#[test]
fn only_counted_updates_are_scattered() {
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
fn a_count_must_fit_a_fixed_shape() {
    filtered().node("Add", &["x", "all"], &["y"]).refuses("y", &Status::InvalidValue.to_string());
    assert_eq!(entries(keeping([true; 5]).node("Add", &["x", "all"], &["y"])), [18.0, -2.0, -4.0, -6.0, -8.0]);
}

#[test]
fn a_selection_may_follow_another() {
    assert_eq!(entries(filtered().node("Unique", &["x"], &["y"])), [-4.0, -3.0, -1.0]);
    assert_eq!(entries(keeping([false; 5]).node("Unique", &["x"], &["y"])), [0.0; 0]);
}

#[test]
fn a_bound_that_names_a_node_narrows_its_room() {
    let bounded = |name: &str, room| {
        let mut model = filtered();
        model.options.bounds.insert(name.to_owned(), room);
        model
    };
    assert_eq!(bounded("x", 3).output("x").try_run().unwrap()[0], floats(&[3], &[-1.0, -3.0, -4.0]));
    bounded("x", 2).refuses("x", &Status::BoundExceeded.to_string());
    bounded("x", 0).refuses("x", &Status::BoundExceeded.to_string());
    bounded("nobody", 3).refuses("x", "no node \"nobody\"");
}

/// A model in which `y` counts up to the sum of `durations`.
fn frames(durations: &[i64], bound: Option<usize>) -> TestModel {
    let mut model =
        TestModel::new(18).input("durations", Tensor::vector(durations)).ints("zero", &[0]).ints("one", &[1]);
    model.options.bound = bound;
    model.node("ReduceSum", &["durations"], &["total"]).node("Range", &["zero", "total", "one"], &["y"])
}

#[test]
fn a_length_that_nothing_limits_needs_a_bound() {
    assert_eq!(entries(frames(&[1, 2], Some(4))), [0.0, 1.0, 2.0]);
    assert_eq!(entries(frames(&[1, -2], Some(4))), [0.0; 0]);
    frames(&[3, 2], Some(4)).refuses("y", &Status::BoundExceeded.to_string());
    frames(&[1, -2], Some(4))
        .node("ConstantOfShape", &["total"], &["z"])
        .refuses("z", &Status::InvalidValue.to_string());
    let message = frames(&[1, 2], None).output("y").try_run().unwrap_err();
    assert!(message.contains("--bound 1024") && !message.contains("--const"), "{message}");
}

#[test]
fn nodes_that_use_one_length_share_its_variable() {
    let model =
        frames(&[1, 2], Some(4)).node("Expand", &["one", "total"], &["ones"]).node("Add", &["y", "ones"], &["z"]);
    let module =
        crate::ModelFile::from_bytes(model.clone().output("z").bytes()).unwrap().import(&model.options).unwrap();
    let graph = &module.functions()[0].graph;
    let lengths = graph
        .nodes()
        .filter(|(_, node)| matches!(&node.op, crate::graph::Op::Define(length) if length.bounds() == (0, 4)));
    assert_eq!(lengths.count(), 1);
}

#[test]
fn a_window_at_a_running_offset_has_room_for_its_width() {
    let window = |offset: i64| {
        let model =
            TestModel::new(18).input("x", counting(&[9])).input("at", Tensor::vector(&[offset])).ints("two", &[2]);
        model.node("Add", &["at", "two"], &["end"]).node("Slice", &["x", "at", "end"], &["y"])
    };
    assert_eq!(window(3).output("y").try_run().unwrap()[0], floats(&[2], &[3.0, 4.0]));
    assert_eq!(entries(window(8)), [8.0]);
}

#[test]
fn the_sides_of_a_branch_may_differ_in_length() {
    let side = |name| TestModel::new(18).node("Neg", &[name], &["out"]).output("out");
    let branch = |condition: bool| {
        let model = filtered().input("c", tensor(&[], &[condition])).node("If", &["c"], &["y"]);
        entries(model.with("then_branch", side("x")).with("else_branch", side("all")))
    };
    assert_eq!(branch(true), [1.0, 3.0, 4.0]);
    assert_eq!(branch(false), [-9.0, 1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_count_may_be_the_rows_or_the_depth_of_a_product() {
    let column = filtered().ints("last", &[1]).node("Unsqueeze", &["x", "last"], &["rows"]);
    assert_eq!(
        entries(column.input("w", floats(&[1], &[2.0])).node("MatMul", &["rows", "w"], &["y"])),
        [-2.0, -6.0, -8.0]
    );
    assert_eq!(entries(filtered().node("MatMul", &["x", "x"], &["y"])), [26.0]);
}
