//! Less RAM: outputs that slide over their inputs, and chains whose rows roll.

use castnet::graph::WindowAxis;
use castnet::stub::{Model, ThreadPool};
use castnet::{CompileOptions, Compiled, Goal, Target, compile, compile_within, interpret};

use crate::differential::{self, guarded};
use crate::networks::{Network, network};
use crate::problems::least_ram;
use crate::support::{floats, levels, mismatch, module, noise};

fn ram(compiled: &Compiled) -> u64 {
    let bundle = &compiled.image().functions[0].bundle;
    bundle.workspace_size + bundle.stack_size + bundle.io().iter().map(|symbol| symbol.size).sum::<u64>()
}

#[test]
fn any_goal_from_the_least_on_is_met_and_changes_no_answer() {
    let pool = ThreadPool::new(2).unwrap();
    let levels = levels();
    let seeds = differential::seeds(0..60);
    let mut rolled = 0;
    for seed in seeds.clone() {
        let Network { module, input, tolerance } = network(seed);
        let inputs = [input];
        let expected = interpret(&module.functions()[0], &inputs).unwrap().remove(0);
        let options = CompileOptions::new(levels[seed as usize / 3 % levels.len()].clone().with_goal(Goal::Size));
        let least = least_ram(&module, &options);
        let most = ram(&compile(&module, &options).unwrap());
        assert!(compile_within(&module, &options, least - 1).is_err(), "network {seed}");
        rolled += usize::from(least < most);
        for goal in [least, least.midpoint(most), most] {
            let compiled = compile_within(&module, &options, goal).unwrap_or_else(|error| panic!("{seed}: {error}"));
            assert!(ram(&compiled) <= goal);
            let image = compiled.into_image();
            let model = Model::from_image(image.clone()).unwrap();
            for (pool, side) in [(None, guarded::Side::End), (Some(&pool), guarded::Side::Start)] {
                let found = guarded::run(&model, &image.weights, &inputs, pool, side).remove(0);
                assert_eq!(mismatch(&found, &expected, tolerance), None, "network {seed} in {goal} bytes");
            }
        }
    }
    assert!(rolled > seeds.count() / 3, "only {rolled} networks rolled");
}

/// Two layers that keep their image's size need little more than one image between their ends, and rolled far less.
#[test]
fn a_window_overwrites_its_input_and_a_chain_keeps_a_few_rows() {
    const IMAGE: u64 = 64 * 64 * 8 * 4;
    let module = module(&[floats(&[1, 64, 64, 1])], |f, x| {
        let same = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];
        let mut y = f.move_axis(x[0], 3, 1)?;
        for (seed, shape) in [[8, 1, 3, 3], [8, 8, 3, 3], [8, 8, 3, 3], [1, 8, 3, 3]].iter().enumerate() {
            y = f.max(f.conv(y, f.constant(noise(shape, seed as u64))?, &same, 1)?, 0.0)?;
        }
        Ok(vec![y])
    });
    let microcontroller = Target::c_source(None, Some("cortex-m4")).unwrap();
    for target in [Target::host().unwrap().with_goal(Goal::Size), microcontroller] {
        let options = CompileOptions::new(target);
        let workspace = |compiled: Compiled| compiled.image().functions[0].bundle.workspace_size;
        let sliding = workspace(compile(&module, &options).unwrap());
        let rolled = workspace(compile_within(&module, &options, least_ram(&module, &options)).unwrap());
        assert!((IMAGE..IMAGE * 5 / 4).contains(&sliding) && rolled < IMAGE / 4, "{sliding}, {rolled}");
    }
}
