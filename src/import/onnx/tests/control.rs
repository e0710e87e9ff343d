//! Tests of If, Loop and Scan.

use super::super::testing::{TestModel, counting, floats};
use super::with_x;
use crate::graph::Op;
use crate::{ElementType, ModelFile, Status, Tensor};

fn graph() -> TestModel {
    TestModel::new(17)
}

fn int(value: i64) -> Tensor {
    Tensor::scalar(ElementType::I64, value)
}

fn flag(value: bool) -> Tensor {
    Tensor::scalar(ElementType::Bool, i64::from(value))
}

fn applying(operator: &str, inputs: &[&str]) -> TestModel {
    graph().node(operator, inputs, &["r"]).output("r")
}

fn branch(model: TestModel, then: TestModel, otherwise: TestModel) -> TestModel {
    model.node("If", &["c"], &["y"]).with("then_branch", then).with("else_branch", otherwise)
}

fn has_loop(model: &TestModel, output: &str) -> bool {
    let module = ModelFile::from_bytes(model.clone().output(output).bytes()).unwrap().import(&model.options).unwrap();
    module.functions()[0].graph.nodes().any(|(_, node)| matches!(node.op, Op::Loop(_)))
}

#[test]
fn an_initializer_first_read_in_a_branch_can_be_read_after_it() {
    for (condition, expected) in [(true, [4.0, 7.0]), (false, [2.0, 6.0])] {
        let model = with_x().input("c", flag(condition)).initializer("w", floats(&[2], &[2.0, 3.0]));
        let model = branch(model, applying("Add", &["x", "w"]), applying("Mul", &["x", "w"]));
        assert_eq!(model.node("Add", &["y", "w"], &["z"]).value("z"), floats(&[2], &expected));
    }
}

#[test]
fn each_branch_has_its_own_initializers() {
    let side = |value: f32| applying("Add", &["x", "k"]).initializer("k", floats(&[], &[value]));
    let model = with_x().input("c", flag(false)).initializer("k", floats(&[], &[9.0]));
    assert_eq!(branch(model, side(1.0), side(2.0)).value("y"), floats(&[2], &[2.0, 3.0]));
}

#[test]
fn a_branch_that_shapes_rule_out_needs_no_support() {
    let model = with_x().initializer("two", int(2)).node("Size", &["x"], &["n"]).node("Equal", &["n", "two"], &["c"]);
    let model = model.node("Weft", &["x"], &["woven"]);
    let good = branch(model.clone(), applying("Identity", &["x"]), applying("Warp", &["woven"]));
    assert_eq!(good.clone().value("y"), counting(&[2]));
    let message = good.node("Knit", &["y"], &["z"]).output("z").try_run().unwrap_err();
    assert!(message.contains("Knit: 1 node") && !message.contains("Warp") && !message.contains("Weft"), "{message}");
    let bad = branch(model, applying("Warp", &["woven"]), applying("Tuft", &["x"])).node("Knit", &["y"], &["z"]);
    bad.refuses("z", "Knit: 1 node, \"z\"\n  Warp: 1 node, \"r\"\n  Weft: 1 node");
}

#[test]
fn run_time_branches_must_both_work_and_agree() {
    let model = with_x().input("c", flag(true));
    branch(model.clone(), applying("Warp", &["x"]), applying("Weft", &["x"])).refuses("y", "\"r\"\n  Weft: 1 node");
    branch(model, applying("Neg", &["x"]), applying("Shape", &["x"])).refuses("y", "f32[2] in one branch and i64[1]");
}

