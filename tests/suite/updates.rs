//! However its next value follows from the old one, state holds what the interpreter gives, and a run that stops leaves it.

use castnet::ElementType::{Bool, F32};
use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, Value, ValueType};
use castnet::stub::abi::Status;
use castnet::stub::{Input, Output};
use castnet::{CompileOptions, Module, Size, Target, Tensor, interpret};
use fastrand::Rng;

use crate::differential::seeds;
use crate::support::{jit, levels, mismatch, noise, run, workspace};

const MOST: usize = 40;

/// The old state, and some new entries along its `axis`.
struct Step<'a> {
    f: &'a FunctionBuilder<'a>,
    old: Value,
    new: Value,
    axis: usize,
    flag: Value,
}

type Form = fn(&Step) -> Result<Value, GraphError>;

/// The first of these need no copy of the state.
const FORMS: [Form; 12] = [
    |s| s.appended(s.new),
    |s| s.appended(s.f.mul(s.new, s.f.reduce_keeping(ReduceOp::Sum, s.old, &[s.axis])?)?),
    |s| s.either(|| s.appended(s.new), || s.appended(s.f.mul(s.new, 2.0)?)),
    |s| s.scattered(s.appended(s.new)?),
    |s| s.either(|| s.appended(s.new), || s.scattered(s.appended(s.new)?)),
    |s| Ok(s.old),
    |s| s.f.concat(&[s.new, s.old], s.axis),
    |s| s.f.concat(&[s.f.reverse(s.old, s.axis)?, s.new], s.axis),
    |s| s.f.concat(&[s.f.slice(s.old, s.axis, Size::from(0)..s.past().quotient(2))?, s.new, s.new], s.axis),
    |s| s.f.add(s.appended(s.new)?, 1.0),
    |s| s.f.slice(s.appended(s.new)?, s.axis, (s.total() - 9).positive()..s.total()),
    |s| s.either(|| Ok(s.old), || s.f.reverse(s.old, s.axis)),
];
const IN_PLACE: usize = 6;

impl Step<'_> {
    fn past(&self) -> Size {
        self.f.shape(self.old)[self.axis].clone()
    }

    fn total(&self) -> Size {
        self.past() + &self.f.shape(self.new)[self.axis]
    }

    fn appended(&self, new: Value) -> Result<Value, GraphError> {
        self.f.concat(&[self.old, new], self.axis)
    }

    fn scattered(&self, data: Value) -> Result<Value, GraphError> {
        let indices = self.f.indices_along(self.axis, self.f.iota(self.f.shape(self.new), self.axis)?)?;
        self.f.scatter(Some(ReduceOp::Sum), data, self.f.mul(self.new, 3.0)?, &indices)
    }

    fn either(
        &self,
        then: impl FnOnce() -> Result<Value, GraphError>,
        otherwise: impl FnOnce() -> Result<Value, GraphError>,
    ) -> Result<Value, GraphError> {
        Ok(self.f.branch(self.flag, || then().map(|x| vec![x]), || otherwise().map(|x| vec![x]))?[0])
    }
}

/// What else the function gives.
#[derive(Clone, Copy, Debug)]
enum Beside {
    Total,
    Old,
    Next,
    /// A total, unless the flag stops the run at its very end.
    Checked,
}

fn shape<T: From<usize>>(axis: usize, length: T) -> [T; 3] {
    let mut shape = [2, 3, 17].map(T::from);
    shape[axis] = length;
    shape
}

