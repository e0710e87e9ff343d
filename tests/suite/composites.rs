//! The spellings that become composites, and the lookalikes that must not.

use castnet::graph::ScalarOp::{Erf, Exp, Not, Sqrt, Tanh};
use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, Value, WindowAxis};
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType, compile};

use crate::support::{assert_agrees, dump, floats, module, noise};

type Outcome = Result<Value, GraphError>;
type Spelling = fn(&FunctionBuilder, Value) -> Outcome;

/// Whether the module comes to hold `composite`. Either way it must compute what it says.
fn becomes(composite: &str, module: &Module, inputs: &[Tensor]) -> bool {
    assert_agrees(module, inputs);
    dump(module, "legalize").contains(&format!("= {composite} "))
}

/// The tensor is a cube, so that a wrong axis is no type error.
fn rows_become(composite: &str, spelling: Spelling) -> bool {
    let shape = [6, 6, 6];
    becomes(composite, &module(&[floats(&shape)], |f, x| Ok(vec![spelling(f, x[0])?])), &[noise(&shape, 1)])
}

fn centered(f: &FunctionBuilder, x: Value, axes: &[usize]) -> Outcome {
    f.sub(x, f.mean_keeping(x, axes)?)
}

fn spread(f: &FunctionBuilder, x: Value, axes: &[usize]) -> Outcome {
    f.add(f.mean_keeping(f.pow(x, 2.0)?, axes)?, 1e-3)
}

fn weights(f: &FunctionBuilder, x: Value, axis: usize) -> Outcome {
    f.unary(Exp, f.sub(x, f.reduce_keeping(ReduceOp::Max, x, &[axis])?)?)
}

#[test]
fn each_spelling_of_a_normalization_is_found() {
    let standard: [Spelling; 4] = [
        |f, x| f.div(centered(f, x, &[2])?, f.unary(Sqrt, spread(f, centered(f, x, &[2])?, &[2])?)?),
        |f, x| f.mul(f.pow(spread(f, centered(f, x, &[1, 2])?, &[1, 2])?, -0.5)?, centered(f, x, &[1, 2])?),
        |f, x| {
            let inverse = f.div(1.0, f.unary(Sqrt, spread(f, centered(f, x, &[1])?, &[1])?)?)?;
            f.mul(centered(f, x, &[1])?, f.mul(inverse, f.constant(noise(&[6, 1], 2))?)?)
        },
        |f, x| {
            let inverse = f.div(1.0, f.unary(Sqrt, spread(f, centered(f, x, &[2])?, &[2])?)?)?;
            let factor = f.mul(inverse, f.constant(noise(&[6], 2))?)?;
            let offset = f.sub(f.constant(noise(&[6], 3))?, f.mul(f.mean_keeping(x, &[2])?, factor)?)?;
            f.add(f.mul(x, factor)?, offset)
        },
    ];
    assert_eq!(standard.map(|spelling| rows_become("normalize Standard", spelling)), [true; 4]);
    let root_mean_square: [Spelling; 2] = [
        |f, x| f.mul(x, f.div(1.0, f.unary(Sqrt, spread(f, x, &[2])?)?)?),
        |f, x| {
            let mean = f.mul(f.reduce_keeping(ReduceOp::Sum, f.mul(x, x)?, &[2])?, 1.0 / 6.0)?;
            f.div(x, f.unary(Sqrt, f.add(1e-3, mean)?)?)
        },
    ];
    assert_eq!(root_mean_square.map(|spelling| rows_become("normalize RootMeanSquare", spelling)), [true; 2]);
}

#[test]
fn lookalikes_of_layer_normalization_are_left() {
    let lookalikes: [Spelling; 6] = [
        // The mean and the variance are along different axes.
        |f, x| f.div(centered(f, x, &[1])?, f.unary(Sqrt, spread(f, centered(f, x, &[1])?, &[2])?)?),
        // The numerator is not centered.
        |f, x| f.div(x, f.unary(Sqrt, spread(f, centered(f, x, &[2])?, &[2])?)?),
        // Epsilon is outside the root.
        |f, x| {
            let d = centered(f, x, &[2])?;
            f.div(d, f.add(f.unary(Sqrt, f.mean_keeping(f.mul(d, d)?, &[2])?)?, 0.1)?)
        },
        // The variance is unbiased.
        |f, x| {
            let d = centered(f, x, &[2])?;
            let variance = f.div(f.reduce_keeping(ReduceOp::Sum, f.mul(d, d)?, &[2])?, 5.0)?;
            f.div(d, f.unary(Sqrt, f.add(variance, 1e-3)?)?)
        },
        // The reduced axis is dropped, so the variance broadcasts along the wrong one.
        |f, x| {
            let d = centered(f, x, &[2])?;
            f.div(d, f.squeeze(f.unary(Sqrt, spread(f, d, &[2])?)?, 2)?)
        },
        |f, x| f.mul(centered(f, x, &[2])?, f.pow(spread(f, centered(f, x, &[2])?, &[2])?, -0.25)?),
    ];
    assert_eq!(lookalikes.map(|spelling| rows_become("normalize Standard", spelling)), [false; 6]);
}

