//! The matmul against the core's peak, for AVX2 and AVX-512, on shapes from real models. The two take turns, and each
//! figure is the best over the rounds.
//!
//! ```text
//! cargo bench --bench matmul
//! ```

use std::time::Instant;

use castnet::stub::{Input, Model, Output};
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType, compile};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
/// Runs multiply-adds that wait for nothing, and returns the arithmetic operations that it did.
type Peak = fn() -> f64;

/// Rows, columns and depth.
const SHAPES: [[usize; 3]; 6] =
    [[3136, 256, 64], [196, 1024, 256], [49, 512, 2048], [128, 1536, 384], [197, 768, 3072], [1500, 384, 384]];
const ROUNDS: usize = 200;

/// The processor levels that this machine has.
#[cfg(target_arch = "x86_64")]
fn levels() -> Vec<(&'static str, Peak)> {
    const PASSES: usize = 200_000;
    macro_rules! peak {
        ($register:literal, $lanes:literal) => {
            || {
                // SAFETY: the processor has these registers, and a call of the C ABI may change all of them.
                unsafe {
                    std::arch::asm!(
                        "vzeroall",
                        "2:",
                        ".irp sum, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13",
                        concat!("vfmadd231ps ", $register, "\\sum, ", $register, "0, ", $register, "1"),
                        ".endr",
                        "dec rcx",
                        "jnz 2b",
                        "vzeroupper",
                        inout("rcx") PASSES => _,
                        clobber_abi("sysv64"),
                    );
                }
                (PASSES * 12 * 2 * $lanes) as f64
            }
        };
    }
    let all: [(bool, &str, Peak); 2] = [
        (is_x86_feature_detected!("fma"), "x86-64-v3", peak!("ymm", 8)),
        (is_x86_feature_detected!("avx512f"), "x86-64-v4", peak!("zmm", 16)),
    ];
    all.into_iter().filter_map(|(is_present, cpu, peak)| is_present.then_some((cpu, peak))).collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn levels() -> Vec<(&'static str, Peak)> {
    Vec::new()
}

fn product([rows, columns, depth]: [usize; 3], cpu: &str) -> Result<Model> {
    let floats = |shape: [usize; 2]| TensorType::new(ElementType::F32, shape);
    let mut module = Module::new();
    let mut f = module.function("product");
    let x = f.input("x", floats([rows, depth]))?;
    let weights = f.constant(Tensor::from_fn(floats([depth, columns]), |i| (i as f64).sin().into())?)?;
    f.output("y", f.matmul(x, weights)?)?;
    f.finish()?;
    Ok(Model::from_image(compile(&module, &CompileOptions::new(Target::new(None, Some(cpu))?))?.into_image())?)
}

/// The GFLOP/s of `work`, which returns its arithmetic operations.
fn rate(work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let start = Instant::now();
    Ok(work()? / start.elapsed().as_secs_f64() / 1e9)
}

/// `count` elements that begin on a cache line, as tensors in the workspace do.
fn aligned(store: &mut Vec<f32>, count: usize) -> &mut [f32] {
    store.resize(count + 16, 0.5);
    let start = store.as_ptr().align_offset(64);
    &mut store[start..start + count]
}

fn main() -> Result<()> {
    if levels().is_empty() {
        return Err("this benchmark needs an x86-64 processor with AVX2".into());
    }
    println!("| Processor | Rows, columns, depth | GFLOP/s | Peak | Share |\n| --- | --- | ---: | ---: | ---: |");
    for (cpu, peak) in levels() {
        for shape @ [rows, columns, depth] in SHAPES {
            let model = product(shape, cpu)?;
            let mut session = model.session(&model.functions()[0])?;
            let mut stores = (Vec::new(), Vec::new());
            let x = aligned(&mut stores.0, rows * depth);
            let y = aligned(&mut stores.1, rows * columns);
            let mut best = 0.0_f64;
            let mut most = 0.0_f64;
            for _ in 0..ROUNDS {
                most = most.max(rate(|| Ok(peak()))?);
                best = best.max(rate(|| {
                    session.run(&[Input::from(&*x)], &mut [Output::from(&mut *y)])?;
                    Ok((2 * rows * columns * depth) as f64)
                })?);
            }
            println!("| {cpu} | {rows}, {columns}, {depth} | {best:.0} | {most:.0} | {:.0}% |", 100.0 * best / most);
        }
    }
    Ok(())
}
