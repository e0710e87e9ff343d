//! Narrow floats stay `f32` between operations, and are rounded by casts and in outputs.

use castnet::ElementType::{self, BF16, Bool, F16, F32, I64, U16};
use castnet::graph::ScalarOp::{Bitcast, Sqrt};
use castnet::graph::{FunctionBuilder, GraphError, Iteration, Value};
use castnet::{Module, Tensor, TensorType, interpret};

use crate::support::{assert_agrees, module};

type Step = fn(&FunctionBuilder, Value) -> Result<Value, GraphError>;

/// What `build` gives for a vector of `element`, in the interpreter and in compiled code.
fn values(
    element: ElementType,
    x: &[f64],
    build: impl Fn(&FunctionBuilder, Value) -> Result<Value, GraphError>,
) -> Vec<f64> {
    let inputs = [Tensor::from_fn(TensorType::new(element, [x.len()]), |i| x[i].into()).unwrap()];
    let module = module(&[inputs[0].ty().clone()], |f, x| Ok(vec![build(f, x[0])?]));
    assert_agrees(&module, &inputs);
    interpret(&module.functions()[0], &inputs).unwrap()[0].scalars().map(|y| y.to_f64()).collect()
}

/// The root of the square of 400, which `f16` cannot hold, and of 3, after `between`.
fn through(between: Step) -> Vec<f64> {
    values(F16, &[400.0, 3.0], |f, x| f.unary(Sqrt, between(f, f.mul(x, x)?)?))
}

#[test]
fn a_value_beyond_the_type_survives_whatever_moves_it() {
    let steps: [Step; 9] = [
        |_, y| Ok(y),
        |f, y| f.reverse(f.reshape(f.reverse(y, 0)?, &[2])?, 0),
        |f, y| f.slice(f.pad(y, &[[1, 0]], 7)?, 0, 1..3),
        |f, y| f.slice(f.concat(&[y, f.full(f.ty(y), 1)?], 0)?, 0, 0..2),
        |f, y| f.take(y, 0, f.iota(&[2], 0)?),
        |f, y| f.scatter(None, f.full(f.ty(y), 0)?, y, &[f.iota(&[2], 0)?]),
        |f, y| f.select(f.less(0, y)?, y, 0),
        |f, y| {
            let is_small = f.reshape(f.less(f.slice(y, 0, 1..2)?, 5)?, &[])?;
            Ok(f.branch(is_small, || f.full(f.ty(y), 0).map(|zeros| vec![zeros]), || Ok(vec![y]))?[0])
        },
        |f, y| f.cast(y, F32),
    ];
    for (number, step) in steps.into_iter().enumerate() {
        assert_eq!(through(step), [400.0, 3.0], "step {number}");
    }
}

#[test]
fn a_loop_carries_and_stacks_unrounded_values() {
    // In bf16, 256 + 1 is 256.
    let counted = |result: usize| {
        values(BF16, &[256.0], |f, x| {
            let proceed = f.scalar(Bool, true)?;
            let results = f.repeat(3, proceed, &[x], |_, carried| -> Result<_, GraphError> {
                let next = f.add(carried[0], 1)?;
                Ok(Iteration { proceed, carried: vec![next], stacked: vec![next] })
            })?;
            f.sub(results[result], x)
        })
    };
    assert_eq!(counted(0), [3.0]);
    assert_eq!(counted(1), [1.0, 2.0, 3.0]);
}

#[test]
fn casts_outputs_and_bits_are_rounded() {
    let steps: [Step; 3] = [
        |f, y| f.cast(y, F16),
        |f, y| f.cast(f.cast(y, F32)?, F16),
        |f, y| f.unary(Bitcast(F16), f.unary(Bitcast(U16), y)?),
    ];
    for step in steps {
        assert_eq!(through(step), [f64::INFINITY, 3.0]);
    }
    assert_eq!(values(F16, &[2048.0, 400.0], |f, x| f.add(f.mul(x, 1)?, 1)), [2048.0, 401.0]);
    assert_eq!(values(F32, &[2049.0], |f, x| f.sub(f.cast(x, F16)?, 2048)), [0.0]);
}

#[test]
fn regions_still_tell_narrow_floats_from_wide_ones() {
    let mut module = Module::new();
    let mut f = module.function("main");
    let x = f.input("x", TensorType::new(F16, [2])).unwrap();
    let wide = f.cast(x, F32).unwrap();
    let proceed = f.less(f.scalar(I64, 0).unwrap(), 1).unwrap();
    assert!(f.branch::<GraphError>(proceed, || Ok(vec![x]), || Ok(vec![wide])).is_err());
    let pass = Iteration { proceed, carried: vec![wide], stacked: Vec::new() };
    assert!(f.repeat::<GraphError>(2, proceed, &[x], |_, _| Ok(pass)).is_err());
}
