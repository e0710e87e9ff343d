//! The most arithmetic that this machine does in a second, to set each kernel's against.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::Result;
use castnet::runtime::CpuBackend;
use castnet::stub::{KernelInfo, Level, Model};
use castnet::{CompileOptions, ElementType, Module, Precision, Target, Tensor, TensorType, compile};

use super::inputs::Named;
use super::profile::{MOST_SAMPLES, Samples, measure};
use super::runner::Runner;
use crate::graph::Op;

/// The rows, columns and depth of a product that fills the tiles of any level, and stays in the cache.
const SHAPE: [usize; 3] = [84, 64, 512];
const DURATION: Duration = Duration::from_millis(30);

/// GFLOP/s, by the type that is multiplied.
pub struct Peaks(HashMap<ElementType, f64>);

impl Peaks {
    /// Those that some `kernels` of a `level` need, for so many threads.
    pub fn measure(kernels: &[KernelInfo], level: Level, threads: usize) -> Result<Self> {
        let mut peaks = HashMap::new();
        for element in kernels.iter().map(multiplied) {
            if let Entry::Vacant(entry) = peaks.entry(element) {
                entry.insert(of_one_thread(element, level)? * threads as f64);
            }
        }
        Ok(Self(peaks))
    }

    pub fn of(&self, kernel: &KernelInfo) -> f64 {
        self.0[&multiplied(kernel)]
    }
}

/// The type whose peak counts for a kernel. Only products have the instructions for narrow ones.
fn multiplied(kernel: &KernelInfo) -> ElementType {
    match kernel.name.split(' ').next().and_then(|kind| kind.split_once('_')) {
        Some((_, "bf16")) => ElementType::BF16,
        Some(("matmul" | "conv" | "winograd", "int8")) => ElementType::I8,
        _ => ElementType::F32,
    }
}

fn of_one_thread(element: ElementType, level: Level) -> Result<f64> {
    let [rows, columns, depth] = SHAPE;
    let [left, right] =
        if element == ElementType::I8 { [ElementType::U8, element] } else { [element, ElementType::F32] };
    let mut module = Module::new();
    let mut f = module.function("peak");
    let x = f.input("x", TensorType::new(left, [rows, depth]))?;
    let weights =
        f.constant(Tensor::from_fn(TensorType::new(right, [depth, columns]), |i| (i as i64 % 127).into())?)?;
    let x = if element == ElementType::BF16 { f.cast(x, right)? } else { x };
    f.output("y", f.apply(Op::Dot, &[x, weights])?)?;
    f.finish()?;
    let mut options = CompileOptions::new(Target::new(None, Some(level.name))?);
    options.winograd = false;
    options.precision = if element == ElementType::BF16 { Precision::Bf16 } else { Precision::F32 };
    let model = Model::from_image(compile(&module, &options)?.into_image())?;
    let runner = Runner::choose(CpuBackend::host()?.load(&model)?, &Named::new())?;
    let mut context = runner.bind(&runner.arguments(&Named::new())?)?;
    let times = Samples::new(measure(DURATION, MOST_SAMPLES, || runner.time(&mut context))?);
    Ok((2 * rows * columns * depth) as f64 / times.percentile(10) / 1e3)
}