#[test]
fn softmax_is_found_only_if_it_subtracts_its_own_maximum() {
    fn normalized(f: &FunctionBuilder, e: Value, axis: usize) -> Outcome {
        f.div(e, f.reduce_keeping(ReduceOp::Sum, e, &[axis])?)
    }
    let spellings: [Spelling; 4] = [
        |f, x| normalized(f, weights(f, x, 1)?, 1),
        |f, x| f.mul(f.div(1.0, f.reduce_keeping(ReduceOp::Sum, weights(f, x, 2)?, &[2])?)?, weights(f, x, 2)?),
        |f, x| normalized(f, weights(f, x, 1)?, 2),
        |f, x| normalized(f, f.unary(Exp, x)?, 2),
    ];
    assert_eq!(spellings.map(|spelling| rows_become("softmax", spelling)), [true, true, false, false]);
}

#[test]
fn gelu_in_any_spelling_is_an_epilogue() {
    let spellings: [Spelling; 3] = [
        |f, x| f.mul(f.mul(x, f.add(f.unary(Erf, f.div(x, 2f64.sqrt())?)?, 1.0)?)?, 0.5),
        |f, x| f.mul(f.mul(0.5, x)?, f.sub(1.0, f.unary(Erf, f.mul(x, -(0.5f64.sqrt()))?)?)?),
        |f, x| {
            let inner = f.mul(f.add(x, f.mul(f.pow(x, 3.0)?, 0.044715)?)?, 0.797_884_6)?;
            f.mul(f.mul(x, 0.5)?, f.add(f.unary(Tanh, inner)?, 1.0)?)
        },
    ];
    for gelu in spellings {
        let module = module(&[floats(&[2, 5, 8])], |f, x| {
            let product = f.matmul(x[0], f.constant(noise(&[8, 20], 2))?)?;
            Ok(vec![gelu(f, f.add(product, f.constant(noise(&[20], 3))?)?)?])
        });
        assert_agrees(&module, &[noise(&[2, 5, 8], 1)]);
        let compiled = compile(&module, &CompileOptions::new(Target::host().unwrap())).unwrap();
        assert_eq!(compiled.image().functions[0].kernels.len(), 1);
    }
}

/// Gives the outputs from the scores, the values, a bias and a mask.
type Rest = fn(&FunctionBuilder, [Value; 4]) -> Result<Vec<Value>, GraphError>;

/// Two batches of three heads. The mask hides all of the first query's keys.
fn attention_is_found([queries, keys, depth, features]: [usize; 4], rest: Rest) -> bool {
    let mask =
        Tensor::from_fn(TensorType::new(ElementType::Bool, [queries, keys]), |at| (at >= keys && at % 3 != 1).into());
    let inputs = [
        noise(&[2, queries, 3, depth], 1),
        noise(&[2, keys, 3, depth], 2),
        noise(&[2, keys, 3, features], 3),
        noise(&[2, 1, 1, keys], 4),
        mask.unwrap(),
    ];
    let module = module(&inputs.clone().map(|input| input.ty().clone()), |f, x| {
        let queries = f.transpose(x[0], &[0, 2, 1, 3])?;
        let keys = f.transpose(x[1], &[0, 2, 3, 1])?;
        let scores = f.matmul(f.mul(queries, 0.7)?, f.div(keys, 1.5)?)?;
        rest(f, [scores, f.transpose(x[2], &[0, 2, 1, 3])?, x[3], x[4]])
    });
    becomes("attention", &module, &inputs)
}

