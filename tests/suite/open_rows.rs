//! Products whose rows are open, and which are wider than those of the random graphs.

use std::sync::Arc;

use castnet::graph::ValueType;
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, ElementType, Module};

use crate::support::{at_each_level, jit, levels, mismatch, noise, portable, run};

const DEPTH: usize = 21;

fn layer(most_rows: usize, columns: usize) -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let rows = f.size("rows", 0..=most_rows).unwrap();
    let x = f.input("x", ValueType::new(ElementType::F32, [rows, DEPTH.into()])).unwrap();
    let product = f.matmul(x, f.constant(noise(&[DEPTH, columns], 1)).unwrap()).unwrap();
    f.output("y", f.add(product, f.constant(noise(&[columns], 2)).unwrap()).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

/// A lone row takes the panels of several work items at once.
#[test]
fn each_number_of_rows_gets_every_column() {
    let pool = Arc::new(ThreadPool::new(2).unwrap());
    for (most_rows, columns) in [(1, 128), (4, 64), (4, 211), (13, 97), (13, 272)] {
        let module = layer(most_rows, columns);
        let mut models = at_each_level(&jit(&module, &portable()));
        models.extend(levels().into_iter().map(|level| jit(&module, &CompileOptions::new(level))));
        for rows in 0..=most_rows {
            let inputs = [noise(&[rows, DEPTH], 3)];
            let expected = castnet::interpret(&module.functions()[0], &inputs).unwrap();
            for model in &models {
                let found = run(model, &inputs, Some(&pool)).unwrap();
                assert_eq!(mismatch(&found[0], &expected[0], 1e-5), None, "{rows} of {most_rows} by {columns}");
            }
        }
    }
}
