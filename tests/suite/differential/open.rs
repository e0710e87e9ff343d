//! A random graph with open sizes gives, at each size, what the graph for only that size gives.

use std::panic::{AssertUnwindSafe, catch_unwind};

use castnet::stub::{Model, ThreadPool};
use castnet::{CompileOptions, Module, Tensor, compile, interpret, optimize};

use super::generate::RUNS;
use super::guarded::{self, Side};
use super::{Counts, Form, KERNELS, LEVELS_EACH, count, generate_open, seeds};
use crate::support::{levels, mismatch};

/// A module's own outputs, each cut to its counts.
fn trimmed(module: &Module, outputs: Vec<Tensor>, own: usize) -> Vec<Tensor> {
    let placeholders = module.functions()[0].outputs();
    let count =
        |count| outputs[placeholders.iter().position(|&other| other == count).unwrap()].scalars().next().unwrap();
    let trim = |(&placeholder, output): (_, &Tensor)| {
        let mut ty = output.ty().clone();
        module
            .placeholder(placeholder)
            .bounds
            .iter()
            .for_each(|&(axis, length)| ty.shape[axis] = count(length).to_i64() as usize);
        let is_inside = |mut position: usize| {
            output.shape().iter().zip(&ty.shape).rev().all(|(room, &length)| {
                let coordinate = position % room;
                position /= room;
                coordinate < length
            })
        };
        let (inside, outside): (Vec<_>, Vec<_>) =
            output.scalars().enumerate().partition(|(position, _)| is_inside(*position));
        let zero = Tensor::scalar(output.element(), 0).scalars().next().unwrap();
        assert!(outside.iter().all(|(_, x)| *x == zero), "an output is not zero past its count");
        Tensor::from_fn(ty.clone(), |position| inside[position].1).unwrap()
    };
    placeholders.iter().zip(&outputs).take(own).map(trim).collect()
}

fn check(seed: u64, pool: &ThreadPool, counts: &mut Counts) {
    let form = if seed.is_multiple_of(4) { Form::Counted } else { Form::Given };
    let runs: Vec<_> = (0..RUNS).map(|run| generate_open(seed, form, run)).collect();
    let (module, tolerances) = (&runs[0].0.module, &runs[0].0.tolerances);
    let optimized = optimize(module).unwrap();
    let mut levels = levels();
    fastrand::Rng::with_seed(seed).shuffle(&mut levels);
    let compile = |target| {
        let mut options = CompileOptions::new(target);
        options.optimize = !seed.is_multiple_of(5);
        let image = compile(module, &options).unwrap().into_image();
        (Model::from_image(image.clone()).unwrap(), image, options.target)
    };
    let models: Vec<_> = levels.into_iter().take(LEVELS_EACH).map(compile).collect();
    for (model, ..) in &models {
        count(counts, model.functions()[0].kernels.iter().filter_map(|kernel| kernel.name.split(' ').next()));
    }

    for (run, (open, fixed)) in runs.iter().enumerate() {
        let own = |module: &Module, outputs| trimmed(module, outputs, tolerances.len());
        let interpreted = |module: &Module, inputs| {
            interpret(&module.functions()[0], inputs).ok().map(|outputs| own(module, outputs))
        };
        let compare = |what: &str, found: Option<Vec<Tensor>>, expected: &Option<Vec<Tensor>>| {
            assert_eq!(found.is_some(), expected.is_some(), "run {run}, {what}: only one of the two stops");
            for (output, (found, expected)) in found.iter().flatten().zip(expected.iter().flatten()).enumerate() {
                assert_eq!(mismatch(found, expected, tolerances[output]), None, "run {run}, {what}: output {output}");
            }
        };
        // Even a recipe that was then discarded may have required something of the sizes.
        let expected = interpreted(module, &open.inputs);
        count(
            counts,
            [if expected.is_none() {
                "stopped"
            } else if fixed.is_none() {
                "alone"
            } else {
                "paired"
            }],
        );
        if let Some(fixed) = fixed.as_ref().filter(|_| expected.is_some()) {
            compare("fixed", interpreted(&fixed.module, &fixed.inputs), &expected);
        }
        compare("optimized", interpreted(&optimized, &open.inputs), &expected);
        for (model, image, target) in &models {
            let run = |pool, side| guarded::try_run(model, &image.weights, &open.inputs, pool, side);
            let found = run(None, Side::End);
            assert!(run(Some(pool), Side::Start) == found, "threads change the result");
            compare(&format!("{target:?}"), found.ok().map(|outputs| own(module, outputs)), &expected);
        }
    }
}

#[test]
fn open_graphs_agree_with_those_for_each_size() {
    let seeds = seeds(0..400);
    let pool = ThreadPool::new(2).unwrap();
    let mut counts = Counts::new();
    let fails = |&seed: &u64| {
        eprint!("{seed}\r");
        catch_unwind(AssertUnwindSafe(|| check(seed, &pool, &mut counts)))
            .inspect_err(|_| println!("seed {seed} failed"))
            .is_err()
    };
    let failed: Vec<u64> = seeds.clone().filter(fails).collect();
    if let Some(&seed) = failed.first() {
        println!(
            "{}",
            generate_open(seed, if seed.is_multiple_of(4) { Form::Counted } else { Form::Given }, 0).0.module
        );
    }
    println!("{counts:?}");
    assert_eq!(failed, [0; 0]);
    if seeds.clone().count() >= 400 {
        assert!(KERNELS.iter().all(|kernel| counts.contains_key(*kernel)));
        assert!(counts["paired"] > seeds.count() * RUNS as usize * 3 / 4);
    }
}