fn stepper(form: Form, axis: usize, most: usize, beside: Beside) -> Result<Module, GraphError> {
    let mut module = Module::new();
    let mut f = module.function("main");
    let (past, count) = (f.size("past", 0..=most)?, f.size("count", 1..=4)?);
    let state = f.state("state", ValueType::new(F32, shape(axis, past)))?;
    let new = f.input("new", ValueType::new(F32, shape(axis, count)))?;
    let flag = f.input("flag", ValueType::scalar(Bool))?;
    let old = f.read(state)?;
    let next = form(&Step { f: &f, old, new, axis, flag })?;
    let total = f.reduce(ReduceOp::Sum, next, &[axis])?;
    let other = match beside {
        Beside::Total => total,
        Beside::Old => f.reverse(old, axis)?,
        Beside::Next => next,
        Beside::Checked => f.check(f.and(flag, f.equal(total, total)?)?, Status::InvalidValue, total)?,
    };
    f.output("other", other)?;
    f.carry(state, next)?;
    f.finish()?;
    Ok(module)
}

#[test]
fn random_steps_agree_with_the_interpreter() {
    let levels = levels();
    for seed in seeds(0..96) {
        let mut rng = Rng::with_seed(seed);
        let (form, axis) = (FORMS[seed as usize % FORMS.len()], rng.usize(..3));
        let beside = [Beside::Total, Beside::Old, Beside::Next, Beside::Checked][seed as usize / FORMS.len() % 4];
        let module = stepper(form, axis, MOST, beside).unwrap();
        let mut options = CompileOptions::new(levels[rng.usize(..levels.len())].clone());
        options.optimize = rng.u8(..4) > 0;
        let model = jit(&module, &options);
        for past in [0, 1, rng.usize(2..MOST), MOST] {
            let [old, new] = [past, rng.usize(1..=4)].map(|length| noise(&shape(axis, length), rng.u64(..)));
            let inputs = [old, new, Tensor::scalar(Bool, rng.bool())];
            let what = format!("seed {seed}, {beside:?}, {past} along {axis}");
            match (run(&model, &inputs, None), interpret(&module.functions()[0], &inputs)) {
                (Ok(found), Ok(expected)) => {
                    assert_eq!(mismatch(&found[0], &expected[1], 1e-5), None, "the state: {what}");
                    assert_eq!(mismatch(&found[1], &expected[0], 1e-5), None, "the output: {what}");
                }
                (Err(_), Err(_)) => assert_is_left(&model, &inputs, axis, &what),
                outcomes => panic!("{what}: only one stops in {outcomes:?}"),
            }
        }
    }
}

/// Each element of the room holds its own position, and those within the length must still do so after a run that stops.
fn assert_is_left(model: &castnet::stub::Model, [old, new, flag]: &[Tensor; 3], axis: usize, what: &str) {
    let function = &model.functions()[0];
    let sizes = [old, new].map(|tensor| tensor.shape()[axis] as i64);
    let room = &function.bundle.inputs()[0].shape;
    let mut state: Vec<f32> = (0..room.iter().product()).map(|i: u64| i as f32).collect();
    let mut other = vec![0.0f32; function.bundle.outputs()[0].size_for(&sizes) as usize / 4];
    let mut session = model.session(function).unwrap();
    session.set_sizes(&sizes).unwrap();
    let inputs = [new, flag].map(|tensor| Input::from_bytes(tensor.element(), tensor.bytes()));
    session.run(&inputs, &mut [Output::from(&mut state[..]), Output::from(&mut other[..])]).unwrap_err();
    let step: u64 = room[axis + 1..].iter().product();
    let mut held = (0..).zip(state).filter(|(i, _)| i / step % room[axis] < sizes[0] as u64);
    assert!(held.all(|(i, x)| x == i as f32), "a run that stopped has changed the state: {what}");
}

#[test]
fn appending_needs_no_memory_for_the_old_entries() {
    const LONG: usize = 5000;
    for (number, form) in FORMS.into_iter().enumerate() {
        let module = stepper(form, 1, LONG, Beside::Total).unwrap();
        if number < IN_PLACE {
            assert!(workspace(&module) < LONG, "form {number} takes {} bytes", workspace(&module));
        }
        let model = jit(&module, &CompileOptions::new(Target::host().unwrap()));
        assert_eq!(model.functions()[0].bundle.inputs()[0].keeps_past, matches!(number, 0..=2 | 5), "form {number}");
    }
}
