//! Tests of the random operators.

use super::super::testing::{TestModel, floats};
use crate::{ElementType, ModelFile, Tensor, interpret};

const COUNT: usize = 4000;

/// The elements of `y`, and the next state, after a run from `state`.
fn draw(model: &TestModel, state: u64) -> (Vec<f64>, u64) {
    let module = ModelFile::from_bytes(model.clone().output("y").bytes()).unwrap().import(&model.options).unwrap();
    let outputs = interpret(&module.functions()[0], &[Tensor::scalar(ElementType::U64, state)]).unwrap();
    (outputs[0].scalars().map(|x| x.to_f64()).collect(), outputs[1].as_slice::<u64>().unwrap()[0])
}

fn noise(operator: &str) -> TestModel {
    TestModel::new(22).node(operator, &[], &["y"]).with("shape", [COUNT as i64])
}

/// Asserts that the share of `values` that pass `test` is within four standard errors of `chance`.
#[track_caller]
fn assert_share(values: &[f64], chance: f64, test: impl Fn(f64) -> bool) {
    let share = values.iter().filter(|&&x| test(x)).count() as f64 / values.len() as f64;
    assert!(
        (share - chance).abs() <= 4.0 * (chance * (1.0 - chance) / values.len() as f64).sqrt(),
        "{share} for {chance}"
    );
}

#[test]
fn noise_has_its_distribution() {
    let (normal, _) = draw(&noise("RandomNormal").with("mean", 3.0).with("scale", 2.0), 0);
    for (deviations, chance) in
        [(-7.0, 0.0), (-2.0, 0.0228), (-1.0, 0.1587), (0.0, 0.5), (0.5, 0.6915), (2.0, 0.9772), (7.0, 1.0)]
    {
        assert_share(&normal, chance, |x| x < 3.0 + 2.0 * deviations);
    }
    let (uniform, _) = draw(&noise("RandomUniform").with("low", -1.0).with("high", 3.0), 0);
    for quarter in 0..=4 {
        assert_share(&uniform, f64::from(quarter) / 4.0, |x| x < f64::from(quarter - 1));
    }
}

#[test]
fn choices_follow_their_chances() {
    for chance in [0.0, 0.3, 1.0] {
        let model = TestModel::new(22).initializer("p", floats(&[COUNT], &[chance; COUNT]));
        assert_share(&draw(&model.node("Bernoulli", &["p"], &["y"]), 0).0, chance.into(), |x| x == 1.0);
    }
    let logits = floats(&[1, 4], &[f32::NEG_INFINITY, 100.0, 100.0 + 3f32.ln(), f32::NEG_INFINITY]);
    let model = TestModel::new(22).initializer("x", logits).node("Multinomial", &["x"], &["y"]);
    let (classes, _) = draw(&model.with("sample_size", COUNT as i64), 0);
    for (class, chance) in [(0.0, 0.0), (1.0, 0.25), (2.0, 0.75), (3.0, 0.0)] {
        assert_share(&classes, chance, |x| x == class);
    }
}

#[test]
fn each_run_node_and_seed_has_noise_of_its_own() {
    let model = noise("RandomNormal");
    let (first, next) = draw(&model, 0);
    assert_eq!(draw(&model, 0).0, first);
    let second_node = TestModel::new(22).node("RandomNormal", &[], &["x"]).with("shape", [COUNT as i64]);
    let second_node = second_node.node("RandomNormalLike", &["x"], &["y"]);
    for (other, _) in [draw(&model, next), draw(&model, 1), draw(&model.with("seed", 1.0), 0), draw(&second_node, 0)] {
        let products: Vec<f64> = first.iter().zip(other).map(|(x, y)| x * y).collect();
        assert_share(&products, 0.5, |product| product > 0.0);
    }
}

#[test]
fn each_pass_has_noise_of_its_own() {
    let body = TestModel::new(22).parameters(&["i", "go"]).node("RandomUniform", &[], &["r"]).with("shape", [1]);
    let model = TestModel::new(22).ints("m", &[3]).node("Loop", &["m", ""], &["y"]);
    let (values, _) = draw(&model.with("body", body.outputs(&["go", "r"])), 0);
    assert!(values[0] != values[1] && values[1] != values[2]);
}

#[test]
fn noise_that_nothing_reads_needs_no_state() {
    let model = noise("RandomNormal").input("x", floats(&[1], &[1.0]));
    assert_eq!(model.output("x").try_run().unwrap().len(), 1);
}
