//! Losses, optimizers and dropout, through the engine on both backends.

use castnet::ElementType::{F16, F32, I64};
use castnet::graph::ScalarOp;
use castnet::runtime::{Bindings, CpuBackend, ExecutionEngine, InterpreterBackend, Mode, RuntimeError};
use castnet::train::{Loss, Optimizer, TrainOptions, differentiate};
use castnet::{Module, Status, Tensor, TensorType, interpret};

use super::weights::model;
use crate::support::{assert_agrees, floats, mismatch, module, noise};

/// An engine for each backend, with bindings whose learning rate is 0.1.
fn engines(module: &Module, options: &TrainOptions) -> [(ExecutionEngine, Bindings); 2] {
    [ExecutionEngine::new(CpuBackend::host().unwrap()), ExecutionEngine::new(InterpreterBackend)].map(|mut engine| {
        *engine.module_mut() = module.clone();
        engine.compile(Mode::Training(options.clone())).unwrap();
        let mut bindings = engine.bindings().unwrap();
        bindings.insert("learning_rate", Tensor::scalar(F32, 0.1)).unwrap();
        (engine, bindings)
    })
}

fn assert_holds(bindings: &Bindings, name: &str, expected: &[f64]) {
    let found = bindings.get(name).unwrap();
    assert_eq!(found.len(), expected.len());
    let expected = Tensor::from_fn(found.ty().clone(), |i| expected[i].into()).unwrap();
    assert_eq!(mismatch(found, &expected, 1e-5), None, "{name}");
}

fn classifier() -> Module {
    let constants = [("w1", noise(&[2, 8], 1)), ("b1", noise(&[8], 2)), ("w2", noise(&[8, 2], 3))];
    model(&[4, 2], &constants, |b, x, c| b.matmul(b.unary(ScalarOp::Tanh, b.add(b.matmul(x, c[0])?, c[1])?)?, c[2]))
}

