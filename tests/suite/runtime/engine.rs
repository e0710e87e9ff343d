//! The execution engine, and runs over data sets.

use std::num::NonZeroUsize;

use castnet::runtime::*;
use castnet::{Module, Tensor};

use super::fixtures::*;
use crate::support::{floats, module};

fn engines(module: &Module) -> [ExecutionEngine; 2] {
    [ExecutionEngine::new(CpuBackend::host().unwrap()), ExecutionEngine::new(InterpreterBackend)].map(|mut engine| {
        *engine.module_mut() = module.clone();
        engine.compile(Mode::Inference).unwrap();
        engine
    })
}

fn column(values: &[f32]) -> Tensor {
    Tensor::new([values.len(), 1], values).unwrap()
}

#[test]
fn every_function_is_compiled_and_only_a_single_one_needs_no_name() {
    for mut engine in engines(&double()) {
        let mut context = request(3.0);
        engine.run_context(None, &mut context).unwrap();
        assert_eq!(bound(&context, "y0"), pair(6.0));

        let mut f = engine.module_mut().function("square");
        let x = f.input("x0", floats(&[2])).unwrap();
        f.output("y0", f.mul(x, x).unwrap()).unwrap();
        f.finish().unwrap();
        let mut bindings = context.into_bindings();
        assert_fails!(engine.run(Some("square"), &mut bindings), NotCompiled);
        engine.compile(Mode::Inference).unwrap();
        assert_fails!(engine.run(None, &mut bindings), NameNeeded(names) if names == ["main", "square"]);
        assert_fails!(engine.run(Some("cube"), &mut bindings), NotFound(_));
        for (name, expected) in [("square", 9.0), ("main", 6.0)] {
            engine.run(Some(name), &mut bindings).unwrap();
            assert_eq!(bindings.get("y0"), Some(&pair(expected)));
        }
    }
}

#[test]
fn changing_one_setting_resets_no_other_and_clearing_keeps_them_all() {
    let [mut engine, _] = engines(&dense(2));
    let two = NonZeroUsize::new(2).unwrap();
    engine.set_device_memory(20_000);
    assert_fails!(engine.compile(Mode::Inference), OutOfMemory { .. });
    engine.set_device_count(two);
    engine.set_backend(InterpreterBackend);
    engine.compile(Mode::Inference).unwrap();
    assert_eq!(engine.dag(None).unwrap().parts.len(), 2);
    engine.clear();
    assert_fails!(engine.dag(None), NotCompiled);
    assert!(engine.module().functions().is_empty());
    assert_eq!((engine.backend().name(), engine.device_memory(), engine.device_count()), ("interpreter", 20_000, two));
}

#[test]
fn run_batch_feeds_each_placeholder_round_its_own_data_set() {
    for engine in engines(&module(&[floats(&[2, 1]), floats(&[2, 1])], |f, x| Ok(vec![f.add(x[0], x[1])?]))) {
        let data = [("x0", &column(&[0.0, 1.0, 2.0])), ("x1", &column(&[0.0, 10.0, 20.0, 30.0, 40.0]))];
        let mut bindings = Bindings::default();
        let mut counter = 0;
        for (iterations, sums, after) in [(2, [22.0, 30.0], 4), (1, [41.0, 2.0], 6), (0, [41.0, 2.0], 6)] {
            engine.run_batch(None, &mut bindings, iterations, &mut counter, &data).unwrap();
            assert_eq!((bindings.get("y0"), counter), (Some(&column(&sums)), after));
        }
        for wrong in [&[][..], &[("x0", &column(&[]))], &[("x0", &pair(1.0))]] {
            assert_fails!(engine.run_batch(None, &mut bindings, 1, &mut counter, wrong), Batch(_));
        }
        assert_fails!(engine.run_batch(None, &mut Bindings::default(), 1, &mut counter, &data[..1]), MissingInput(_));
        assert_eq!(counter, 6);
    }
}

#[test]
fn eval_batch_visits_each_sample_with_its_input_output_label_and_index() {
    for engine in engines(&module(&[floats(&[2, 1])], |f, x| Ok(vec![f.mul(x[0], 2.0)?]))) {
        let samples = column(&[1.0, 2.0, 3.0]);
        let mut bindings = Bindings::default();
        let mut counter = 1;
        let mut seen = Vec::new();
        let mut evaluate = |labels: &[f32]| {
            engine.eval_batch(None, &mut bindings, 2, &mut counter, ("x0", &samples), ("y0", &column(labels)), |s| {
                seen.push((s.index, [s.input, s.output, s.label].map(|row| row.as_slice::<f32>().unwrap()[0])));
            })
        };
        assert_fails!(evaluate(&[7.0]), Batch(_));
        evaluate(&[7.0, 8.0, 9.0]).unwrap();
        assert_eq!(seen, [(1, [2.0, 4.0, 8.0]), (2, [3.0, 6.0, 9.0]), (0, [1.0, 2.0, 7.0]), (1, [2.0, 4.0, 8.0])]);
        assert_eq!(counter, 5);
    }
}
