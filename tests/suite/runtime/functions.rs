//! Compiled functions, and backends.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use castnet::runtime::*;
use castnet::{Module, Tensor, interpret};

use super::allocations::allocations;
use super::fixtures::*;
use super::mocks::Hooked;
use crate::support::{floats, mismatch, noise};

#[test]
fn a_function_keeps_its_constants_when_the_module_is_dropped() {
    for backend in backends() {
        let module = dense(2);
        let inputs = [noise(&[1, 64], 9)];
        let function = compiled(&*backend, &module);
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        drop(module);
        function.finish_loading();
        let mut context = given(&inputs);
        function.execute(&mut context).unwrap();
        assert_eq!(mismatch(&bound(&context, "y0"), &expected[0], 1e-5), None);
    }
}

#[test]
fn a_function_names_its_backend_and_describes_itself() {
    for (backend, name) in backends().into_iter().zip(["cpu", "interpreter"]) {
        let function = compiled(&*backend, &dense(1));
        assert_eq!([backend.name(), function.backend_name(), function.name()], [name, name, "main"]);
        assert!(function.bundle().io().iter().map(|symbol| &symbol.name).eq(["x0", "y0"]));
        assert!(function.bundle().weights_size >= 64 * 64 * 4);
        assert_eq!(function.kernels().iter().any(|kernel| kernel.nodes == ["dense0"]), name == "cpu");
        let json: serde_json::Value = serde_json::from_str(&function.to_json()).unwrap();
        assert_eq!([&json["backend"], &json["name"]], [name, "main"]);
    }
}

#[test]
fn a_stream_loads_without_the_graph_and_a_truncated_one_is_refused() {
    let backend = CpuBackend::host().unwrap();
    let mut stream = Vec::new();
    compiled(&backend, &double()).serialize(&mut stream).unwrap();
    let mut context = request(3.0);
    // SAFETY: it is given what the backend has just written, or a part of that.
    let deserialize = |mut bytes: &[u8]| unsafe { backend.deserialize(&mut bytes) };
    deserialize(&stream).unwrap()[0].execute(&mut context).unwrap();
    assert_eq!(bound(&context, "y0"), pair(6.0));
    assert_fails!(deserialize(&stream[..stream.len() / 2]), Load(_));

    let host = inline_host(Arc::new(backend));
    // SAFETY: the backend wrote the stream.
    host.add_network("net", unsafe { Source::stream(&stream[..]) }, NetworkOptions::default()).unwrap();
    assert_eq!(bound(&finish(host.run("net", request(4.0), 0)), "y0"), pair(8.0));
}

#[test]
fn a_backend_that_cannot_serialize_says_so() {
    assert_fails!(compiled(&InterpreterBackend, &double()).serialize(&mut Vec::new()), NotSerializable(_));
    // SAFETY: there are no bytes.
    let loaded = unsafe { InterpreterBackend.deserialize(&mut &[][..]) };
    assert_fails!(loaded, NotSerializable(name) if name == "interpreter");
}

#[test]
fn a_missing_input_a_wrong_type_and_a_bad_index_are_errors() {
    for backend in backends() {
        let function = compiled(&*backend, &lookup());
        assert_fails!(function.execute(&mut given(&[])), MissingInput(name) if name == "x0");
        assert_fails!(function.execute(&mut request(1.0)), WrongType { name, .. } if name == "x0");
        assert_fails!(function.execute(&mut given(&[Tensor::vector(&[2i64])])), Stopped(_));
        function.execute(&mut given(&[Tensor::vector(&[1i64])])).unwrap();
    }
}

#[test]
fn a_warm_run_allocates_nothing_and_leaves_tensors_where_they_are() {
    let function = compiled(&CpuBackend::host().unwrap(), &dense(3));
    let mut context = given(&[noise(&[1, 64], 0)]);
    assert!(allocations(|| function.execute(&mut context).unwrap()) > 0);
    let addresses = |context: &ExecutionContext| ["x0", "y0"].map(|name| bound(context, name).bytes().as_ptr());
    let before = addresses(&context);
    assert_eq!(allocations(|| function.execute(&mut context).unwrap()), 0);
    assert_eq!(addresses(&context), before);
}

#[test]
fn a_warm_run_works_in_the_callers_memory_and_allocates_nothing() {
    let function = compiled(&CpuBackend::host().unwrap(), &double());
    function.execute(&mut request(0.0)).unwrap();
    let x = [1.0f32, 2.0];
    let mut y = [0.0f32; 2];
    let mut context = ExecutionContext::default();
    // SAFETY: both arrays outlive the context, and nothing else uses them meanwhile.
    unsafe {
        context.set_external(0, Some(External::from_ptr(floats(&[2]), x.as_ptr().cast()).unwrap()));
        context.set_external(1, Some(External::from_mut_ptr(floats(&[2]), y.as_mut_ptr().cast()).unwrap()));
    }
    assert_eq!(allocations(|| function.execute(&mut context).unwrap()), 0);
    drop(context);
    assert_eq!(y, [2.0, 4.0]);
}

#[test]
fn an_output_may_have_the_name_of_an_input() {
    let mut module = Module::new();
    let mut f = module.function("main");
    let x = f.input("x0", floats(&[3])).unwrap();
    f.output("x0", f.add(f.reverse(x, 0).unwrap(), 1.0).unwrap()).unwrap();
    f.finish().unwrap();
    for backend in backends() {
        let function = compiled(&*backend, &module);
        let mut context = given(&[Tensor::vector(&[1.0f32, 2.0, 3.0])]);
        let counts = [(); 3].map(|()| allocations(|| function.execute(&mut context).unwrap()));
        assert_eq!(bound(&context, "x0"), Tensor::vector(&[6.0f32, 5.0, 4.0]));
        assert!(backend.name() != "cpu" || counts[1..] == [0, 0], "{counts:?}");
    }
}

#[test]
fn state_must_be_given_and_is_carried_from_run_to_run() {
    for backend in backends() {
        let function = compiled(&*backend, &accumulator());
        let mut context = request(3.0);
        assert_fails!(function.execute(&mut context), MissingInput(name) if name == "total");
        context.bindings_mut().insert("total", pair(1.0)).unwrap();
        (0..2).for_each(|_| function.execute(&mut context).unwrap());
        assert_eq!([bound(&context, "total"), bound(&context, "y0")], [pair(7.0), pair(12.0)]);
    }
}

#[test]
fn a_users_backend_runs_under_a_host_manager_and_is_told_when_loading_ends() {
    let backend = Hooked::new(|context| context.bindings_mut().insert("x0", pair(5.0)).map(drop));
    let host = cpu_host(Arc::new(backend.clone()), &[1000]);
    add(&host, "net", &double()).unwrap();
    assert_eq!((host.backend().name(), backend.loaded.load(SeqCst)), ("hooked", 1));
    assert_eq!(bound(&finish(host.run("net", given(&[]), 0)), "y0"), pair(10.0));
}
