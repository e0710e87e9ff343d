//! Tests of sequences and optionals.

use super::super::testing::{TestModel, counting, floats};
use crate::{ElementType, Tensor};

fn int(value: i64) -> Tensor {
    Tensor::scalar(ElementType::I64, value)
}

/// The sequence `s` of the numbers below 5, in parts of this size.
fn parts(size: i64) -> TestModel {
    let model = TestModel::new(18).input("x", counting(&[5])).initializer("size", int(size));
    model.node("SplitToSequence", &["x", "size"], &["s"])
}

fn joined(model: TestModel) -> Tensor {
    model.node("ConcatFromSequence", &["t"], &["y"]).with("axis", -1).value("y")
}

#[test]
fn elements_are_inserted_and_erased_by_position() {
    assert_eq!(parts(2).node("SequenceLength", &["s"], &["y"]).value("y"), int(3));
    assert_eq!(joined(parts(2).node("SequenceErase", &["s"], &["t"])), counting(&[4]));
    let at = |position| parts(2).initializer("p", int(position)).initializer("e", floats(&[1], &[9.0]));
    assert_eq!(joined(at(-2).node("SequenceErase", &["s", "p"], &["t"])), floats(&[3], &[0.0, 1.0, 4.0]));
    let insert = |position| at(position).node("SequenceInsert", &["s", "e", "p"], &["t"]);
    assert_eq!(joined(insert(-1)), floats(&[6], &[0.0, 1.0, 2.0, 3.0, 9.0, 4.0]));
    assert_eq!(joined(insert(3)), floats(&[6], &[0.0, 1.0, 2.0, 3.0, 4.0, 9.0]));
    insert(4).refuses("t", "has no position 4");
    parts(0).refuses("s", "parts of size 0");
}

#[test]
fn a_run_time_position_needs_elements_of_one_shape() {
    let at = |size, position| parts(size).input("p", int(position)).node("SequenceAt", &["s", "p"], &["y"]);
    assert_eq!(at(1, -2).value("y"), floats(&[1], &[3.0]));
    at(1, 5).refuses("y", "range");
    at(2, 0).refuses("y", "one shape");
}

#[test]
fn a_split_without_sizes_may_drop_its_axis() {
    let model = TestModel::new(18).input("x", counting(&[2, 2])).node("SplitToSequence", &["x"], &["t"]);
    assert_eq!(joined(model.with("axis", 1).with("keepdims", 0)), floats(&[4], &[0.0, 2.0, 1.0, 3.0]));
}

#[test]
fn a_map_repeats_the_inputs_that_are_tensors() {
    let body = TestModel::new(18).parameters(&["e", "k"]).node("Mul", &["e", "k"], &["r"]).output("r");
    let model = parts(2).input("two", floats(&[], &[2.0])).node("SequenceMap", &["s", "two"], &["t"]);
    assert_eq!(joined(model.with("body", body)), floats(&[5], &[0.0, 2.0, 4.0, 6.0, 8.0]));
}

#[test]
fn an_optional_sequence_passes_through_a_run_time_branch() {
    let side = |first: &str| {
        let side = TestModel::new(18).node("Neg", &["x"], &["n"]).node("SequenceConstruct", &[first, "x"], &["q"]);
        side.node("Optional", &["q"], &["r"]).output("r")
    };
    let model = TestModel::new(18).input("x", floats(&[1], &[3.0])).input("c", Tensor::scalar(ElementType::Bool, 0));
    let model = model.node("If", &["c"], &["o"]).with("then_branch", side("x")).with("else_branch", side("n"));
    assert_eq!(joined(model.node("OptionalGetElement", &["o"], &["t"])), floats(&[2], &[-3.0, 3.0]));
}

#[test]
fn an_empty_optional_has_no_element() {
    let model = TestModel::new(18).node("Optional", &[], &["o"]);
    assert_eq!(
        model.clone().node("OptionalHasElement", &["o"], &["y"]).value("y"),
        Tensor::scalar(ElementType::Bool, 0)
    );
    model.node("OptionalGetElement", &["o"], &["y"]).refuses("y", "its optional is empty");
}

#[test]
fn only_tensors_are_outputs_and_operands() {
    parts(2).refuses("s", r#"the output "s" is a sequence, but a compiled model takes and gives only tensors"#);
    parts(2).node("Neg", &["s"], &["y"]).refuses("y", "cannot take a sequence");
}