#[test]
fn optimizers_and_decays_follow_their_formulas_as_the_rate_changes() {
    let start = [0.5f32, -1.5, 0.0];
    let x = [1.0f32, 2.0, -3.0];
    let labels = [2.0f32, 1.0, 0.5];
    let module = model(&[3], &[("w", Tensor::vector(&start))], |b, x, c| b.mul(x, c[0]));
    let optimizers = [Optimizer::Sgd { momentum: 0.0 }, Optimizer::Sgd { momentum: 0.9 }, Optimizer::ADAM];
    for (optimizer, [l1, l2]) in
        optimizers.into_iter().flat_map(|o| [[0.0, 0.0], [0.3, 0.0], [0.1, 0.2]].map(|d| (o, d)))
    {
        let mut options = TrainOptions::new(Loss::MeanSquaredError, optimizer);
        options.l1_decay = l1;
        options.l2_decay = l2;
        for (engine, mut bindings) in engines(&module, &options) {
            bindings.update(&[("x", &Tensor::vector(&x)), ("labels", &Tensor::vector(&labels))]).unwrap();
            let mut w = start.map(f64::from);
            let mut first = [0.0; 3];
            let mut second = [0.0; 3];
            for (step, rate) in (1..).zip([0.1, 0.05, 0.0, 0.2]) {
                let errors = [0, 1, 2].map(|i| w[i] * f64::from(x[i]) - f64::from(labels[i]));
                for i in 0..3 {
                    let sign = if w[i] == 0.0 { 0.0 } else { w[i].signum() };
                    let g = 2.0 * errors[i] * f64::from(x[i]) / 3.0 + l1 * sign + l2 * w[i];
                    if let Optimizer::Sgd { momentum } = optimizer {
                        first[i] = momentum * first[i] - rate * g;
                        w[i] += first[i];
                    } else {
                        first[i] = 0.9 * first[i] + 0.1 * g;
                        second[i] = 0.999 * second[i] + 0.001 * g * g;
                        let size = (second[i] / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8;
                        w[i] -= rate * first[i] / (1.0 - 0.9f64.powi(step)) / size;
                    }
                }
                bindings.insert("learning_rate", Tensor::scalar(F32, rate)).unwrap();
                engine.run(Some("step"), &mut bindings).unwrap();
                assert_holds(&bindings, "w", &w);
                assert_holds(&bindings, "loss", &[errors.iter().map(|error| error * error / 3.0).sum()]);
            }
        }
    }
}

#[test]
fn cross_entropy_takes_logits_of_any_size() {
    let module = model(&[2, 2], &[("w", Tensor::vector(&[0.0f32, 0.0]))], |b, x, c| b.add(x, c[0]));
    for (engine, mut bindings) in engines(&module, &TrainOptions::new(Loss::CrossEntropy, Optimizer::Gradients)) {
        let x = Tensor::new([2, 2], &[500.0f32, 500.0, f32::NEG_INFINITY, 3.0]).unwrap();
        bindings.update(&[("x", &x), ("labels", &Tensor::vector(&[0i64, 1]))]).unwrap();
        engine.run(Some("step"), &mut bindings).unwrap();
        assert_holds(&bindings, "loss", &[2f64.ln() / 2.0]);
        assert_holds(&bindings, "w.gradient", &[-0.25, 0.25]);
        assert_holds(&bindings, "w", &[0.0, 0.0]);
    }
}

#[test]
fn a_step_that_stops_leaves_every_state_as_it_was() {
    for (engine, mut bindings) in engines(&classifier(), &TrainOptions::new(Loss::CrossEntropy, Optimizer::ADAM)) {
        let states = |bindings: &Bindings| -> Vec<Tensor> {
            let copy = |tensor: &Tensor| Tensor::from_bytes(tensor.ty().clone(), tensor.bytes()).unwrap();
            engine.training().unwrap().initial.iter().map(|&(state, _)| copy(bindings.get(state).unwrap())).collect()
        };
        let out_of_range = [2, -1, 1 << 32].map(|label| (0.5, label, Status::IndexOutOfRange));
        for (x, label, status) in out_of_range.into_iter().chain([(f32::NAN, 1, Status::LossNotFinite)]) {
            bindings.update(&[("x", &noise(&[4, 2], 4)), ("labels", &Tensor::vector(&[0i64, 1, 1, 0]))]).unwrap();
            engine.run(Some("step"), &mut bindings).unwrap();
            let before = states(&bindings);
            let x = Tensor::new([4, 2], &[x; 8]).unwrap();
            bindings.update(&[("x", &x), ("labels", &Tensor::vector(&[0i64, 1, 1, label]))]).unwrap();
            let error = engine.run(Some("step"), &mut bindings).unwrap_err();
            assert!(matches!(error, RuntimeError::Stopped(found) if found == status), "{error}");
            assert_eq!(states(&bindings), before);
        }
        assert_holds(&bindings, "step_count", &[4.0]);
    }
}

#[test]
fn batches_teach_a_classifier_exclusive_or() {
    let x = Tensor::new([6, 2], &[1.0f32, 1.0, 1.0, -1.0, -1.0, 1.0, -1.0, -1.0, 0.5, 0.5, -0.5, 0.5]).unwrap();
    let labels = Tensor::vector(&[0i64, 1, 1, 0, 0, 1]);
    for (engine, mut bindings) in engines(&classifier(), &TrainOptions::new(Loss::CrossEntropy, Optimizer::ADAM)) {
        engine.run_batch(Some("step"), &mut bindings, 80, &mut 0, &[("x", &x), ("labels", &labels)]).unwrap();
        let mut margins = Vec::new();
        let visit = |sample: castnet::runtime::Sample| {
            let logits = sample.output.as_slice::<f32>().unwrap();
            let label = sample.label.as_slice::<i64>().unwrap()[0];
            margins.push(logits[label as usize] - logits[1 - label as usize]);
        };
        engine.eval_batch(Some("main"), &mut bindings, 2, &mut 0, ("x", &x), ("y", &labels), visit).unwrap();
        assert!(margins.len() == 8 && margins.iter().all(|&margin| margin > 2.0), "{margins:?}");
    }
}

#[test]
fn a_standalone_module_writes_its_own_initial_state() {
    let training = differentiate(&classifier(), &TrainOptions::new(Loss::CrossEntropy, Optimizer::ADAM)).unwrap();
    let mut engine = ExecutionEngine::new(CpuBackend::host().unwrap());
    *engine.module_mut() = training.standalone().unwrap();
    engine.compile(Mode::Inference).unwrap();
    let mut bindings = engine.bindings().unwrap();
    engine.run(Some("init"), &mut bindings).unwrap();
    assert_eq!((training.initial.len(), bindings.get("w1")), (10, Some(&noise(&[2, 8], 1))));
    training.initial.iter().for_each(|(state, tensor)| assert_eq!(bindings.get(*state), Some(tensor)));
}

#[test]
fn half_precision_weights_keep_gradients_and_steps_that_they_could_not_hold() {
    let ones = Tensor::vector(&[1.0f32, 1.0]).converted(F16).unwrap();
    let module = model(&[2], &[("w", ones)], |b, x, c| b.mul(b.cast(b.mul(b.cast(x, F16)?, c[0])?, F32)?, 1e-9));
    for (engine, mut bindings) in engines(&module, &TrainOptions::new(Loss::Output, Optimizer::Sgd { momentum: 0.0 })) {
        assert_eq!(engine.training().unwrap().weights[0].ty, TensorType::new(F16, [2]));
        bindings
            .update(&[("x", &Tensor::vector(&[2.0f32, -4.0])), ("learning_rate", &Tensor::scalar(F32, 1e5))])
            .unwrap();
        engine.run(Some("step"), &mut bindings).unwrap();
        assert_eq!(bindings.get("w").unwrap().ty(), &floats(&[2]));
        assert_holds(&bindings, "w", &[1.0 - 1e-4, 1.0 + 2e-4]);
    }
}

#[test]
fn what_is_left_out_does_not_spoil_a_gradient() {
    let module = model(&[2], &[("w", Tensor::vector(&[0.0f32, 0.0]))], |b, x, c| {
        let x = b.add(x, c[0])?;
        let is_positive = b.less(0, x)?;
        let elu = b.select(is_positive, x, b.unary(ScalarOp::Expm1, x)?)?;
        let root = b.select(is_positive, b.unary(ScalarOp::Sqrt, x)?, 0)?;
        b.add(b.add(elu, root)?, b.dropout(x, 1.0, b.scalar(I64, 1)?)?.0)
    });
    for (engine, mut bindings) in engines(&module, &TrainOptions::new(Loss::Output, Optimizer::Gradients)) {
        bindings.insert("x", Tensor::vector(&[0.0f32, 10_000.0])).unwrap();
        engine.run(Some("step"), &mut bindings).unwrap();
        assert_holds(&bindings, "w.gradient", &[0.5, 1.005 / 2.0]);
    }
}

#[test]
fn dropout_keeps_its_rate_and_the_mean_and_differs_with_each_seed() {
    const COUNT: usize = 4000;
    let types = [floats(&[COUNT]), TensorType::new(I64, [])];
    let module = module(&types, |f, x| Ok(vec![f.dropout(x[0], 0.25, x[1])?.0]));
    let kept = [0i64, 1, 2, 1 << 40, -1].map(|seed| {
        let inputs = [Tensor::vector(&[3.0f32; COUNT]), Tensor::scalar(I64, seed)];
        assert_agrees(&module, &inputs);
        let y = interpret(&module.functions()[0], &inputs).unwrap().remove(0);
        assert!(y.as_slice::<f32>().unwrap().iter().all(|&y| y == 0.0 || y == 4.0));
        y.scalars().map(|y| y.to_f64() != 0.0).collect::<Vec<_>>()
    });
    let share = |x: &[bool], y: &[bool]| x.iter().zip(y).filter(|(x, y)| **x && **y).count() as f64 / COUNT as f64;
    for (i, x) in kept.iter().enumerate() {
        assert!((share(x, x) - 0.75).abs() < 0.03);
        for y in kept[..i].iter().flat_map(|y| [&y[..], &y[1..]]).chain([&x[1..]]) {
            assert!((share(x, y) - 0.75 * 0.75).abs() < 0.03);
        }
    }
}
