//! Each rewrite happens where it should, and not where it would change the answer or repeat work.

use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, ScalarOp, Value, WindowAxis};
use castnet::{CompileOptions, ElementType, Module, Target, compile, optimize};

use crate::support::{assert_agrees, floats, module, noise};

const IMAGE: [usize; 4] = [1, 4, 6, 6];

/// The kinds of kernel that a function of one image launches. Its answer is checked on the way.
fn kernels(build: impl FnOnce(&FunctionBuilder, Value) -> Result<Vec<Value>, GraphError>) -> (Module, Vec<String>) {
    let module = module(&[floats(&IMAGE)], |b, inputs| build(b, inputs[0]));
    assert_agrees(&module, &[noise(&IMAGE, 1)]);
    let image = compile(&module, &CompileOptions::new(Target::host().unwrap())).unwrap().into_image();
    let kinds = image.functions[0].kernels.iter().map(|kernel| kernel.name.split(' ').next().unwrap().to_owned());
    (optimize(&module).unwrap(), kinds.collect())
}

fn count(module: &Module, text: &str) -> usize {
    module.to_string().matches(text).count()
}

fn conv(b: &FunctionBuilder, x: Value) -> Result<Value, GraphError> {
    b.conv(x, b.constant(noise(&[4, 4, 3, 3], 2))?, &[WindowAxis::new(3); 2], 1)
}

fn batch_norm(b: &FunctionBuilder, x: Value) -> Result<Value, GraphError> {
    let channels = |seed| b.broadcast_along(b.constant(noise(&[4], seed))?, 1, b.shape(x));
    b.add(b.mul(x, channels(3)?)?, channels(4)?)
}

#[test]
fn batch_norms_fold_into_the_weights_and_one_bias() {
    let (module, _) = kernels(|b, x| Ok(vec![batch_norm(b, batch_norm(b, conv(b, x)?)?)?]));
    assert_eq!([count(&module, "Mul"), count(&module, "Add"), count(&module, "= conv")], [0, 1, 1], "{module}");
}

#[test]
fn a_scale_folds_through_the_reshape_of_a_matmul() {
    let (module, kernels) =
        kernels(|b, x| Ok(vec![b.div(b.add(b.matmul(x, b.constant(noise(&[6, 5], 2))?)?, 0.5)?, 3.0)?]));
    assert_eq!(count(&module, "Div"), 0, "{module}");
    assert_eq!(kernels, ["matmul"]);
}

#[test]
fn a_scale_stays_after_an_activation_or_a_shared_product() {
    let (module, _) = kernels(|b, x| Ok(vec![batch_norm(b, b.max(conv(b, x)?, 0.0)?)?]));
    assert_eq!(count(&module, "Mul"), 1, "{module}");
    let (module, _) = kernels(|b, x| Ok(vec![batch_norm(b, b.add(conv(b, x)?, 1.0)?)?, conv(b, x)?]));
    assert_eq!([count(&module, "Mul"), count(&module, "= conv")], [1, 1], "{module}");
}

#[test]
fn an_infinite_scale_stays_out_of_the_weights() {
    let (module, _) =
        kernels(|b, x| Ok(vec![b.mul(conv(b, x)?, f32::INFINITY)?, b.div(conv(b, b.add(x, 1.0)?)?, 0.0)?]));
    assert_eq!([count(&module, "Mul"), count(&module, "Div")], [1, 1], "{module}");
}

#[test]
fn padding_joins_a_window_only_if_it_holds_what_the_window_would_use() {
    let border = [[0, 0], [0, 0], [1, 2], [0, 1]];
    let (module, _) = kernels(|b, x| Ok(vec![conv(b, b.pad(x, &border, 0.0)?)?]));
    assert_eq!(count(&module, "[3 pad 1+2, 3 pad 0+1]"), 1, "{module}");
    let (module, _) =
        kernels(|b, x| Ok(vec![b.pool(ReduceOp::Max, b.pad(x, &border, 0.0)?, &[WindowAxis::new(2); 2])?]));
    assert_eq!(count(&module, " pad "), 0, "{module}");
}

#[test]
fn constants_fold_without_storing_a_broadcast() {
    let (module, _) = kernels(|b, x| {
        let wide = b.broadcast(b.constant(noise(&[6], 2))?, &IMAGE)?;
        Ok(vec![b.add(x, b.unary(ScalarOp::Exp, b.mul(wide, 2.0)?)?)?])
    });
    assert_eq!([count(&module, "= constant"), count(&module, "= map")], [1, 1], "{module}");
    assert_eq!(count(&module, "}: f32[1, 1, 1, 6]"), 1, "{module}");
}

#[test]
fn identities_common_subexpressions_and_dead_code_go() {
    let (module, _) = kernels(|b, x| {
        let _dead = conv(b, x)?;
        let same = b.cast(b.cast(b.add(b.mul(x, 1.0)?, 0.0)?, ElementType::F64)?, ElementType::F32)?;
        Ok(vec![b.add(b.unary(ScalarOp::Tanh, x)?, b.unary(ScalarOp::Tanh, same)?)?])
    });
    assert_eq!([count(&module, "= map"), count(&module, "= conv")], [2, 0], "{module}");
}

#[test]
fn a_residual_block_is_its_convolutions_alone() {
    let (_, kernels) = kernels(|b, x| {
        let same = |x| conv(b, b.pad(x, &[[0, 0], [0, 0], [1, 1], [1, 1]], 0.0)?);
        let first = b.max(batch_norm(b, same(x)?)?, 0.0)?;
        let second = b.max(b.add(batch_norm(b, same(first)?)?, first)?, 0.0)?;
        Ok(vec![b.mean_keeping(b.concat(&[first, second], 1)?, &[2, 3])?])
    });
    assert_eq!(kernels, ["conv", "conv", "reduce"]);
}
