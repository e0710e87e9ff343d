//! Random valid graphs give the same answer in the interpreter, after optimization, and as native code at each
//! processor level, on one thread and on several.
//!
//! `CASTNET_SEEDS=1000..50000` runs other seeds than the usual ones.

mod generate;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use castnet::stub::ThreadPool;
use castnet::{CompileOptions, Tensor, interpret, optimize};
pub use generate::{Case, generate};

use crate::support::{jit, levels, mismatch, run};

fn compare(what: &str, case: &Case, found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(found.len(), expected.len());
    for (output, ((found, expected), &tolerance)) in found.iter().zip(expected).zip(&case.tolerances).enumerate() {
        if let Some(problem) = mismatch(found, expected, tolerance) {
            panic!("{what}: output {output}: {problem}");
        }
    }
}

fn check(seed: u64, case: &Case, pool: &Arc<ThreadPool>) {
    let expected = interpret(&case.module.functions()[0], &case.inputs).unwrap();
    let optimized = interpret(&optimize(&case.module).unwrap().functions()[0], &case.inputs).unwrap();
    compare("optimized", case, &optimized, &expected);
    for target in levels() {
        let mut options = CompileOptions::new(target);
        options.optimize = !seed.is_multiple_of(5);
        let model = jit(&case.module, &options);
        let found = run(&model, &case.inputs, None).unwrap();
        compare(&format!("{:?}", options.target.processor()), case, &found, &expected);
        assert!(run(&model, &case.inputs, Some(pool)).unwrap() == found, "threads change the result");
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
    let Range { start: first, end } = seeds(0..600);
    let pool = Arc::new(ThreadPool::new(3).unwrap());
    let (mut made, mut discarded, mut failed) = (BTreeMap::new(), 0, Vec::new());
    for seed in first..end {
        let case = generate(seed);
        case.recipes.iter().for_each(|&recipe| *made.entry(recipe).or_insert(0) += 1);
        discarded += case.discarded;
        if catch_unwind(AssertUnwindSafe(|| check(seed, &case, &pool))).is_err() {
            if failed.is_empty() {
                println!("{}", case.module);
            }
            println!("seed {seed} failed");
            failed.push(seed);
        }
    }
    println!("made {made:?}, discarded {discarded}");
    assert_eq!(failed, [0; 0]);
    // A generator that stops making some kind of node, or mostly fails to, would pass while testing nothing.
    if end - first >= 100 {
        assert_eq!(made.len(), generate::RECIPE_COUNT);
        assert!(discarded < made.values().sum::<usize>() / 2);
    }
}