#[test]
fn each_spelling_of_attention_is_found_at_awkward_sizes() {
    let spellings: [Rest; 6] = [
        |f, [scores, values, ..]| Ok(vec![f.matmul(f.softmax(scores, 3)?, values)?]),
        |f, [scores, values, bias, mask]| {
            let scores = f.add(bias, f.select(mask, f.div(scores, 3.0)?, f32::MIN)?)?;
            let heads = f.transpose(f.matmul(f.softmax(scores, 3)?, values)?, &[0, 2, 1, 3])?;
            Ok(vec![f.unary(Tanh, f.reshape(heads, &[2, f.shape(heads).room()[1], 3 * f.shape(heads).room()[3]])?)?])
        },
        |f, [scores, values, bias, mask]| {
            let weights = f.softmax(f.select(f.unary(Not, mask)?, f32::NEG_INFINITY, f.sub(scores, bias)?)?, 3)?;
            Ok(vec![f.matmul(f.select(f.unary(Not, f.equal(weights, weights)?)?, 0.0, weights)?, values)?])
        },
        |f, [scores, values, bias, mask]| {
            let scores = f.select(f.less(bias, 0.0)?, bias, f.select(mask, scores, f32::NEG_INFINITY)?)?;
            Ok(vec![f.add(f.matmul(f.softmax(scores, 3)?, values)?, 1.0)?])
        },
        |f, [scores, values, bias, _]| {
            let merged = |x: Value| f.reshape(x, [&[6], &f.shape(x).room()[2..]].concat());
            Ok(vec![f.matmul(f.softmax(merged(f.add(scores, bias)?)?, 2)?, merged(values)?)?])
        },
        |f, [scores, values, bias, mask]| {
            let scores = f.div(f.select(mask, f.add(scores, bias)?, -2.0)?, 3.0)?;
            Ok(vec![f.matmul(f.softmax(f.add(scores, bias)?, 3)?, values)?])
        },
    ];
    for sizes in [[2, 17, 3, 5], [19, 19, 17, 18], [37, 71, 9, 33], [300, 5, 4, 16]] {
        assert_eq!(spellings.map(|rest| attention_is_found(sizes, rest)), [true; 6], "{sizes:?}");
    }
    for sizes in [[1, 40, 16, 16], [3, 1, 1, 1]] {
        spellings.into_iter().for_each(|rest| _ = attention_is_found(sizes, rest));
    }
}

#[test]
fn lookalikes_of_attention_are_left() {
    let lookalikes: [Rest; 5] = [
        |f, [scores, values, ..]| Ok(vec![f.matmul(f.softmax(scores, 2)?, values)?]),
        |f, [scores, values, ..]| Ok(vec![f.matmul(f.transpose(f.softmax(scores, 3)?, &[0, 1, 3, 2])?, values)?]),
        |f, [scores, values, ..]| Ok(vec![f.matmul(f.softmax(scores, 3)?, values)?, f.softmax(scores, 3)?]),
        |f, [scores, values, bias, _]| Ok(vec![f.matmul(f.softmax(f.sub(bias, scores)?, 3)?, values)?]),
        |f, [scores, values, _, mask]| {
            let weights = f.softmax(f.select(mask, scores, f32::NEG_INFINITY)?, 3)?;
            Ok(vec![f.matmul(f.select(f.equal(weights, weights)?, weights, 1.0)?, values)?])
        },
    ];
    assert_eq!(lookalikes.map(|rest| attention_is_found([7; 4], rest)), [false; 5]);
}

#[test]
fn functions_for_several_sizes_store_their_weights_once() {
    let mut module = Module::new();
    let weights = module.add_constant("weights", noise(&[64, 256], 1));
    for rows in [1, 7, 128] {
        let mut f = module.function(&format!("rows_{rows}"));
        let x = f.input("x", floats(&[rows, 64])).unwrap();
        f.output("y", f.matmul(x, f.load(weights).unwrap()).unwrap()).unwrap();
        f.finish().unwrap();
    }
    for target in crate::support::levels() {
        let compiled = compile(&module, &CompileOptions::new(target)).unwrap();
        assert_eq!(compiled.image().weights.len(), crate::support::stamped(4 * 64 * 256));
    }
    assert_agrees(&module, &[noise(&[1, 64], 2)]);
}

#[test]
fn a_mean_of_integers_does_not_wrap() {
    for (element, value, count) in [(ElementType::I32, 1 << 30, 4), (ElementType::U8, 200, 256)] {
        let input = Tensor::from_fn(TensorType::new(element, [count]), |_| value.into()).unwrap();
        let module = module(&[input.ty().clone()], |f, x| Ok(vec![f.mean_keeping(x[0], &[0])?]));
        let mean = castnet::interpret(&module.functions()[0], std::slice::from_ref(&input)).unwrap().remove(0);
        assert_eq!(mean.scalars().collect::<Vec<_>>(), [value.into()]);
        assert_agrees(&module, &[input]);
    }
}

#[test]
fn windows_with_a_wide_border_read_a_padded_copy() {
    let window = [WindowAxis { padding: [50, 37], ..WindowAxis::new(60) }];
    let module = module(&[floats(&[1, 3, 20])], |f, x| {
        let filter = f.constant(noise(&[5, 3, 60], 1))?;
        Ok(vec![f.conv(x[0], filter, &window, 1)?, f.pool(ReduceOp::Max, x[0], &window)?])
    });
    assert_agrees(&module, &[noise(&[1, 3, 20], 0)]);
}
