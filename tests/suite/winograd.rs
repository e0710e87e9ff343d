//! Convolutions by Winograd's method, against the plain sum.

use std::sync::Arc;

use castnet::graph::WindowAxis;
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, Module, Target, compile, interpret};

use crate::support::{floats, jit, levels, mismatch, module, noise, run};

/// A convolution with a bias and a residual sum behind it.
fn layer(shape: [usize; 4], filters: usize, padding: [[usize; 2]; 2]) -> Module {
    let window = padding.map(|padding| WindowAxis { size: 3, stride: 1, dilation: 1, padding });
    module(&[floats(&shape)], |f, x| {
        let [first, second] = [1, 2].map(|seed| f.constant(noise(&[filters, shape[1], 3, 3], seed)));
        let biased = f.add(f.conv(x[0], first?, &window, 1)?, f.constant(noise(&[filters, 1, 1], 3))?)?;
        Ok(vec![f.add(f.conv(x[0], second?, &window, 1)?, biased)?])
    })
}

fn uses_winograd(module: &Module, options: &CompileOptions) -> bool {
    let compiled = compile(module, options).unwrap();
    compiled.image().functions[0].kernels.iter().any(|kernel| kernel.name.contains("winograd"))
}

#[test]
fn patches_agree_with_the_plain_sum_at_every_border() {
    let pool = Arc::new(ThreadPool::new(3).unwrap());
    let mut transformed = 0;
    for (shape, filters, padding) in [
        ([1, 32, 12, 12], 32, [[1, 1], [1, 1]]),
        ([2, 35, 13, 10], 33, [[0, 0], [0, 0]]),
        ([1, 48, 7, 31], 41, [[0, 1], [1, 0]]),
        ([1, 64, 6, 6], 64, [[1, 1], [1, 1]]),
        ([4, 32, 7, 6], 40, [[1, 1], [1, 1]]),
        ([9, 32, 5, 5], 32, [[1, 0], [1, 1]]),
        ([1, 64, 2, 17], 64, [[1, 1], [1, 1]]),
    ] {
        let (module, inputs) = (layer(shape, filters, padding), [noise(&shape, 0)]);
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        for options in levels().into_iter().map(CompileOptions::new) {
            let model = jit(&module, &options);
            let found = run(&model, &inputs, None).unwrap();
            assert_eq!(mismatch(&found[0], &expected[0], 2e-5), None, "{shape:?} on {:?}", options.target.processor());
            assert!(run(&model, &inputs, Some(&pool)).unwrap() == found, "threads change the result");
            transformed += usize::from(uses_winograd(&module, &options));
        }
    }
    assert!(transformed >= 4, "only {transformed} compilations chose Winograd's method");
}

#[test]
fn it_can_be_turned_off() {
    let module = layer([1, 64, 28, 28], 64, [[1, 1], [1, 1]]);
    let mut options = CompileOptions::new(Target::host().unwrap());
    assert!(uses_winograd(&module, &options));
    options.winograd = false;
    assert!(!uses_winograd(&module, &options));
}
