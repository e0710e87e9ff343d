//! Networks of several parts.

use std::sync::Arc;

use castnet::graph::{FunctionBuilder, GraphError, Iteration, ReduceOp, Value};
use castnet::runtime::*;
use castnet::{ElementType, Module, Tensor, interpret};

use super::fixtures::*;
use super::mocks::Manual;
use crate::differential::generate;
use crate::support::{floats, mismatch, module, noise};

/// Asserts that the network `net` gives what the interpreter makes of the whole of `module`.
fn assert_same(host: &HostManager, module: &Module, inputs: &[Tensor], tolerances: &[f64]) {
    let context = finish(host.run("net", given(inputs), 0));
    let expected = interpret(&module.functions()[0], inputs);
    for (number, expected) in expected.unwrap().iter().enumerate() {
        assert_eq!(mismatch(&bound(&context, &format!("y{number}")), expected, tolerances[number]), None, "{module}");
    }
}

fn parents(host: &HostManager) -> Vec<Vec<usize>> {
    host.dag("net").unwrap().parts.into_iter().map(|part| part.parents).collect()
}

/// A module of pairs with these names, and for each part a function that writes one more than the sum of what it reads.
fn parts(names: &[&str], parts: &[(&[usize], &[usize])]) -> Module {
    let mut module = Module::new();
    let placeholders: Vec<_> = names.iter().map(|name| module.add_placeholder(name, floats(&[2]))).collect();
    for (number, (reads, writes)) in parts.iter().enumerate() {
        let mut f = module.function(&format!("part{number}"));
        let mut sum = f.constant(pair(0.0)).unwrap();
        for &read in *reads {
            let value = f.read(placeholders[read]).unwrap();
            sum = f.add(sum, value).unwrap();
        }
        for &write in *writes {
            sum = f.add(sum, 1.0).unwrap();
            f.write(placeholders[write], sum).unwrap();
        }
        f.finish().unwrap();
    }
    module
}

fn add_parts(host: &HostManager, module: &Module) -> Result<(), RuntimeError> {
    host.add_network("net", Source::Parts(module), NetworkOptions::default())
}

/// Its functions are not in dependency order.
fn diamond() -> Module {
    parts(&["x0", "top", "left", "right", "y0"], &[(&[2, 3], &[4]), (&[1], &[2]), (&[1], &[3]), (&[0], &[1])])
}

#[test]
fn a_network_too_large_for_one_device_is_cut_into_parts_that_fit() {
    for backend in backends() {
        let host = cpu_host(backend, &[40_000; 3]);
        let module = dense(6);
        assert_fails!(add(&host, "net", &dense(7)), OutOfMemory { .. });
        add(&host, "net", &module).unwrap();
        assert_eq!(parents(&host), [vec![], vec![0], vec![1]]);
        for (number, part) in host.dag("net").unwrap().parts.iter().enumerate() {
            assert_eq!(part.devices, [DeviceId(number)]);
            assert_eq!(host.counters().device_memory[number].available, 40_000 - part.memory);
        }
        assert_same(&host, &module, &[noise(&[1, 64], 7)], &[1e-5]);
        host.remove_network("net").unwrap();
        assert!(is_empty(&host));
    }
}

#[test]
fn deferred_weights_count_towards_a_cut() {
    let mut module =
        module(&vec![floats(&[1000]); 3], |f, x| Ok(vec![f.mul(f.add(x[0], x[1])?, f.reverse(x[2], 0)?)?]));
    [1, 2].into_iter().for_each(|input| module.mark_static(module.functions()[0].inputs()[input]));
    let inputs = [0, 1, 2].map(|seed| noise(&[1000], seed));
    let host = cpu_host(Arc::new(CpuBackend::host().unwrap()), &[5000; 2]);
    let options = NetworkOptions::default().deferred_weights([1, 2].map(|n| Ok((format!("x{n}"), inputs[n].clone()))));
    host.add_network("net", Source::Module(&module), options).unwrap();
    assert_eq!(parents(&host), [vec![], vec![0]]);
    assert_same(&host, &module, &inputs, &[0.0]);
}

#[test]
fn the_user_may_give_the_cut_and_its_devices() {
    let host = cpu_host(Arc::new(InterpreterBackend), &[u64::MAX; 2]);
    let module = dense(3);
    let add = |device| {
        let cut = [PartLayers::new(["dense0"]).on(DeviceId(device)), PartLayers::new(["dense2"]).on(DeviceId(0))];
        host.add_network("net", Source::Cut(&module, &module.functions()[0], &cut), NetworkOptions::default())
    };
    assert_fails!(add(2), WrongDevice(DeviceId(2)));
    add(1).unwrap();
    let placed = host.dag("net").unwrap().parts.into_iter().map(|part| (part.devices[0].0, part.memory / 16_384));
    assert!(placed.eq([(1, 2), (0, 1)]));
    assert_same(&host, &module, &[noise(&[1, 64], 7)], &[0.0]);
}

