//! Which constants are trained, and what is refused.

use castnet::ElementType::{Bool, F16, F32, I8, I32};
use castnet::graph::{Builder, GraphError, Iteration, ScalarOp, Value};
use castnet::train::{Loss, Optimizer, TrainOptions, differentiate};
use castnet::{Module, Tensor};

use crate::support::{floats, noise};

pub type Made = Result<Value, GraphError>;

/// A function `main` from the `f32` input `x` and these constants to the output `y`.
pub fn model(
    shape: &[usize],
    constants: &[(&str, Tensor)],
    build: impl Fn(&Builder, Value, &[Value]) -> Made,
) -> Module {
    let mut module = Module::new();
    let constants: Vec<_> = constants.iter().map(|(name, tensor)| module.add_constant(name, tensor.clone())).collect();
    let mut f = module.function("main");
    let x = f.input("x", floats(shape)).unwrap();
    let constants: Vec<Value> = constants.into_iter().map(|constant| f.load(constant).unwrap()).collect();
    f.output("y", build(&f, x, &constants).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

/// The names of the weights in order, or the error.
fn trained(module: &Module, frozen: &[&str]) -> String {
    let mut options = TrainOptions::new(Loss::Output, Optimizer::ADAM);
    options.frozen = frozen.iter().map(|&pattern| pattern.to_owned()).collect();
    differentiate(module, &options).map_or_else(
        |error| error.to_string(),
        |training| {
            let mut names: Vec<_> = training.weights.into_iter().map(|weight| weight.name).collect();
            names.sort();
            names.join(" ")
        },
    )
}

#[test]
fn what_is_not_a_weight_is_not_trained() {
    let constants = [
        ("mean", noise(&[2], 1)),
        ("variance", Tensor::vector(&[1.0f32, 2.0])),
        ("epsilon", Tensor::vector(&[1e-5f32])),
        ("gain", Tensor::vector(&[1.0f32, 1.0])),
        ("scale", Tensor::scalar(F32, 0.5)),
        ("huge mask", Tensor::vector(&[0.0f32, -1e4])),
        ("binary mask", Tensor::vector(&[0.0f32, 1.0])),
        ("quantized", Tensor::new([2, 2], &[1i8, 2, 3, 4]).unwrap()),
        ("quantization scale", noise(&[2], 2)),
        ("gates", Tensor::vector(&[0.0f32, 1.0])),
    ];
    let module = model(&[3, 2], &constants, |b, x, c| {
        let x = b.div(b.sub(x, c[0])?, b.unary(ScalarOp::Sqrt, b.add(c[1], c[2])?)?)?;
        let x = b.mul(b.add(b.mul(b.mul(x, c[3])?, c[4])?, c[5])?, c[6])?;
        b.add(b.matmul(x, b.dequantize(c[7], c[8], b.scalar(I8, 1)?)?)?, c[9])
    });
    assert_eq!(trained(&module, &[]), "gain gates");
}

#[test]
fn huge_clamped_and_squared_weights_are_trained() {
    let constants = [
        ("w", Tensor::new([2, 2], &[1.0f32, 2.0, 3e4, 4.0]).unwrap()),
        ("price", Tensor::vector(&[2e5f32, 7.0])),
        ("clamped", noise(&[2], 1)),
        ("squared", noise(&[2], 2)),
        ("bound", noise(&[2], 3)),
    ];
    let module = model(&[3, 2], &constants, |b, x, c| {
        let x = b.mul(b.add(b.matmul(x, c[0])?, c[1])?, b.min(c[2], 4)?)?;
        b.max(b.mul(x, b.pow(c[3], 2)?)?, c[4])
    });
    assert_eq!(trained(&module, &[]), "clamped price squared w");
}

#[test]
fn a_bias_of_one_element_is_a_weight() {
    for element in [F32, F16] {
        let constants =
            [("w", noise(&[2, 1], 1)), ("b", noise(&[1], 2))].map(|(name, x)| (name, x.converted(element).unwrap()));
        let module = model(&[3, 2], &constants, |b, x, c| b.add(b.matmul(b.cast(x, element)?, c[0])?, c[1]));
        assert_eq!(trained(&module, &[]), "b w");
    }
}

#[test]
fn patterns_freeze_weights_and_must_match() {
    let constants = ["a.weight", "a.bias", "b.weight"].map(|name| (name, noise(&[2], 1)));
    let module = model(&[2], &constants, |b, x, c| b.mul(b.add(b.mul(x, c[0])?, c[1])?, c[2]));
    assert_eq!(trained(&module, &["a.*"]), "b.weight");
    assert_eq!(trained(&module, &["?.weight"]), "a.bias");
    assert_eq!(trained(&module, &["a.bias", "a"]), "no tensor of the model matches \"a\"");
    assert_eq!(trained(&module, &["*"]), "the model has no weights left to train");
}

#[test]
fn what_has_no_gradient_is_named_even_inside_a_region() {
    type Blocker = fn(&Builder, Value) -> Made;
    fn rounded(b: &Builder, x: Value) -> Made {
        b.set_layer("culprit");
        let y = b.unary(ScalarOp::Round, x);
        b.set_layer("other");
        y
    }
    let blockers: [(&str, Blocker); 4] = [
        ("Round in \"culprit\"", rounded),
        ("Cast(I32)", |b, x| b.cast(b.cast(x, I32)?, F32)),
        ("Round in \"culprit\"", |b, x| {
            let side = || rounded(b, x).map(|y| vec![y, x]);
            Ok(b.branch(b.scalar(Bool, true)?, side, side)?[0])
        }),
        ("Round in \"culprit\"", |b, x| {
            let proceed = b.scalar(Bool, true)?;
            let zeros = b.full(b.ty(x), 0)?;
            let pass = |_, old: &[Value]| {
                rounded(b, old[1]).map(|y| Iteration { proceed, carried: vec![y, x], stacked: vec![] })
            };
            Ok(b.repeat(3, proceed, &[zeros, zeros], pass)?[0])
        }),
    ];
    for (culprit, blocker) in blockers {
        let constants = [("early", noise(&[2], 1)), ("late", noise(&[2], 2))];
        let module = model(&[2], &constants, |b, x, c| b.add(blocker(b, b.mul(x, c[0])?)?, c[1]));
        let error = trained(&module, &[]);
        assert!(error.contains("the weight \"early\"") && error.contains(culprit), "{error}");
        assert_eq!(trained(&module, &["early"]), "late");
    }
}
