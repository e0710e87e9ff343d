//! The shape of programs: memory, state, shared code and weights, and long graphs.

use castnet::graph::{ScalarOp, WindowAxis};
use castnet::stub::{Category, RunError};
use castnet::{
    CompileOptions, ElementType, ExecuteError, Module, Status, Target, Tensor, TensorType, compile, execute,
};

use crate::support::{assert_agrees, dump, floats, jit, module, noise, run};

fn options() -> CompileOptions {
    CompileOptions::new(Target::host().unwrap())
}

#[test]
fn a_chain_of_layers_needs_two_buffers_and_one_kernel() {
    let module = module(&[floats(&[16, 32])], |b, inputs| {
        let layer = |x, seed| b.max(b.matmul(x, b.constant(noise(&[32, 32], seed))?)?, 0.0);
        Ok(vec![(0..10).try_fold(inputs[0], layer)?])
    });
    let image = compile(&module, &options()).unwrap().into_image();
    let bundle = &image.functions[0].bundle;
    assert_eq!([bundle.workspace_size, bundle.peak_live_size], [2 * 16 * 32 * 4; 2]);
    assert_eq!(dump(&module, "program").matches("= k0 matmul").count(), 10);
}

#[test]
fn a_residual_is_added_in_place() {
    let module = module(&[floats(&[16, 32])], |b, inputs| {
        let weights = b.constant(noise(&[32, 32], 1))?;
        let x = b.matmul(inputs[0], weights)?;
        Ok(vec![b.matmul(b.add(x, b.matmul(b.matmul(x, weights)?, weights)?)?, weights)?])
    });
    assert_agrees(&module, &[noise(&[16, 32], 2)]);
    let image = compile(&module, &options()).unwrap().into_image();
    assert_eq!(image.functions[0].bundle.workspace_size, 2 * 16 * 32 * 4);
    assert_eq!(image.weights.len(), crate::support::stamped(32 * 32 * 4));
}

#[test]
fn functions_share_constants_and_state() {
    let mut module = Module::new();
    let step = module.add_constant("step", Tensor::vector(&[1.0f32, 10.0, 100.0]));
    let total = module.add_placeholder("total", floats(&[3]));
    for (name, op) in [("up", ScalarOp::Add), ("down", ScalarOp::Sub)] {
        let mut f = module.function(name);
        let before = f.read(total).unwrap();
        let after = f.map(op, &[f.reverse(before, 0).unwrap().into(), f.load(step).unwrap().into()]).unwrap();
        f.write(total, after).unwrap();
        f.output("before", before).unwrap();
        f.finish().unwrap();
    }
    let model = jit(&module, &options());
    let start = Tensor::vector(&[1.0f32, 2.0, 3.0]);
    for (name, after) in [("up", [4.0f32, 12.0, 101.0]), ("down", [2.0, -8.0, -99.0])] {
        let function = model.function(name).unwrap();
        // The one constant has 12 bytes, and lies at 16, between two stamps.
        assert_eq!((function.bundle.symbols[0].category, function.bundle.weights_size), (Category::State, 40));
        let outputs = execute(&mut model.session(function).unwrap(), std::slice::from_ref(&start)).unwrap();
        assert_eq!(outputs, [Tensor::vector(&after), start.clone()]);
    }
}

#[test]
fn a_long_chain_runs_in_parts_and_returns_a_status_from_any() {
    let module = module(&[floats(&[4, 4]), TensorType::new(ElementType::I64, [])], |b, inputs| {
        let layer = |x, _| b.softmax(b.reshape(b.transpose(b.reshape(x, &[2, 8])?, &[1, 0])?, &[4, 4])?, 1);
        let deep = (0..300).try_fold(inputs[0], layer)?;
        Ok(vec![b.take(deep, 0, b.checked_index(inputs[1], 4)?)?])
    });
    let inputs = |row: i64| [noise(&[4, 4], 1), Tensor::scalar(ElementType::I64, row)];
    assert_agrees(&module, &inputs(-4));
    let stopped = run(&jit(&module, &options()), &inputs(4), None).unwrap_err();
    assert!(
        matches!(stopped, ExecuteError::Run(RunError::Call(error)) if error.to_string().contains(&Status::IndexOutOfRange.to_string()))
    );
}

#[test]
fn weights_larger_than_the_cache_give_the_right_sums() {
    let shape = [1, 160, 9, 30];
    let module = module(&[floats(&shape)], |b, inputs| {
        let window = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];
        Ok(vec![b.conv(inputs[0], b.constant(noise(&[100, 160, 3, 3], 1))?, &window, 1)?])
    });
    assert_agrees(&module, &[noise(&shape, 2)]);
}

#[test]
fn a_scatter_changes_nothing_that_is_read_elsewhere() {
    for is_joined in [false, true] {
        let module = module(&[floats(&[19, 19])], |b, inputs| {
            let shared = b.matmul(inputs[0], inputs[0])?;
            let data = b.unsqueeze(if is_joined { b.concat(&[shared, inputs[0]], 1)? } else { shared }, 0)?;
            let updates = b.reverse(b.unsqueeze(shared, 0)?, 1)?;
            let indices = b.indices_along(2, b.iota(b.shape(updates), 2)?)?;
            Ok(vec![b.scatter(None, data, updates, &indices)?])
        });
        assert_agrees(&module, &[noise(&[19, 19], 1)]);
    }
}

#[test]
fn compiling_twice_gives_the_same_bytes_for_every_architecture() {
    for seed in 0..30 {
        let case = crate::differential::generate(seed);
        let targets = [
            ("x86_64-unknown-linux-gnu", Some("x86-64-v4")),
            ("aarch64-unknown-none", None),
            ("riscv64gc-unknown-linux-gnu", None),
        ];
        for (triple, cpu) in targets {
            let options = CompileOptions::new(Target::new(Some(triple), cpu).unwrap());
            let [first, second] = [(); 2].map(|()| compile(&case.module, &options).unwrap().into_image());
            assert!(first == second, "seed {seed} for {triple}");
        }
    }
}