#[test]
fn a_cut_that_is_no_dag_is_refused() {
    let host = inline_host(Arc::new(InterpreterBackend));
    for cut in [&[][..], &[&["other"][..]], &[&["dense0"], &["dense0"]], &[&["dense1"], &["dense0"]]] {
        assert_fails!(add_cut(&host, &dense(2), cut), Partition(_));
    }
    for wrong in [&[][..], &[(&[0][..], &[1][..]), (&[1], &[0])], &[(&[0], &[1]), (&[0], &[1])]] {
        assert_fails!(add_parts(&host, &parts(&["a", "b"], wrong)), Partition(_));
    }
}

#[test]
fn a_part_starts_when_its_parents_have_ended() {
    let (host, [device]) = Manual::host(Limits::default());
    add_parts(&host, &diamond()).unwrap();
    assert_eq!(parents(&host), [vec![], vec![0], vec![0], vec![1, 2]]);
    let ticket = host.run("net", request(1.0), 0);
    let held = [(); 4].map(|()| {
        device.perform();
        device.held()
    });
    assert_eq!(held, [2, 1, 1, 0]);
    assert!(finish(ticket).bindings().iter().eq([("x0", &pair(1.0)), ("y0", &pair(7.0))]));
}

#[test]
fn the_first_error_wins_and_completion_waits_for_what_is_in_flight() {
    let (host, [device]) = Manual::host(Limits::default());
    add_parts(&host, &diamond()).unwrap();
    for end_sibling in [Manual::perform, |device: &Manual| device.fail("second")] {
        let ticket = host.run("net", request(1.0), 0);
        device.perform();
        device.fail("first");
        let was_ready = ticket.is_ready();
        end_sibling(&device);
        assert!(!was_ready && device.held() == 0);
        let Completion { result, context, .. } = ticket.wait();
        assert_eq!(result.unwrap_err().to_string(), "first");
        assert!(context.bindings().iter().eq([("x0", &pair(1.0))]));
    }
    assert_fails!(host.run("net", given(&[]), 0).wait().result, MissingInput(_));
}

#[test]
fn tensors_between_parts_may_share_a_name() {
    for backend in backends() {
        let host = inline_host(backend);
        add_parts(&host, &parts(&["x0", "same", "same", "y0"], &[(&[0], &[1, 2]), (&[1, 2], &[3])])).unwrap();
        assert_eq!(bound(&finish(host.run("net", request(1.0), 0)), "y0"), pair(6.0));
    }
}

#[test]
fn a_long_chain_of_parts_on_an_inline_device_does_not_overflow_the_stack() {
    let host = inline_host(Arc::new(InterpreterBackend));
    let links = Vec::from_iter((0..500).map(|n| [n, n + 1]));
    let chain: Vec<_> = links.iter().map(|link| link.split_at(1)).collect();
    add_parts(&host, &parts(&["x0"; 501], &chain)).unwrap();
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    let context = thread.spawn(move || finish(host.run("net", request(0.0), 0))).unwrap().join().unwrap();
    assert_eq!(bound(&context, "x0"), pair(500.0));
}

#[test]
fn every_part_reads_the_old_state_and_external_bindings_work_across_a_cut() {
    for backend in backends() {
        let host = inline_host(backend);
        let mut context = request(3.0);
        add_cut(&host, &accumulator(), &[&["add"], &["scale"]]).unwrap();
        context.set_external(1, Some(External::from_vec([2], vec![1.0f32; 2]).unwrap()));
        let context = (0..2).fold(context, |context, _| finish(host.run("net", context, 0)));
        assert_eq!([context.external(1).unwrap().to_tensor(), bound(&context, "y0")], [pair(7.0), pair(12.0)]);
    }
}

const LAYER_KINDS: usize = 7;

