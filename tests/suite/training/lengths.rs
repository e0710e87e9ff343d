//! Training through lengths that the data decides, and the refusal of sizes that the caller gives.

use castnet::ElementType::{F64, I64};
use castnet::graph::{Builder, GraphError, Iteration, ReduceOp, Value, ValueType, WindowAxis};
use castnet::train::{Loss, Optimizer, TrainOptions, differentiate};
use castnet::{CompileOptions, Module, Size, Tensor, TensorType, execute, interpret};

use super::problems::data;
use crate::support::{jit, levels, mismatch};

type Layer = fn(&Builder, Value, Value) -> Result<Value, GraphError>;

const ROOM: usize = 7;

/// Each takes `[length, 2, length]` and a filter `[2, 2, 3]`.
const LAYERS: &[Layer] = &[
    |b, x, w| b.conv(x, w, &[WindowAxis { stride: 2, padding: [1, 1], ..WindowAxis::new(3) }], 1),
    |b, x, _| b.pool(ReduceOp::Max, x, &[WindowAxis { padding: [1, 0], ..WindowAxis::new(2) }]),
    |b, x, _| b.pool(ReduceOp::Product, x, &[WindowAxis { padding: [1, 0], ..WindowAxis::new(2) }]),
    |b, x, _| b.softmax(b.matmul(b.move_axis(x, 1, 2)?, x)?, 2),
    |b, x, _| b.concat(&[b.reverse(x, 0)?, b.broadcast(b.mean_keeping(x, &[0])?, b.shape(x))?], 2),
    |b, x, _| {
        let always = b.scalar(castnet::ElementType::Bool, true)?;
        let pass = |row, carried: &[Value]| -> Result<_, GraphError> {
            let next = b.mul(carried[0], b.take(x, 0, row)?)?;
            Ok(Iteration { proceed: always, carried: vec![next], stacked: vec![next] })
        };
        Ok(b.repeat(b.extent(x, 0)?, always, &[b.reduce(ReduceOp::Sum, x, &[0])?], pass)?[1])
    },
    |b, x, w| {
        let is_long = b.less(3, b.size_value(b.extent(x, 0)?)?)?;
        Ok(b.branch(is_long, || b.mul(x, x).map(|y| vec![y]), || Ok(vec![w]))?[0])
    },
];

/// A function of two trainable tensors, of the first of which it takes a corner of the extent that `length` gives.
fn module(layer: Layer, length: impl Fn(&Builder, Value) -> Size) -> Module {
    let mut module = Module::new();
    let weights = [[ROOM, 2, ROOM], [2, 2, 3]].map(|shape| module.add_placeholder("w", TensorType::new(F64, shape)));
    weights.iter().for_each(|&weight| module.mark_trainable(weight));
    let mut f = module.function("main");
    let [x, w] = weights.map(|weight| f.read(weight).unwrap());
    let count = f.input("count", TensorType::new(I64, [])).unwrap();
    let length = length(&f, count);
    let corner = [0, 2].into_iter().try_fold(x, |x, axis| f.strided_slice(x, axis, 0, 1, &length)).unwrap();
    let y = layer(&f, corner, w).unwrap();
    let total = f.reduce(ReduceOp::Sum, f.mul(y, y).unwrap(), &[0, 1, 2]).unwrap();
    f.output("total", total).unwrap();
    f.finish().unwrap();
    module
}

fn options() -> TrainOptions {
    TrainOptions::new(Loss::Output, Optimizer::Gradients)
}

#[test]
fn a_length_from_the_data_gives_the_gradients_of_that_fixed_length() {
    let rng = &mut fastrand::Rng::with_seed(0);
    let weights = [[ROOM, 2, ROOM], [2, 2, 3]].map(|shape| data(rng, TensorType::new(F64, shape)));
    for (number, &layer) in LAYERS.iter().enumerate() {
        let open = module(layer, |b, count| b.define_size(count, 0..=ROOM as i64).unwrap());
        let open = differentiate(&open, &options()).unwrap().module;
        let step = &open.functions()[1];
        let compiled = jit(&open, &CompileOptions::new(levels()[0].clone()));
        for length in [0, 1, 4, ROOM] {
            let fixed = differentiate(&module(layer, |_, _| length.into()), &options()).unwrap().module;
            let rest = [
                Tensor::scalar(I64, length as i64),
                Tensor::scalar(castnet::ElementType::F32, 0),
                Tensor::scalar(I64, 0),
            ];
            let arguments = [&weights[..], &rest].concat();
            let expected = interpret(&fixed.functions()[1], &arguments).unwrap();
            let found = execute(&mut compiled.session(&compiled.functions()[1]).unwrap(), &arguments).unwrap();
            let written = step.io().into_iter().filter_map(|io| step.outputs().iter().position(|&output| output == io));
            for (found, position) in found.iter().zip(written) {
                assert_eq!(mismatch(found, &expected[position], 1e-9), None, "layer {number}, length {length}");
            }
        }
    }
}

#[test]
fn a_size_that_the_caller_gives_is_refused() {
    let mut module = Module::new();
    let weight = module.add_constant("w", Tensor::vector(&[1.0f64, 2.0]));
    let mut f = module.function("main");
    let batch = f.size("batch", 1..=4).unwrap();
    let x = f.input("x", ValueType::new(F64, [batch, 2.into()])).unwrap();
    f.output("y", f.mul(x, f.load(weight).unwrap()).unwrap()).unwrap();
    f.finish().unwrap();
    assert!(differentiate(&module, &options()).unwrap_err().to_string().contains("the size batch is open"));
}
