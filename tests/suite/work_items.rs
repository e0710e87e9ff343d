//! Kernels have items for many threads, and any way to share those out gives the same result.

use std::sync::Arc;

use castnet::ElementType::Bool;
use castnet::graph::{Iteration, ReduceOp, ScalarOp, WindowAxis};
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, Module, Target, compile};

use crate::support::{assert_agrees, floats, jit, module, noise, run};

fn kernels(module: &Module) -> String {
    let mut options = CompileOptions::new(Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v4")).unwrap());
    options.dumps = vec!["kernels".parse().unwrap()];
    compile(module, &options).unwrap().dumps()[0].1.clone()
}

/// The items of the first kernel of this kind.
fn items(module: &Module, kind: &str) -> usize {
    let text = kernels(module);
    let heading = text.lines().find(|line| line.starts_with(&format!("kernel {kind}_"))).unwrap();
    heading.split_once("< ").unwrap().1.split_once(',').unwrap().0.parse().unwrap()
}

fn assert_threads_agree(module: &Module, shape: &[usize]) {
    let inputs = [noise(shape, 0)];
    let model = jit(module, &CompileOptions::new(Target::host().unwrap()));
    let pool = Arc::new(ThreadPool::new(7).unwrap());
    assert!(run(&model, &inputs, Some(&pool)).unwrap() == run(&model, &inputs, None).unwrap());
}

#[test]
fn small_layers_keep_most_of_32_threads_busy() {
    let padded = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];
    let conv = |shape: [usize; 4], groups| {
        let filter = noise(&[shape[1], shape[1] / groups, 3, 3], 1);
        module(&[floats(&shape)], |f, x| Ok(vec![f.conv(x[0], f.constant(filter)?, &padded, groups)?]))
    };
    let product = module(&[floats(&[128, 384])], |f, x| Ok(vec![f.matmul(x[0], f.constant(noise(&[384, 384], 1))?)?]));
    let greatest = module(&[floats(&[128, 1536])], |f, x| Ok(vec![f.reduce(ReduceOp::Max, x[0], &[0, 1])?]));
    for (kind, module, shape) in [
        ("matmul", product, &[128, 384][..]),
        ("winograd", conv([1, 64, 56, 56], 1), &[1, 64, 56, 56]),
        ("depthwise", conv([1, 1280, 7, 7], 1280), &[1, 1280, 7, 7]),
        ("reduce", greatest, &[128, 1536]),
    ] {
        assert!(items(&module, kind) >= 24, "{kind} has {} items", items(&module, kind));
        assert_threads_agree(&module, shape);
    }
}

#[test]
fn a_recurrent_product_goes_to_and_fro() {
    let module = module(&[floats(&[1, 400])], |f, x| {
        let weights = f.mul(f.constant(noise(&[400, 400], 1))?, 0.05)?;
        let always = f.scalar(Bool, true)?;
        f.repeat(5, always, x, |_, carried| {
            let next = f.unary(ScalarOp::Tanh, f.matmul(carried[0], weights)?)?;
            Ok(Iteration { proceed: always, carried: vec![next], stacked: Vec::new() })
        })
    });
    assert!(kernels(&module).contains("end_of_items"));
    assert_agrees(&module, &[noise(&[1, 400], 0)]);
    assert_threads_agree(&module, &[1, 400]);
}
