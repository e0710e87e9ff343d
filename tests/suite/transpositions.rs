//! Copies that transpose, and are larger than those of the random graphs.

use std::sync::Arc;

use castnet::graph::ValueType;
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, ElementType, Module};

use crate::support::{floats, jit, levels, mismatch, module, noise, run};

const ORDER: &[usize] = &[2, 1, 0];

fn assert_transposes(module: &Module, shapes: &[[usize; 3]]) {
    let pool = Arc::new(ThreadPool::new(2).unwrap());
    let models: Vec<_> = levels().into_iter().map(|level| jit(module, &CompileOptions::new(level))).collect();
    for shape in shapes {
        let inputs = [noise(shape, 1)];
        let expected = castnet::interpret(&module.functions()[0], &inputs).unwrap();
        for model in &models {
            let found = run(model, &inputs, Some(&pool)).unwrap();
            assert_eq!(mismatch(&found[0], &expected[0], 0.0), None, "{shape:?}");
        }
    }
}

#[test]
fn whole_squares_and_what_they_leave_are_copied() {
    for shape in [[64, 1, 128], [83, 2, 70], [17, 1, 259]] {
        assert_transposes(&module(&[floats(&shape)], |f, x| Ok(vec![f.transpose(x[0], ORDER)?])), &[shape]);
    }
}

#[test]
fn both_sides_may_be_open() {
    let mut module = Module::new();
    let mut f = module.function("main");
    let [rows, columns] = ["rows", "columns"].map(|name| f.size(name, 0..=100).unwrap());
    let x = f.input("x", ValueType::new(ElementType::F32, [rows, 2.into(), columns])).unwrap();
    f.output("y", f.transpose(x, ORDER).unwrap()).unwrap();
    f.finish().unwrap();
    assert_transposes(&module, &[[0, 2, 5], [1, 2, 1], [3, 2, 95], [79, 2, 15], [64, 2, 64], [100, 2, 87]]);
}
