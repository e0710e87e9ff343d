//! Kernels that prefetch. They reach past the ends of their tensors, and most need larger ones than other tests have.

use castnet::ElementType::{BF16, Bool, F32};
use castnet::graph::{GraphError, Iteration, WindowAxis};
use castnet::{CompileOptions, Module, Target, Tensor, compile};

use crate::support::{assert_agrees, module, noise};

/// Only tiles prefetch, so this is false too if a kernel fell back to scalar code.
fn prefetches(module: &Module) -> bool {
    let mut options = CompileOptions::new(Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v4")).unwrap());
    options.dumps = vec!["asm".parse().unwrap()];
    compile(module, &options).unwrap().dumps()[0].1.contains("prefetch")
}

fn residual_layer(rows: usize, depth: usize, columns: usize) -> (Module, [Tensor; 2]) {
    let inputs = [noise(&[rows, depth], 1), noise(&[rows, columns], 2)];
    let module = module(&inputs.clone().map(|input| input.ty().clone()), |f, x| {
        Ok(vec![f.add(f.matmul(x[0], f.constant(noise(&[depth, columns], 3))?)?, x[1])?])
    });
    (module, inputs)
}

#[test]
fn a_matmul_prefetches_only_tensors_that_outgrow_the_cache() {
    for (rows, depth, columns, expected) in [(37, 67, 70, false), (2003, 67, 17, true), (4001, 3, 70, true)] {
        let (module, inputs) = residual_layer(rows, depth, columns);
        assert_eq!(prefetches(&module), expected, "{rows}");
        assert_agrees(&module, &inputs);
    }
}

#[test]
fn a_loop_prefetches_narrow_weights_only_if_the_cache_cannot_keep_them_all() {
    for (layers, expected) in [(1, false), (5, true)] {
        let input = noise(&[1, 256], 0);
        let module = module(&[input.ty().clone()], |f, x| {
            let proceed = f.scalar(Bool, true)?;
            f.repeat(3, proceed, x, |_, carried| -> Result<_, GraphError> {
                let mut next = carried[0];
                for seed in 1..=layers {
                    let weights = f.cast(f.cast(f.constant(noise(&[256, 256], seed))?, BF16)?, F32)?;
                    next = f.mul(f.matmul(next, weights)?, 0.1)?;
                }
                Ok(Iteration { proceed, carried: vec![next], stacked: Vec::new() })
            })
        });
        assert_eq!(prefetches(&module), expected, "{layers}");
        assert_agrees(&module, &[input]);
    }
}

#[test]
fn a_large_convolution_prefetches_at_its_borders_too() {
    let input = noise(&[2, 3, 61, 59], 1);
    let module = module(&[input.ty().clone()], |f, x| {
        let window = [WindowAxis { padding: [1, 0], ..WindowAxis::new(2) }; 2];
        let wide = f.conv(x[0], f.constant(noise(&[41, 3, 2, 2], 2))?, &window, 1)?;
        Ok(vec![f.transpose(wide, &[0, 2, 3, 1])?])
    });
    assert!(prefetches(&module));
    assert_agrees(&module, &[input]);
}

#[test]
fn attention_prefetches_if_there_is_a_next_head() {
    for heads in [1, 3] {
        let inputs = [noise(&[19, heads, 17], 1), noise(&[19, heads, 17], 2), noise(&[19, heads, 18], 3)];
        let module = module(&inputs.clone().map(|input| input.ty().clone()), |f, x| {
            let scores = f.matmul(f.transpose(x[0], &[1, 0, 2])?, f.transpose(x[1], &[1, 2, 0])?)?;
            Ok(vec![f.matmul(f.softmax(scores, 2)?, f.transpose(x[2], &[1, 0, 2])?)?])
        });
        assert_eq!(prefetches(&module), heads > 1);
        assert_agrees(&module, &inputs);
    }
}