/// Square matrices from two square matrices. Kinds 0 and 1 are a branch and a loop.
fn layer(f: &FunctionBuilder, kind: usize, a: Value, b: Value) -> Result<Vec<Value>, GraphError> {
    let weighted = |x| f.matmul(x, f.constant(noise(&[4, 4], 1))?);
    match kind {
        0 => {
            let condition = f.cast(f.max(f.reduce(ReduceOp::Max, a, &[0, 1])?, 0.0)?, ElementType::Bool)?;
            f.branch(condition, || Ok(vec![weighted(a)?, b]), || Ok(vec![b, a]))
        }
        1 => {
            let proceed = f.scalar(ElementType::Bool, 1)?;
            f.repeat(2, proceed, &[a, b], |_, x| {
                Ok(Iteration { proceed, carried: vec![f.add(x[1], a)?, weighted(x[0])?], stacked: Vec::new() })
            })
        }
        2 => Ok(vec![weighted(a)?]),
        3 => Ok(vec![f.add(a, b)?]),
        4 => Ok(vec![f.transpose(a, &[1, 0])?]),
        5 => Ok(vec![f.broadcast(f.mean_keeping(a, &[1])?, &[4, 4])?]),
        _ => Ok(vec![f.concat(&[f.slice(a, 0, 0..1)?, f.slice(b, 0, 1..4)?], 0)?]),
    }
}

#[test]
fn a_cut_goes_between_branches_and_loops_and_carries_all_their_results() {
    let module = module(&[floats(&[4, 4]), floats(&[4, 4])], |f, x| {
        [("if", 0), ("loop", 1), ("add", 3)].into_iter().try_fold(x.to_vec(), |x, (name, kind)| {
            f.set_layer(name);
            layer(f, kind, x[0], x[1])
        })
    });
    for backend in backends() {
        let host = inline_host(backend);
        add_cut(&host, &module, &[&["if"], &["loop"], &["add"]]).unwrap();
        assert_eq!(parents(&host), [vec![], vec![0], vec![1]]);
        for first in [noise(&[4, 4], 2), Tensor::zeros(floats(&[4, 4])).unwrap()] {
            assert_same(&host, &module, &[first, noise(&[4, 4], 3)], &[1e-5]);
        }
    }
}

#[test]
fn random_graphs_cut_by_layers_give_the_wholes_results() {
    let mut edges = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let names: Vec<String> = (0..rng.usize(2..10)).map(|number| format!("layer{number}")).collect();
        let module = module(&[floats(&[4, 4])], |f, x| {
            let mut values = x.to_vec();
            let mut outputs = vec![x[0], f.constant(pair(1.0))?];
            for (number, name) in names.iter().enumerate() {
                f.set_layer(name);
                // The addition makes each layer's nodes its own, and the last value keeps the layer alive.
                let a = f.add(values[values.len() - 1], number as f64 / 64.0 + 0.01)?;
                let b = values[rng.usize(..values.len())];
                values.extend(layer(f, rng.usize(..LAYER_KINDS), a, b)?);
                outputs.extend(values.last().filter(|_| rng.bool()));
            }
            outputs.extend(values.last());
            Ok(outputs)
        });
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let cut: Vec<&[&str]> = names.chunk_by(|_, _| rng.u8(..3) == 0).collect();
        for backend in backends() {
            let host = cpu_host(backend, &[u64::MAX; 2]);
            add_cut(&host, &module, &cut).unwrap();
            assert_same(&host, &module, &[noise(&[4, 4], seed)], &[1e-4; 12]);
            edges += parents(&host).concat().len();
        }
    }
    assert!(edges > 200, "{edges}");
}

#[test]
fn random_graphs_cut_to_fit_give_the_wholes_results() {
    for backend in backends() {
        let mut cut = 0;
        for case in (0..200).map(generate) {
            let whole = Deployment::new("", compiled(&*backend, &case.module)).memory;
            let host = cpu_host(backend.clone(), &[whole.saturating_sub(1); 4]);
            match add(&host, "net", &case.module) {
                Err(RuntimeError::OutOfMemory { .. }) => assert!(is_empty(&host)),
                added => {
                    added.unwrap();
                    assert_same(&host, &case.module, &case.inputs, &case.tolerances);
                    cut += usize::from(parents(&host).len() > 1);
                }
            }
        }
        println!("{}: {cut} were cut", backend.name());
        assert!(cut >= 20);
    }
}

#[test]
fn random_graphs_of_every_operation_cut_at_a_layer_give_the_wholes_results() {
    for backend in backends() {
        let mut cut = 0;
        for case in (0..200).map(generate).filter(|case| !case.recipes.is_empty()) {
            let host = inline_host(backend.clone());
            match add_cut(&host, &case.module, &[&[], &[case.recipes[case.recipes.len() / 2]]]) {
                Err(RuntimeError::Partition(problem)) => assert!(problem.contains("has no layer"), "{problem}"),
                added => {
                    added.unwrap();
                    assert_same(&host, &case.module, &case.inputs, &case.tolerances);
                    cut += parents(&host)[1].len();
                }
            }
        }
        assert!(cut >= 50, "{cut}");
    }
}
