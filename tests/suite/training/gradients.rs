//! The gradients of random functions agree with finite differences, and compiled code agrees with the interpreter.
//!
//! `CASTNET_SEEDS=1000..50000` runs other seeds than the usual ones.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use castnet::ElementType::{F32, F64};
use castnet::train::{Loss, Optimizer, TrainOptions, Training, differentiate};
use castnet::{CompileOptions, Tensor, execute, interpret};

use super::problems::{KINDS, Problem, data, problem};
use crate::support::{jit, levels, mismatch};

const STEP: f64 = 1e-6;

fn for_each_seed(usual: &str, mut check: impl FnMut(u64)) {
    let seeds = std::env::var("CASTNET_SEEDS").unwrap_or(usual.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| check(seed))).is_err();
    assert_eq!((first.parse().unwrap()..end.parse().unwrap()).filter(fails).collect::<Vec<u64>>(), [0; 0]);
}

/// The training module, and the arguments of its step.
fn prepare(problem: &Problem, optimizer: Optimizer) -> (Training, Vec<Tensor>) {
    let training = differentiate(&problem.module, &TrainOptions::new(Loss::Output, optimizer)).unwrap();
    let rest = training.module.functions()[1].inputs()[problem.inputs.len()..].iter();
    let halves =
        rest.map(|&input| Tensor::from_fn(training.module.placeholder(input).ty.clone(), |_| 0.5.into()).unwrap());
    let arguments = problem.inputs.iter().cloned().chain(halves).collect();
    (training, arguments)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(|x| x.to_f64()).collect()
}

/// The function's value after one input has moved by `distance` times `direction`.
fn value_at(problem: &Problem, input: usize, direction: &[f64], distance: f64) -> f64 {
    let mut inputs = problem.inputs.clone();
    inputs[input].as_slice_mut::<f64>().unwrap().iter_mut().zip(direction).for_each(|(x, d)| *x += d * distance);
    numbers(&interpret(&problem.module.functions()[0], &inputs).unwrap()[0])[0]
}

#[test]
fn gradients_agree_with_finite_differences() {
    let mut covered = BTreeMap::new();
    let mut compared = 0;
    let mut kinks = 0;
    for_each_seed("0..600", |seed| {
        let problem = problem(seed, F64);
        let mut rng = fastrand::Rng::with_seed(seed);
        let (training, arguments) = prepare(&problem, Optimizer::Gradients);
        let step = &training.module.functions()[1];
        let outputs = interpret(step, &arguments).unwrap();
        let here = value_at(&problem, 0, &[], 0.0);
        let mut has_slope = false;
        for (input, weight) in training.weights.iter().enumerate() {
            let gradient = &outputs[step.outputs().iter().position(|&output| Some(output) == weight.gradient).unwrap()];
            // A wrong element shows along almost every direction.
            let direction = numbers(&data(&mut rng, weight.ty.clone()));
            let found: f64 = numbers(gradient).iter().zip(&direction).map(|(g, d)| g * d).sum();
            let [ahead, behind] = [STEP, -STEP].map(|h| (value_at(&problem, input, &direction, h) - here) / h);
            let expected = (ahead + behind) / 2.0;
            let scale = ahead.abs().max(1.0);
            let agrees = (found - expected).abs() < 1e-6 * scale;
            if !agrees && found.is_finite() && (ahead - behind).abs() > 1e-3 * scale {
                kinks += 1;
                continue;
            }
            assert!(
                agrees,
                "seed {seed}, {:?}: {} has the slope {expected}, not {found}",
                problem.covered, weight.name
            );
            has_slope |= expected.abs() > 1e-4;
            compared += 1;
        }
        for kind in problem.covered.into_iter().filter(|kind| has_slope || kind == "empty") {
            *covered.entry(kind).or_insert(0) += 1;
        }
    });
    println!("compared {compared} slopes, left out {kinks} at kinks, covered {covered:?}");
    assert_eq!(covered.len(), KINDS);
    assert!(kinks < compared / 50);
}

/// The attention node exists only in `f32`, so it is held to the `f64` gradients that the test above has checked.
#[test]
fn the_gradients_of_attention_are_those_of_its_parts() {
    let mut count = 0;
    for_each_seed("0..600", |seed| {
        let fused = problem(seed, F32);
        if !fused.module.to_string().contains("attention") {
            return;
        }
        let [found, expected] = [fused, problem(seed, F64)].map(|problem| {
            let (training, arguments) = prepare(&problem, Optimizer::Gradients);
            interpret(&training.module.functions()[1], &arguments).unwrap()
        });
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(mismatch(&found.converted(expected.element()).unwrap(), expected, 1e-4), None, "seed {seed}");
        }
        count += 1;
    });
    assert!(count >= 10, "{count}");
}

#[test]
fn compiled_steps_agree_with_the_interpreter() {
    let levels = &levels();
    for_each_seed("0..150", |seed| {
        let optimizer = if seed % 3 == 0 { Optimizer::Sgd { momentum: 0.5 } } else { Optimizer::Gradients };
        let problem = problem(seed, F32);
        let (training, arguments) = prepare(&problem, optimizer);
        let step = &training.module.functions()[1];
        let expected = interpret(step, &arguments).unwrap();
        for target in levels {
            let model = jit(&training.module, &CompileOptions::new(target.clone()));
            let mut session = model.session(&model.functions()[1]).unwrap();
            session.workspace_mut().bytes_mut().fill(0xff);
            let written = step.io().into_iter().filter_map(|io| step.outputs().iter().position(|&output| output == io));
            for (found, position) in execute(&mut session, &arguments).unwrap().iter().zip(written) {
                let name = &training.module.placeholder(step.outputs()[position]).name;
                let wrong = mismatch(found, &expected[position], 2e-4);
                assert_eq!(wrong, None, "seed {seed}, {:?}: {name} on {:?}", problem.covered, target.processor());
            }
        }
    });
}
