//! State is updated in place only where that changes nothing.

use castnet::graph::{Builder, GraphError, Iteration, ReduceOp, Value};
use castnet::{ElementType, Module};

use crate::support::{assert_agrees, floats, noise};

const SIDE: usize = 19;

type Update = fn(&Builder, Value, Value) -> Result<Value, GraphError>;

/// Ways to compute a new value from the old one and from another state.
const UPDATES: &[Update] = &[
    |_, _, other| Ok(other),
    |_, own, _| Ok(own),
    |b, own, other| b.add(own, other),
    |b, own, _| b.move_axis(own, 0, 1),
    |b, own, _| b.add(own, b.reverse(own, 0)?),
    |b, own, _| b.sub(own, b.slice(own, 0, 0..1)?),
    |b, own, other| b.matmul(own, other),
    |b, own, other| b.add(own, b.matmul(other, own)?),
    |b, own, other| b.concat(&[b.mul(b.slice(own, 1, 1..SIDE)?, 2)?, b.slice(other, 1, 0..1)?], 1),
    |b, own, other| b.concat(&[b.slice(other, 0, 0..1)?, b.mul(b.slice(own, 0, 0..SIDE - 1)?, 2)?], 0),
    |b, own, _| b.softmax(own, 0),
    |b, own, _| b.cumulate(ReduceOp::Max, b.reverse(own, 1)?, 1),
    |b, own, _| b.take(own, 0, b.div(b.iota(&[SIDE], 0)?, 2)?),
    |b, own, _| b.scatter(Some(ReduceOp::Sum), own, own, &[b.iota(&[SIDE, SIDE], 1)?, b.iota(&[SIDE, SIDE], 0)?]),
];

/// Each update beside a copy, beside a sum and beside itself.
fn pairs() -> impl Iterator<Item = [usize; 2]> {
    (0..UPDATES.len()).flat_map(|first| [[first, 0], [2, first], [first, first]])
}

#[test]
fn every_state_is_computed_from_the_old_states() {
    let inputs = [noise(&[SIDE, SIDE], 1), noise(&[SIDE, SIDE], 2)];
    for pair in pairs() {
        let mut module = Module::new();
        let states = ["a", "b"].map(|name| module.add_placeholder(name, floats(&[SIDE, SIDE])));
        let mut f = module.function("main");
        let old = states.map(|state| f.read(state).unwrap());
        for i in 0..2 {
            f.write(states[i], UPDATES[pair[i]](&f, old[i], old[1 - i]).unwrap()).unwrap();
        }
        f.output("before", old[0]).unwrap();
        f.finish().unwrap();
        assert_agrees(&module, &inputs);
    }
}

#[test]
fn every_carried_value_is_computed_from_those_of_the_pass_before() {
    for pair in pairs() {
        let module = crate::support::module(&[floats(&[SIDE, SIDE]), floats(&[SIDE, SIDE])], |f, x| {
            let proceed = f.scalar(ElementType::Bool, true)?;
            f.repeat(2, proceed, x, |_, old| {
                let carried = vec![UPDATES[pair[0]](f, old[0], old[1])?, UPDATES[pair[1]](f, old[1], old[0])?];
                Ok(Iteration { proceed, carried, stacked: vec![old[0]] })
            })
        });
        assert_agrees(&module, &[noise(&[SIDE, SIDE], 1), noise(&[SIDE, SIDE], 2)]);
    }
}
