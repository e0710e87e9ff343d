//! Functions whose sizes each request chooses.

use castnet::graph::{ReduceOp, ValueType, View};
use castnet::runtime::*;
use castnet::{ElementType, Module, Status, Tensor, TensorType, interpret};

use super::allocations::allocations;
use super::fixtures::*;
use crate::support::{mismatch, noise};

/// `y0 = x0 * W0 * W1 * ... + sum(x1)`, where `x0` is `[rows, 64]` and `x1` is `[terms]`. Each product has 16 KB of
/// weights. The last layer divides by `terms`, which nothing that it reads shows.
fn network(products: u64) -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let rows = f.size("rows", 0..=4).unwrap();
    let terms = f.size("terms", 1..=5).unwrap();
    let mut x = f.input("x0", ValueType::new(ElementType::F32, [rows, 64.into()])).unwrap();
    let addends = f.input("x1", ValueType::new(ElementType::F32, [terms.clone()])).unwrap();
    f.set_layer("sum");
    let sum = f.reduce(ReduceOp::Sum, addends, &[0]).unwrap();
    for n in 0..products {
        f.set_layer(&format!("dense{n}"));
        x = f.matmul(x, f.constant(noise(&[64, 64], n)).unwrap()).unwrap();
    }
    f.set_layer("last");
    f.output("y0", f.add(x, f.div(sum, &terms).unwrap()).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

/// Runs one context at several sizes, and compares with the interpreter.
fn assert_serves(host: &HostManager, module: &Module) {
    let mut context = ExecutionContext::default();
    for (rows, terms) in [(2, 3), (4, 1), (0, 5), (1, 2)] {
        let inputs = [noise(&[rows, 64], 1), noise(&[terms], 2)];
        context.bindings_mut().update(&[("x0", &inputs[0]), ("x1", &inputs[1])]).unwrap();
        context = finish(host.run("net", context, 0));
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        assert_eq!(mismatch(&bound(&context, "y0"), &expected[0], 1e-5), None);
        assert_eq!(context.sizes(), [rows as i64, terms as i64]);
    }
    let error = host.run("net", given(&[noise(&[5, 64], 1), noise(&[1], 2)]), 0).wait().result;
    assert_fails!(error, Sizes(error) if error.to_string().contains(r#""rows" is 5 in "x0", outside its range 0..4"#));
    assert_fails!(host.run("net", given(&[noise(&[2, 63], 1), noise(&[1], 2)]), 0).wait().result, WrongType { .. });
    assert_eq!(host.dag("net").unwrap().sizes.len(), 2);
}

#[test]
fn each_request_has_its_own_sizes_however_the_network_is_cut() {
    let module = network(3);
    for backend in backends() {
        let whole = inline_host(backend.clone());
        add(&whole, "net", &module).unwrap();
        assert_serves(&whole, &module);

        let by_layers = inline_host(backend.clone());
        add_cut(&by_layers, &module, &[&["sum"], &["dense0"], &["last"]]).unwrap();
        assert_serves(&by_layers, &module);

        let small = cpu_host(backend, &[45_000; 2]);
        add(&small, "net", &module).unwrap();
        assert_eq!(small.dag("net").unwrap().parts.len(), 2);
        assert_serves(&small, &module);
    }
}

#[test]
fn a_warm_run_at_the_same_sizes_allocates_nothing() {
    let function = compiled(&CpuBackend::host().unwrap(), &network(1));
    let mut context = given(&[noise(&[3, 64], 1), noise(&[2], 2)]);
    function.execute(&mut context).unwrap();
    assert_eq!(allocations(|| function.execute(&mut context).unwrap()), 0);
}

#[test]
fn batches_have_the_rows_that_are_bound() {
    let mut engine = ExecutionEngine::new(InterpreterBackend);
    *engine.module_mut() = network(1);
    engine.compile(Mode::Inference).unwrap();
    let mut bindings = engine.bindings().unwrap();
    assert_fails!(bindings.insert("x0", noise(&[3, 63], 1)), WrongType { .. });
    bindings.insert("x1", noise(&[2], 2)).unwrap();
    let mut counter = 0;
    let data = [("x0", &noise(&[10, 64], 3))];
    engine.run_batch(None, &mut bindings, 1, &mut counter, &data).unwrap();
    assert_eq!(counter, 4);
    bindings.insert("x0", noise(&[3, 64], 1)).unwrap();
    engine.run_batch(None, &mut bindings, 2, &mut counter, &data).unwrap();
    assert_eq!((counter, bindings.get("y0").unwrap().shape()), (10, &[3, 64][..]));
}

/// `y0` is the sum of the first `x0` entries of `x1 * W0 * W1`. Only a requirement needs the length `x2`.
fn prefix() -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let count = f.input("x0", TensorType::new(ElementType::I64, [])).unwrap();
    let mut x = f.input("x1", TensorType::new(ElementType::F32, [1, 64])).unwrap();
    let limit = f.input("x2", TensorType::new(ElementType::I64, [])).unwrap();
    f.set_layer("limit");
    let limit = f.define_size(limit, 0..=9).unwrap();
    f.view(f.constant(pair(0.0)).unwrap(), View::identity([limit])).unwrap();
    for n in 0..2 {
        f.set_layer(&format!("dense{n}"));
        x = f.matmul(x, f.constant(noise(&[64, 64], n)).unwrap()).unwrap();
    }
    f.set_layer("first");
    let first = f.view(x, View::identity([1.into(), f.define_size(count, 0..=64).unwrap()])).unwrap();
    f.set_layer("sum");
    f.output("y0", f.reduce(ReduceOp::Sum, first, &[1]).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

#[test]
fn no_cut_separates_a_length_from_its_uses_or_loses_a_requirement() {
    let module = prefix();
    let inputs =
        |limit: i64| [Tensor::scalar(ElementType::I64, 5), noise(&[1, 64], 1), Tensor::scalar(ElementType::I64, limit)];
    let expected = interpret(&module.functions()[0], &inputs(2)).unwrap();
    for backend in backends() {
        let by_layers = inline_host(backend.clone());
        assert_fails!(add_cut(&by_layers, &module, &[&["first"], &["sum"]]), Partition(text) if text.contains("data decides"));
        add_cut(&by_layers, &module, &[&["dense0"], &["limit", "dense1", "first"]]).unwrap();
        let small = cpu_host(backend, &[25_000; 2]);
        add(&small, "net", &module).unwrap();
        for host in [by_layers, small] {
            let context = finish(host.run("net", given(&inputs(2)), 0));
            assert_eq!(mismatch(&bound(&context, "y0"), &expected[0], 1e-5), None);
            assert_fails!(host.run("net", given(&inputs(3)), 0).wait().result, Stopped(Status::InvalidValue));
        }
    }
}
