//! Tests of model-local functions.

use super::super::proto::AttributeProto;
use super::super::testing::{TestModel, counting, floats};
use super::with_x;
use crate::{ElementType, Tensor};

/// The body of a function from `a` to `r`.
fn body(opset: i64) -> TestModel {
    TestModel::new(opset).parameters(&["a"]).output("r")
}

fn reference(name: &str) -> AttributeProto {
    AttributeProto { ref_attr_name: name.into(), ..AttributeProto::default() }
}

#[test]
fn attributes_come_from_the_call_or_the_default_even_in_subgraphs() {
    let side = TestModel::new(17).node("LeakyRelu", &["a"], &["s"]).with("alpha", reference("slope")).output("s");
    let inner = body(17).node("Constant", &[], &["one"]).with("value_int", 1).node("Equal", &["one", "one"], &["c"]);
    let inner = inner.node("If", &["c"], &["r"]).with("then_branch", side.clone()).with("else_branch", side);
    let outer = body(17).node("Inner", &["a"], &["r"]).with("slope", reference("k"));
    let model = TestModel::new(17).input("x", floats(&[], &[-1.0])).function("Inner", inner).function("Outer", outer);
    let mut model = model.node("Outer", &["x"], &["y"]);
    assert_eq!(model.clone().value("y"), floats(&[], &[-0.01]));
    model.functions[0].attribute_proto.push(AttributeProto { name: "slope".into(), ..0.5.into() });
    assert_eq!(model.clone().value("y"), floats(&[], &[-0.5]));
    assert_eq!(model.with("k", 2.0).value("y"), floats(&[], &[-2.0]));
}

#[test]
fn a_call_may_leave_out_inputs_and_outputs() {
    let clip = body(17).parameters(&["low", "high"]).node("Clip", &["a", "low", "high"], &["r"]);
    let clip = clip.node("Warp", &["a"], &["unused"]).output("unused");
    let model = with_x().initializer("half", Tensor::scalar(ElementType::F32, 0.5)).function("F", clip);
    assert_eq!(model.clone().node("F", &["x", "", "half"], &["y"]).value("y"), floats(&[2], &[0.0, 0.5]));
    assert_eq!(model.clone().node("F", &["x", "half"], &["y", ""]).value("y"), floats(&[2], &[0.5, 1.0]));
    model.clone().node("F", &["x"], &["y", "z"]).refuses("z", r#"Warp: 1 node, "y/unused""#);
    model.node("F", &["x"; 4], &["y"]).refuses("y", "it has 4 inputs, but the function has 3");
}

#[test]
fn a_function_has_its_own_opset_names_and_overloads() {
    let old = body(11).node("Unsqueeze", &["a"], &["r"]).with("axes", [0]);
    let mut model = with_x().function("F", old).function("F", body(17).node("Neg", &["x"], &["r"]));
    model.functions[1].overload = "other".into();
    let mut model = model.node("F", &["x"], &["y"]);
    assert_eq!(model.clone().value("y"), counting(&[1, 2]));
    model.graph.node[0].overload = "other".into();
    model.refuses("y", r#"node "y/r" (Neg): no node, input or initializer gives "x""#);
}

#[test]
fn recursion_and_runaway_inlining_are_refused() {
    let calling = |callee: &str| body(17).node(callee, &["a"], &["r"]);
    let model = with_x().function("F", calling("G")).function("G", calling("F"));
    model.node("F", &["x"], &["y"]).refuses("y", r#"the function "F" calls itself"#);

    let chain = |levels: usize, body: &dyn Fn(&str) -> TestModel| {
        let define = |model: TestModel, level| model.function(&format!("F{level}"), body(&format!("F{}", level + 1)));
        let model = (0..levels).fold(with_x(), define).function(&format!("F{levels}"), calling("Identity"));
        model.node("F0", &["x"], &["y"])
    };
    assert_eq!(chain(63, &calling).value("y"), counting(&[2]));
    chain(64, &calling).refuses("y", "deeper than the limit of 64");
    let twice = |callee: &str| body(17).node(callee, &["a"], &["b"]).node(callee, &["b"], &["r"]);
    chain(40, &twice).refuses("y", "passes the limit of 250000 nodes");
}
