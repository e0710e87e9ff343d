//! What several groups of tests need.

use std::sync::Arc;

use castnet::graph::{FunctionBuilder, GraphError, Value};
use castnet::stub::{Level, Model, Processor, ThreadPool};
use castnet::{CompileOptions, Dump, ElementType, ExecuteError, Module, Target, Tensor, TensorType, compile, execute};

/// A target for each processor level that this machine can run, lowest first, and then the lowest and the
/// highest again with the goal of size.
pub fn levels() -> Vec<Target> {
    let host = Processor::host().unwrap();
    let own = Level::ALL.iter().filter(|level| level.architecture == host.architecture);
    let named = own.map(|level| Target::new(None, Some(level.name)));
    let mut levels: Vec<_> =
        named.flatten().filter(|level| host.features.contains(level.processor().features)).collect();
    let ends = [levels[0].clone(), levels[levels.len() - 1].clone()];
    levels.extend(ends.map(|level| level.with_goal(castnet::Goal::Size)));
    levels
}

/// A module with one function, whose inputs have these types and whose outputs `build` gives.
pub fn module(
    inputs: &[TensorType],
    build: impl FnOnce(&FunctionBuilder, &[Value]) -> Result<Vec<Value>, GraphError>,
) -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let inputs: Vec<Value> =
        inputs.iter().enumerate().map(|(i, ty)| f.input(&format!("x{i}"), ty.clone()).unwrap()).collect();
    for (i, value) in build(&f, &inputs).unwrap().into_iter().enumerate() {
        f.output(&format!("y{i}"), value).unwrap();
    }
    f.finish().unwrap();
    module
}

/// The size of weights that hold `size` bytes of constants, the first of them 64 or more, and the two stamps.
pub fn stamped(size: usize) -> usize {
    64 + size + 8
}

pub fn floats(shape: &[usize]) -> TensorType {
    TensorType::new(ElementType::F32, shape)
}

/// Seeded values between -1 and 1.
pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(floats(shape), |_| (rng.f32() * 2.0 - 1.0).into()).unwrap()
}

pub fn jit(module: &Module, options: &CompileOptions) -> Model {
    Model::from_image(compile(module, options).unwrap().into_image()).unwrap()
}

/// `model` at each of its levels that this machine can run, lowest first.
pub fn at_each_level(model: &Model) -> Vec<Model> {
    let runnable = model.description().levels().filter(|(needs, _)| needs.check_host().is_ok());
    runnable.map(|(needs, _)| model.limited_to(needs.level()).unwrap()).collect()
}

/// The options for code that any machine of this kind runs.
pub fn portable() -> CompileOptions {
    CompileOptions::new(Target::new(None, None).unwrap())
}

/// Runs a model's first function in a workspace full of NaNs.
pub fn run(model: &Model, inputs: &[Tensor], pool: Option<&Arc<ThreadPool>>) -> Result<Vec<Tensor>, ExecuteError> {
    let function = &model.functions()[0];
    let mut session =
        pool.map_or_else(|| model.session(function), |pool| model.session_with_pool(function, pool.clone()))?;
    session.workspace_mut().bytes_mut().fill(0xff);
    execute(&mut session, inputs)
}

/// The text of a stage of compilation for this machine.
pub fn dump(module: &Module, stage: &str) -> String {
    let mut options = CompileOptions::new(Target::host().unwrap());
    options.dumps = vec![stage.parse::<Dump>().unwrap()];
    compile(module, &options).unwrap().dumps()[0].1.clone()
}

/// Where two tensors first differ. Integers must be equal, and floats within `tolerance` of the largest of them.
pub fn mismatch(found: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("{} for {}", found.ty(), expected.ty()));
    }
    let magnitudes = expected.scalars().map(|x| x.to_f64().abs()).filter(|x| x.is_finite());
    let slack = tolerance * magnitudes.fold(1.0, f64::max);
    let close = |x: f64, y: f64| (x - y).abs() <= slack || (x.is_nan() && y.is_nan());
    let mut pairs = found.scalars().zip(expected.scalars()).enumerate();
    let wrong = pairs.find(|(_, (x, y))| x != y && !(found.element().is_float() && close(x.to_f64(), y.to_f64())));
    wrong.map(|(i, (x, y))| format!("element {i} of {} is {x}, not {y}", found.ty()))
}

/// Asserts that compiled code agrees with the interpreter at every processor level.
pub fn assert_agrees(module: &Module, inputs: &[Tensor]) {
    let expected = castnet::interpret(&module.functions()[0], inputs).unwrap();
    for target in levels() {
        let found = run(&jit(module, &CompileOptions::new(target.clone())), inputs, None).unwrap();
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(mismatch(found, expected, 1e-5), None, "{:?}", target.processor());
        }
    }
}

/// The workspace of a module's first function, on this machine.
pub fn workspace(module: &Module) -> usize {
    let compiled = compile(module, &CompileOptions::new(Target::host().unwrap())).unwrap();
    compiled.image().functions[0].bundle.workspace_size as usize
}
