//! Random valid graphs give the same answer in the interpreter, after optimization, and as native code at each
//! processor level, on one thread and on several.
//!
//! `CASTNET_SEEDS=1000..50000` runs other seeds than the usual ones. With `--nocapture` each is printed before it runs,
//! which finds the one that touches a guard page.

mod generate;
pub mod guarded;
mod open;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use castnet::stub::{Model, ThreadPool};
use castnet::{CompileOptions, Goal, Precision, Tensor, compile, interpret, optimize};
pub use generate::{Case, Form, generate, generate_open};
use guarded::Side;

use crate::support::{at_each_level, levels, mismatch, portable};

/// The processor levels that each graph is compiled for. They take turns.
const LEVELS_EACH: usize = 2;
/// The kinds of kernel that the usual seeds must reach.
pub const KERNELS: &[&str] = &[
    "attention",
    "conv",
    "conv_int8",
    "copy",
    "cumulate",
    "depthwise",
    "depthwise_int8",
    "map",
    "matmul",
    "matmul_int8",
    "normalize",
    "pool",
    "pool_int8",
    "reduce",
    "softmax",
    "sort",
    "widen",
    "winograd",
    "winograd_int8",
];

type Counts = BTreeMap<String, usize>;

fn count<'a>(counts: &mut Counts, words: impl IntoIterator<Item = &'a str>) {
    words.into_iter().for_each(|word| *counts.entry(word.to_owned()).or_default() += 1);
}

fn compare(what: &str, case: &Case, found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(found.len(), expected.len());
    for (output, ((found, expected), &tolerance)) in found.iter().zip(expected).zip(&case.tolerances).enumerate() {
        if let Some(problem) = mismatch(found, expected, tolerance) {
            panic!("{what}: output {output}: {problem}");
        }
    }
}

fn check(seed: u64, case: &Case, pool: &ThreadPool, kernels: &mut Counts) {
    let expected = interpret(&case.module.functions()[0], &case.inputs).unwrap();
    let optimized = interpret(&optimize(&case.module).unwrap().functions()[0], &case.inputs).unwrap();
    compare("optimized", case, &optimized, &expected);
    let mut levels = levels();
    fastrand::Rng::with_seed(seed).shuffle(&mut levels);
    for target in levels.into_iter().take(LEVELS_EACH) {
        check_code(seed, case, &expected, CompileOptions::new(target), pool, kernels);
    }
}

/// Checks each level of the code that this machine can run.
fn check_code(
    seed: u64,
    case: &Case,
    expected: &[Tensor],
    mut options: CompileOptions,
    pool: &ThreadPool,
    kernels: &mut Counts,
) {
    options.optimize = !seed.is_multiple_of(5);
    let image = compile(&case.module, &options).unwrap().into_image();
    for model in at_each_level(&Model::from_image(image.clone()).unwrap()) {
        count(kernels, model.functions()[0].kernels.iter().filter_map(|kernel| kernel.name.split(' ').next()));
        let run = |pool, side| guarded::run(&model, &image.weights, &case.inputs, pool, side);
        let found = run(None, Side::End);
        compare(&format!("seed {seed} at {} of {:?}", model.level(), options.target), case, &found, expected);
        assert!(run(Some(pool), Side::Start) == found, "threads change the result");
    }
}

/// The seeds that `CASTNET_SEEDS` names, or else the `usual` ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("CASTNET_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_graphs_give_one_answer() {
    let seeds = seeds(0..1500);
    let pools = [2, 3].map(|threads| ThreadPool::new(threads).unwrap());
    let mut made = Counts::new();
    let mut kernels = Counts::new();
    let mut types = Counts::new();
    let mut discarded = 0;
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        eprint!("{seed}\r");
        let case = generate(seed);
        count(&mut made, case.recipes.iter().copied());
        count(&mut types, case.inputs.iter().map(|input| input.element().name()));
        discarded += case.discarded;
        if catch_unwind(AssertUnwindSafe(|| check(seed, &case, &pools[seed as usize % 2], &mut kernels))).is_err() {
            if failed.is_empty() {
                println!("{}", case.module);
            }
            println!("seed {seed} failed");
            failed.push(seed);
        }
    }
    println!("made {made:?}, discarded {discarded}\nkernels {kernels:?}\ninputs {types:?}");
    assert_eq!(failed, [0; 0]);
    // A generator that stops making some kind of node, or mostly fails to, would pass while testing nothing.
    if seeds.count() >= 1000 {
        assert_eq!((made.len(), types.len()), (generate::RECIPE_COUNT, castnet::ElementType::ALL.len()));
        assert_eq!(kernels.keys().collect::<Vec<_>>(), KERNELS);
        assert!(discarded < made.values().sum::<usize>() / 2);
    }
}

#[test]
fn random_graphs_give_one_answer_at_each_level_of_a_portable_image() {
    let pool = ThreadPool::new(2).unwrap();
    for seed in seeds(1500..1750) {
        let case = generate(seed);
        let expected = interpret(&case.module.functions()[0], &case.inputs).unwrap();
        let goal = if seed.is_multiple_of(4) { Goal::Size } else { Goal::Speed };
        let options = CompileOptions::new(portable().target.with_goal(goal));
        check_code(seed, &case, &expected, options, &pool, &mut Counts::new());
    }
}

/// Rounding errors add up along a chain, so this mostly finds what crashes, strays or depends on the threads.
#[test]
fn random_graphs_stay_close_in_bf16() {
    let pool = ThreadPool::new(2).unwrap();
    let mut options = portable();
    options.precision = Precision::Bf16;
    let is_tame = |x: &Tensor| !x.element().is_float() || x.scalars().all(|x| x.to_f64().abs() <= 2.0);
    let has_product =
        |case: &Case| case.recipes.iter().any(|recipe| ["matmul", "conv", "wide conv", "attention"].contains(recipe));
    for seed in seeds(1750..2000) {
        let mut case = generate(seed);
        if has_product(&case) && case.inputs.iter().all(is_tame) {
            case.tolerances.iter_mut().for_each(|tolerance| *tolerance *= 250.0);
            let expected = interpret(&case.module.functions()[0], &case.inputs).unwrap();
            check_code(seed, &case, &expected, options.clone(), &pool, &mut Counts::new());
        }
    }
}