#[test]
fn a_branch_that_cannot_fit_the_sizes_stops_the_run_that_takes_it() {
    let model = |condition| with_x().input("c", flag(condition)).ints("three", &[3]);
    let [good, bad] = [applying("Identity", &["x"]), applying("Reshape", &["x", "three"])];
    for (then, otherwise, condition) in [(&good, &bad, true), (&bad, &good, false)] {
        assert_eq!(branch(model(condition), then.clone(), otherwise.clone()).value("y"), counting(&[2]));
        branch(model(!condition), then.clone(), otherwise.clone()).refuses("y", &Status::SizesDisagree.to_string());
    }
    branch(model(true), bad.clone(), bad).refuses("y", "cannot reshape");
    // Silero's voice detector has a side for each sample rate, and only one of them squeezes its frames to three axes.
    let weights = floats(&[1, 1, 1], &[1.0]);
    let layer = applying("RNN", &["x", "w", "w"]).with("hidden_size", 1).initializer("w", weights);
    assert_eq!(branch(model(true), good, layer).value("y"), counting(&[2]));
}

/// Doubles `x` and scans it, while the pass's number is below `stop`.
fn doubling(model: TestModel, trips: &str, outputs: &[&str]) -> TestModel {
    let body = graph().parameters(&["i", "go", "v"]).node("Add", &["v", "v"], &["w"]);
    let body = body.node("Less", &["i", "stop"], &["more"]).outputs(&["more", "w", "w"]);
    model.initializer("c", flag(true)).node("Loop", &[trips, "c", "x"], outputs).with("body", body)
}

#[test]
fn a_loop_ends_with_its_trip_count_or_its_condition() {
    for (trips, stop, expected) in [(3, 9, 8.0), (9, 1, 4.0), (0, 9, 1.0), (-1, 9, 1.0)] {
        let model = with_x().input("stop", int(stop));
        for model in [model.clone().input("m", int(trips)), model.initializer("m", int(trips))] {
            assert_eq!(doubling(model, "m", &["y"]).value("y"), floats(&[2], &[0.0, expected]));
        }
    }
    assert_eq!(doubling(with_x().input("stop", int(3)), "", &["y"]).value("y"), floats(&[2], &[0.0, 16.0]));
}

#[test]
fn scan_outputs_are_bounded_by_the_trip_count() {
    let model = with_x().input("stop", int(1));
    let results = doubling(model.clone().initializer("m", int(3)), "m", &["y", "s"]).output("s").try_run().unwrap();
    assert_eq!(results[0].as_slice::<f32>().unwrap()[..4], [0.0, 2.0, 0.0, 4.0]);
    assert_eq!(results[1], int(2));
    doubling(model.clone(), "", &["y", "s"]).refuses("s", "--bound 1024");
    for (bound, output) in [(1, "y"), (1, "s"), (2, "s")] {
        let mut model = doubling(model.clone(), "", &["y", "s"]).output(output);
        model.options.bound = Some(bound);
        let expected = if bound == 2 { Ok(int(2)) } else { Err(Status::BoundExceeded.to_string()) };
        assert_eq!(model.try_run().map(|mut results| results.remove(1)), expected);
    }
    doubling(model.initializer("m", int(i64::MAX)), "m", &["y", "s"]).refuses("s", "need a bound");
}

#[test]
fn conditions_known_at_compile_time_give_an_exact_loop() {
    let model = doubling(with_x().initializer("stop", int(1)), "", &["y", "s"]);
    assert!(has_loop(&model, "s"));
    assert_eq!(model.output("s").try_run().unwrap(), [floats(&[2, 2], &[0.0, 2.0, 0.0, 4.0])]);
}

#[test]
fn a_loop_whose_shapes_change_is_unrolled_or_given_room() {
    let growing = |model: TestModel| {
        let body = graph().parameters(&["i", "go", "v"]).node("Concat", &["v", "x"], &["w"]).with("axis", 0);
        model.node("Loop", &["m", "", "x"], &["y"]).with("body", body.outputs(&["go", "w"]))
    };
    assert_eq!(growing(with_x().initializer("m", int(2))).value("y"), floats(&[6], &[0.0, 1.0, 0.0, 1.0, 0.0, 1.0]));
    assert_eq!(growing(with_x().initializer("m", int(1025))).value("y").shape(), [2052]);
    growing(with_x().input("m", int(2))).refuses("y", "grows along axis 0");
    let bounded = |passes| {
        let mut model = growing(with_x().input("m", int(passes)));
        model.options.bound = Some(2);
        model
    };
    assert_eq!(bounded(1).output("y").try_run().unwrap(), [floats(&[6], &[0.0, 1.0, 0.0, 1.0, 0.0, 0.0]), int(4)]);
    bounded(3).refuses("y", &Status::BoundExceeded.to_string());
}

