//! What the compiler writes, as text: one small kernel of each kind for each number of lanes, and the manual's worked
//! example. `UPDATE_EXPECT=1 cargo test golden` writes them again.

use std::collections::BTreeSet;

use castnet::ElementType::{F16, F32, I8, I32};
use castnet::graph::{FunctionBuilder, GraphError, Normalization, Order, ReduceOp, Value, WindowAxis};
use castnet::{CompileOptions, Module, Precision, Target, Tensor, TensorType, compile};
use expect_test::expect_file;

use crate::differential::KERNELS;
use crate::support::{floats, module, noise};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const X86_64: &str = "x86_64-unknown-linux-gnu";

/// One machine for each number of lanes.
const MACHINES: [(usize, &str, &str); 4] = [
    (1, "riscv64gc-unknown-linux-gnu", "rv64gc"),
    (4, X86_64, "x86-64-v2"),
    (8, X86_64, "x86-64-v3"),
    (16, X86_64, "x86-64-v4+vnni"),
];

type Made = Result<Value, GraphError>;
type Build = fn(&FunctionBuilder, Value) -> Made;

fn dump(module: &Module, triple: &str, cpu: &str, stage: &str) -> String {
    let mut options = CompileOptions::new(Target::new(Some(triple), Some(cpu)).unwrap());
    options.dumps = vec![stage.parse().unwrap()];
    compile(module, &options).unwrap().dumps()[0].1.clone()
}

/// The first paragraph of a dump that begins with `start`.
fn paragraph<'a>(dump: &'a str, start: &str) -> Option<&'a str> {
    dump.split("\n\n").map(str::trim).find(|text| text.starts_with(start))
}

/// Weights of the type that goes with `x`, and both as the operands of a product.
fn operands(f: &FunctionBuilder, x: Value, shape: &[usize]) -> Result<[Value; 2], GraphError> {
    if f.element(x) == F32 {
        return Ok([x, f.constant(noise(shape, 0))?]);
    }
    let weights = Tensor::from_fn(TensorType::new(I8, shape), |at| (at as i32 % 7 - 3).into())?;
    Ok([f.cast(x, I32)?, f.cast(f.constant(weights)?, I32)?])
}

fn product(f: &FunctionBuilder, x: Value) -> Made {
    let [x, weights] = operands(f, x, &[8, 20])?;
    f.matmul(x, weights)
}

/// `op` on an image whose channels are innermost.
fn on_pixels(f: &FunctionBuilder, x: Value, op: impl Fn(Value) -> Made) -> Made {
    f.transpose(op(f.transpose(x, &[0, 3, 1, 2])?)?, &[0, 2, 3, 1])
}

fn conv(f: &FunctionBuilder, x: Value, filter: [usize; 4], groups: usize) -> Made {
    on_pixels(f, x, |x| {
        let [x, weights] = operands(f, x, &filter)?;
        f.conv(x, weights, &[filter[2], filter[3]].map(WindowAxis::new), groups)
    })
}

fn pool(f: &FunctionBuilder, x: Value) -> Made {
    on_pixels(f, x, |x| f.pool(ReduceOp::Max, x, &[1, 2].map(WindowAxis::new)))
}

fn attention(f: &FunctionBuilder, x: Value) -> Made {
    let scores = f.mul(f.matmul(x, f.transpose(x, &[0, 2, 1])?)?, 0.5)?;
    f.matmul(f.softmax(scores, 2)?, x)
}

/// A module that needs a kernel of this kind.
fn example(kind: &str) -> Module {
    let (shape, build): (&[usize], Build) = match kind.trim_end_matches("_int8") {
        "attention" => (&[1, 2, 4], attention),
        "conv" => (&[1, 2, 3, 4], |f, x| conv(f, x, [4, 4, 2, 2], 1)),
        "copy" => (&[20, 5], |f, x| f.transpose(x, &[1, 0])),
        "cumulate" => (&[3, 20], |f, x| f.cumulate(ReduceOp::Sum, x, 0)),
        "depthwise" => (&[1, 2, 3, 20], |f, x| conv(f, x, [20, 1, 2, 2], 20)),
        "map" => (&[20], |f, x| f.max(f.mul(x, x)?, 0.5)),
        "matmul" => (&[2, 8], product),
        "normalize" => (&[2, 20], |f, x| f.normalize(Normalization::Standard, x, 1, 1e-5)),
        "pool" => (&[1, 1, 3, 20], pool),
        "reduce" => (&[2, 20], |f, x| f.reduce(ReduceOp::Sum, x, &[1])),
        "softmax" => (&[2, 20], |f, x| f.softmax(x, 1)),
        "sort" => (&[20], |f, x| f.argsort(x, 0, Order::Descending)),
        "widen" => (&[1, 1, 2, 20], |f, x| {
            let filter = f.widen(f.constant(noise(&[20, 1, 1, 2], 0).converted(F16)?)?)?;
            on_pixels(f, x, |x| f.conv(x, filter, &[1, 2].map(WindowAxis::new), 20))
        }),
        "winograd" => (&[1, 4, 66, 32], |f, x| conv(f, x, [48, 32, 3, 3], 1)),
        _ => panic!("{kind} has no example"),
    };
    let element = if kind.ends_with("_int8") { I8 } else { F32 };
    module(&[TensorType::new(element, shape)], |f, x| Ok(vec![build(f, x[0])?]))
}

