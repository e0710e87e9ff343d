//! Small networks, and ways to set them up.

use std::sync::Arc;

use castnet::runtime::*;
use castnet::{ElementType, Module, Tensor, TensorType};

use crate::support::{floats, module, noise};

/// Asserts that a result is a variant of `RuntimeError`.
macro_rules! assert_fails {
    ($result:expr, $variant:ident $(($($tuple:tt)*))? $({$($fields:tt)*})? $(if $guard:expr)?) => {
        match $result {
            Err(RuntimeError::$variant $(($($tuple)*))? $({$($fields)*})?) $(if $guard)? => {}
            other => panic!("expected {}, found {:?}", stringify!($variant), other.map(drop)),
        }
    };
}
pub(super) use assert_fails;

pub fn backends() -> [Arc<dyn Backend>; 2] {
    [Arc::new(CpuBackend::host().unwrap()), Arc::new(InterpreterBackend)]
}

pub fn compiled(backend: &dyn Backend, module: &Module) -> Arc<dyn CompiledFunction> {
    backend.compile(module, &module.functions()[0]).unwrap()
}

pub fn pair(value: f32) -> Tensor {
    Tensor::vector(&[value; 2])
}

/// `y0 = 2 * x0`, on pairs.
pub fn double() -> Module {
    module(&[floats(&[2])], |f, x| Ok(vec![f.mul(x[0], 2.0)?]))
}

/// `y0` is the entry of a table at the index `x0`, which is checked.
pub fn lookup() -> Module {
    module(&[TensorType::new(ElementType::I64, [1])], |f, x| {
        Ok(vec![f.take(f.constant(pair(1.0))?, 0, f.checked_index(x[0], 2)?)?])
    })
}

/// `count` layers `dense0`, `dense1` and so on, each with 16 KB of weights, from `x0` to `y0` of shape `[1, 64]`.
pub fn dense(count: u64) -> Module {
    module(&[floats(&[1, 64])], |f, x| {
        let layer = |x, n| {
            f.set_layer(&format!("dense{n}"));
            f.matmul(x, f.constant(noise(&[64, 64], n))?)
        };
        Ok(vec![(0..count).try_fold(x[0], layer)?])
    })
}

/// The layer `add` adds `x0` to the state `total`, and the layer `scale` gives `y0` = `x0` times the old total.
pub fn accumulator() -> Module {
    let mut module = Module::new();
    let total = module.add_placeholder("total", floats(&[2]));
    let mut f = module.function("main");
    let x = f.input("x0", floats(&[2])).unwrap();
    let old = f.read(total).unwrap();
    f.set_layer("add");
    f.write(total, f.add(old, x).unwrap()).unwrap();
    f.set_layer("scale");
    f.output("y0", f.mul(old, x).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

/// A context that binds `x0`, `x1` and so on.
pub fn given(inputs: &[Tensor]) -> ExecutionContext {
    let mut bindings = Bindings::default();
    for (number, input) in inputs.iter().enumerate() {
        bindings.insert(&*format!("x{number}"), input.clone()).unwrap();
    }
    ExecutionContext::new(bindings)
}

pub fn request(value: f32) -> ExecutionContext {
    given(&[pair(value)])
}

pub fn bound(context: &ExecutionContext, name: &str) -> Tensor {
    context.bindings().get(name).unwrap().clone()
}

/// The context of a request that succeeds.
pub fn finish(ticket: Ticket) -> ExecutionContext {
    let Completion { result, context, .. } = ticket.wait();
    result.map(|()| context).unwrap()
}

pub fn inline_host(backend: Arc<dyn Backend>) -> HostManager {
    HostManager::new(backend, vec![Arc::new(InlineDevice::default())], Limits::default())
}

/// A host manager with a CPU device of each size.
pub fn cpu_host(backend: Arc<dyn Backend>, sizes: &[u64]) -> HostManager {
    let devices = sizes.iter().map(|&size| Arc::new(CpuDevice::new(size).unwrap()) as _).collect();
    HostManager::new(backend, devices, Limits::default())
}

pub fn add(host: &HostManager, name: &str, module: &Module) -> Result<(), RuntimeError> {
    host.add_network(name, Source::Module(module), NetworkOptions::default())
}

/// Adds the network `net`, cut into parts with these layers.
pub fn add_cut(host: &HostManager, module: &Module, layers: &[&[&str]]) -> Result<(), RuntimeError> {
    let parts: Vec<_> = layers.iter().map(|layers| PartLayers::new(layers.iter().copied())).collect();
    host.add_network("net", Source::Cut(module, &module.functions()[0], &parts), NetworkOptions::default())
}

pub fn is_empty(host: &HostManager) -> bool {
    host.networks().is_empty() && host.counters().device_memory.iter().all(|memory| memory.available == memory.maximum)
}