#[test]
fn a_loop_may_grow_a_sequence() {
    let body = graph().parameters(&["i", "go", "s"]).node("Gather", &["x", "i"], &["e"]);
    let body = body.ints("front", &[0]).node("SequenceInsert", &["s", "e", "front"], &["t"]).outputs(&["go", "t"]);
    let model = with_x().initializer("m", int(2)).node("SequenceEmpty", &[], &["none"]);
    let model = model.node("Loop", &["m", "", "none"], &["all"]).with("body", body);
    let model = model.node("ConcatFromSequence", &["all"], &["y"]).with("axis", 0).with("new_axis", 1);
    assert_eq!(model.value("y"), floats(&[2], &[1.0, 0.0]));
}

#[test]
fn shapes_may_be_computed_by_a_loop_or_handed_through_one() {
    let body = graph().parameters(&["i", "go", "v"]).node("Add", &["v", "v"], &["w"]).outputs(&["go", "w"]);
    let model = graph().input("x", counting(&[2, 2])).ints("one", &[1]).initializer("m", int(2));
    let model = model.node("Loop", &["m", "", "one"], &["shape"]).with("body", body);
    assert_eq!(model.node("Reshape", &["x", "shape"], &["y"]).value("y"), counting(&[4]));

    let body = graph().parameters(&["i", "go", "s", "v"]).node("Identity", &["s"], &["t"]);
    let body = body.node("Reshape", &["v", "s"], &["u"]).node("Add", &["u", "u"], &["w"]).outputs(&["go", "t", "w"]);
    let model = with_x().ints("two", &[2]).input("m", int(2));
    let model = model.node("Loop", &["m", "", "two", "x"], &["shape", "z"]).with("body", body);
    assert_eq!(model.node("Reshape", &["z", "shape"], &["y"]).value("y"), floats(&[2], &[0.0, 4.0]));
}

fn summing() -> TestModel {
    graph().parameters(&["sum", "e"]).node("Add", &["sum", "e"], &["next"]).outputs(&["next", "next"])
}

#[test]
fn scan_follows_its_axes_and_directions() {
    let scan = |x: Tensor| {
        let model = graph().input("zero", floats(&[2], &[0.0; 2])).input("x", x);
        let model = model.node("Scan", &["zero", "x"], &["last", "y"]).with("body", summing());
        let model = model.with("num_scan_inputs", 1).with("scan_input_axes", [-1]).with("scan_input_directions", [1]);
        model.with("scan_output_axes", [1]).with("scan_output_directions", [1])
    };
    assert!(has_loop(&scan(counting(&[2, 3])), "y"));
    assert_eq!(scan(counting(&[2, 3])).value("y"), floats(&[2, 3], &[3.0, 3.0, 2.0, 12.0, 9.0, 5.0]));
    assert_eq!(scan(counting(&[2, 0])).value("y"), counting(&[2, 0]));
}

#[test]
fn scan_at_opset_8_has_a_length_for_each_entry_of_the_batch() {
    let scan = |lengths: &[i64]| {
        let model = TestModel::new(8).input("lengths", Tensor::vector(lengths)).input("start", counting(&[2]));
        let model = model.input("x", counting(&[2, 3])).node("Scan", &["lengths", "start", "x"], &["last", "y"]);
        model.with("body", summing()).with("num_scan_inputs", 1).with("directions", [1]).outputs(&["last", "y"])
    };
    let expected = [floats(&[2], &[3.0, 8.0]), floats(&[2, 3], &[2.0, 3.0, 3.0, 5.0, 8.0, 0.0])];
    assert_eq!(scan(&[3, 2]).try_run().unwrap(), expected);
    assert!(scan(&[3, 4]).try_run().unwrap_err().contains("range"));
}