#[test]
fn each_kind_of_kernel_keeps_its_text() {
    let mut absent = BTreeSet::new();
    for &kind in KERNELS {
        let module = example(kind);
        for (lanes, triple, cpu) in MACHINES {
            // With an instruction that multiplies four bytes, the method does not pay.
            let cpu = if kind == "winograd_int8" { cpu.trim_end_matches("+vnni") } else { cpu };
            match paragraph(&dump(&module, triple, cpu, "kernels"), &format!("kernel {kind}_")) {
                Some(text) => {
                    expect_file![format!("{ROOT}/tests/golden/{kind}.{lanes}.txt")].assert_eq(&format!("{text}\n"))
                }
                None => _ = absent.insert((kind, lanes)),
            }
        }
    }
    assert_eq!(absent, [("winograd", 1), ("winograd_int8", 1)].into());
}

#[test]
fn so_does_each_that_only_one_level_has() {
    let deep = |rows, depth, columns| {
        module(&[floats(&[rows, depth])], |f, x| Ok(vec![f.matmul(x[0], f.constant(noise(&[depth, columns], 0))?)?]))
    };
    for (kind, precision, module) in [
        ("attention_bf16", Precision::Bf16, module(&[floats(&[1, 8, 2])], |f, x| Ok(vec![attention(f, x[0])?]))),
        ("balance", Precision::F32, deep(24, 192, 192)),
        ("matmul_bf16", Precision::Bf16, deep(2, 16, 20)),
        ("matmul_crossed", Precision::F32, deep(24, 192, 192)),
    ] {
        let mut options = CompileOptions::new(Target::new(Some(X86_64), Some("x86-64-v4+zen5")).unwrap());
        (options.precision, options.dumps) = (precision, vec!["kernels".parse().unwrap()]);
        let compiled = compile(&module, &options).unwrap();
        let text = paragraph(&compiled.dumps()[0].1, &format!("kernel {kind}_")).unwrap();
        expect_file![format!("{ROOT}/tests/golden/{kind}.16.txt")].assert_eq(&format!("{text}\n"));
    }
}

/// A convolution, a scale, a bias and a ReLU.
fn worked_example() -> Module {
    module(&[floats(&[1, 1, 2, 3])], |f, x| {
        let weights = |shape: &[usize]| f.constant(Tensor::from_fn(floats(shape), |at| (at as f32).into())?);
        let sums = f.conv(x[0], weights(&[8, 1, 2, 2])?, &[WindowAxis::new(2); 2], 1)?;
        Ok(vec![f.max(f.add(f.mul(sums, 0.5)?, weights(&[8, 1, 1])?)?, 0.0)?])
    })
}

/// A block that opens with `text dump STAGE` holds that stage, or its paragraph that begins with the words that follow.
#[test]
fn the_manual_follows_a_convolution_through_real_dumps() {
    const OPENING: &str = "```text dump ";
    let path = format!("{ROOT}/docs/architecture.md");
    let module = worked_example();
    let old = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let mut parts = old.split(OPENING);
    let mut page = parts.next().unwrap().to_owned();
    for part in parts {
        let (words, rest) = part.split_once('\n').unwrap();
        let (stage, start) = words.split_once(' ').unwrap_or((words, ""));
        let dump = dump(&module, X86_64, "x86-64-v3", stage);
        let text = paragraph(&dump, start).unwrap_or_else(|| panic!("{stage} has no {start:?}:\n{dump}"));
        page += &format!("{OPENING}{words}\n{text}\n{}", &rest[rest.find("```").unwrap()..]);
    }
    assert!(page.matches(OPENING).count() >= 5);
    expect_file![path].assert_eq(&page);
}
