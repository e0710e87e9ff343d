//! Sessions that own their state.

use castnet::ElementType::{F32, I64, U64};
use castnet::graph::{ReduceOp, ValueType};
use castnet::stub::{CallError, Input, Irreversible, Model, Output, RunError, Session};
use castnet::{CompileOptions, ExecuteError, Module, Size, Status, Target, Tensor, execute};

use crate::runtime::allocations::allocations;
use crate::support::{floats, jit};

/// `x[2, new]` is appended to the state `cache[2, past]`, which has room for 6. `y` is the sum of each row of that. A run stops
/// if `x` has a negative entry.
pub fn appender() -> Module {
    appender_with_room(6)
}

fn appender_with_room(room: usize) -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let new = f.size("new", 1..=4).unwrap();
    let past = f.size("past", 0..=room - 1).unwrap();
    let x = f.input("x", ValueType::new(F32, [2.into(), new])).unwrap();
    let cache = f.state("cache", ValueType::new(F32, [2.into(), past])).unwrap();
    f.set_layer("join");
    let old = f.read(cache).unwrap();
    let next = f.concat(&[old, x], 1).unwrap();
    f.set_layer("sum");
    let sums = f.reduce(ReduceOp::Sum, next, &[1]).unwrap();
    let is_valid = f.less_equal(0.0, f.reduce(ReduceOp::Min, x, &[1]).unwrap()).unwrap();
    f.output("y", f.check(is_valid, Status::InvalidValue, sums).unwrap()).unwrap();
    f.carry(cache, next).unwrap();
    f.finish().unwrap();
    module
}

fn native(module: &Module) -> Model {
    jit(module, &CompileOptions::new(Target::host().unwrap()))
}

fn session(model: &Model) -> Session {
    model.session(&model.functions()[0]).unwrap()
}

/// `x` has its two rows end to end.
fn step(session: &mut Session, x: &[f32]) -> Result<[f32; 2], RunError> {
    let mut y = [0.0; 2];
    session.step(&[Input::from(x).with_shape(&[2, x.len() as u64 / 2])], &mut [Output::from(&mut y[..])])?;
    Ok(y)
}

fn contents(session: &Session) -> Vec<f32> {
    let mut values = vec![0.0; session.state().shape(0).iter().product::<u64>() as usize];
    session.state().read(&mut [Output::from(&mut values[..])]).unwrap();
    values
}

#[test]
fn two_sessions_of_one_model_go_on_go_back_and_start_again() {
    let model = native(&appender());
    let [mut one, mut other] = [&model; 2].map(session);
    let count = allocations(|| {
        assert_eq!(step(&mut one, &[1.0, 2.0, 10.0, 20.0]).unwrap(), [3.0, 30.0]);
        assert_eq!(step(&mut other, &[7.0, 8.0]).unwrap(), [7.0, 8.0]);
        assert_eq!(step(&mut one, &[4.0, 40.0]).unwrap(), [7.0, 70.0]);
        assert_eq!([one.length(), other.length()], [3, 1]);
        one.rewind(1).unwrap();
        assert_eq!(step(&mut one, &[5.0, 50.0]).unwrap(), [6.0, 60.0]);
        other.reset();
        assert_eq!(step(&mut other, &[1.0, 1.0]).unwrap(), [1.0, 1.0]);
    });
    assert_eq!(count, 0);
    assert_eq!(contents(&one), [1.0, 5.0, 10.0, 50.0]);
    assert!(matches!(one.rewind(3), Err(RunError::Rewind(Irreversible::Ahead { wanted: 3, length: 2 }))));

    let saved = contents(&one);
    let mut restore = |shape: &[u64]| other.state_mut().restore(&[Input::from(&saved[..]).with_shape(shape)]);
    restore(&[2, 2]).unwrap();
    assert!(
        matches!(restore(&[2, 7]), Err(RunError::Shape { .. }))
            && matches!(restore(&[2, 1]), Err(RunError::Buffer { .. }))
    );
    assert_eq!(step(&mut other, &[1.0, 1.0]).unwrap(), [7.0, 61.0]);
}

#[test]
fn a_step_that_fails_leaves_the_state() {
    let mut session = session(&native(&appender()));
    assert!(
        matches!(step(&mut session, &[1.0; 14]), Err(RunError::SizeOutOfRange { .. })),
        "an empty cache is not full"
    );
    step(&mut session, &[1.0; 8]).unwrap();
    let stopped = step(&mut session, &[-1.0; 2]);
    assert!(matches!(stopped, Err(RunError::Call(CallError::Stopped(Status::InvalidValue)))));
    assert_eq!(contents(&session), [1.0; 8]);
    for (length, refused) in [(4, 3), (5, 2), (6, 1)] {
        let before = session.state().buffer(0).to_vec();
        let outcome = step(&mut session, &vec![2.0; 2 * refused]);
        assert!(matches!(outcome, Err(RunError::StateFull { needed: 7, room: 6, .. })), "{outcome:?}");
        assert_eq!((session.length(), session.state().buffer(0)), (length, &before[..]));
        assert_eq!(step(&mut session, &[3.0; 2]).is_ok(), length < 6);
    }
}

#[test]
fn the_callers_state_is_its_room_or_else_a_dense_tensor() {
    let mut session = session(&native(&appender()));
    let rows = |values: &[f32]| Tensor::new([2, values.len() / 2], values).unwrap();
    let found = execute(&mut session, &[rows(&[3.0, 30.0]), rows(&[1.0, 2.0, 10.0, 20.0])]).unwrap();
    assert_eq!(found, [rows(&[1.0, 2.0, 3.0, 10.0, 20.0, 30.0]), Tensor::vector(&[6.0f32, 60.0])]);
    let full = execute(&mut session, &[rows(&[1.0; 2]), rows(&[1.0; 12])]);
    assert!(matches!(full, Err(ExecuteError::Run(RunError::StateFull { .. }))));

    session.set_sizes(&[1, 2]).unwrap();
    let mut run = |cache: &mut [f32]| {
        session.run(&[Input::from(&[3.0f32, 30.0][..])], &mut [Output::from(cache), Output::from(&mut [0.0f32; 2][..])])
    };
    assert!(matches!(run(&mut [0.0; 4]), Err(RunError::Buffer { .. })));
    let mut room = [9.0; 12];
    run(&mut room).unwrap();
    assert_eq!((room[2], room[8], session.length()), (3.0, 30.0, 0));
}

#[test]
fn dense_state_keeps_its_batch_until_a_reset_and_cannot_go_back() {
    let mut module = Module::new();
    let mut f = module.function("main");
    let ty = ValueType::new(I64, [f.size("batch", 1..=3).unwrap()]);
    let x = f.input("x", ty.clone()).unwrap();
    for (name, ty, step) in [("total", ty, x), ("random_state", ValueType::scalar(U64), f.scalar(U64, 1).unwrap())] {
        let state = f.state(name, ty).unwrap();
        let old = f.read(state).unwrap();
        f.carry(state, f.add(old, step).unwrap()).unwrap();
    }
    f.finish().unwrap();
    let mut session = session(&native(&module));
    let add = |session: &mut Session, x: &[i64]| {
        session.step(&[Input::from(x).with_shape(&[x.len() as u64])], &mut [])?;
        let mut total = vec![0i64; x.len()];
        let mut seed = [0u64];
        session.state().read(&mut [Output::from(&mut total[..]), Output::from(&mut seed[..])])?;
        Ok::<_, RunError>((total, seed[0]))
    };
    session.state_mut().set_seed(40);
    add(&mut session, &[1, 2]).unwrap();
    assert_eq!(add(&mut session, &[1, 2]).unwrap(), (vec![2, 4], 42));
    assert!(matches!(add(&mut session, &[1, 2, 3]), Err(RunError::SizesDisagree(_))));
    assert!(matches!(session.rewind(0), Err(RunError::Rewind(Irreversible::Overwritten(name))) if name == "total"));
    session.reset();
    assert_eq!(add(&mut session, &[1, 2, 3]).unwrap(), (vec![1, 2, 3], 43));
}

/// Two caches of one length, of which the second keeps only its last two entries.
pub fn diverging() -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let past = f.size("past", 0..=5).unwrap();
    let x = f.input("x", floats(&[2, 1])).unwrap();
    for (name, first) in [("all", Size::from(0)), ("last", (&past - 1).positive())] {
        let state = f.state(name, ValueType::new(F32, [2.into(), past.clone()])).unwrap();
        let old = f.read(state).unwrap();
        let joined = f.concat(&[old, x], 1).unwrap();
        f.carry(state, f.slice(joined, 1, first..&past + 1).unwrap()).unwrap();
    }
    f.output("y", f.reshape(x, &[2]).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

#[test]
fn caches_whose_lengths_have_come_apart_are_refused() {
    let mut session = session(&native(&diverging()));
    (0..3).for_each(|_| _ = step(&mut session, &[1.0; 2]).unwrap());
    assert_eq!([0, 1].map(|tensor| session.state().shape(tensor)[1]), [3, 2]);
    assert!(matches!(step(&mut session, &[1.0; 2]), Err(RunError::SizesDisagree(_))));
}

#[test]
fn only_one_function_can_use_state_that_grows() {
    let mut module = appender();
    let cache = module.functions()[0].inputs()[1];
    let mut f = module.function("reader");
    let new = f.size("new", 1..=4).unwrap();
    f.size("past", 0..=5).and(f.input("x", ValueType::new(F32, [new]))).unwrap();
    let error = f.read(cache).and_then(|old| f.output("copy", old)).and_then(|_| f.finish()).unwrap_err();
    assert!(error.to_string().contains("only one function"), "{error}");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn room_that_no_step_has_reached_takes_no_memory() {
    use std::os::unix::fs::FileExt;

    const PAGE: usize = 4096;
    let mut session = session(&native(&appender_with_room(1 << 22)));
    step(&mut session, &[1.0; 8]).unwrap();
    session.reset();
    // The highest bit of a page's entry says whether it is resident.
    let buffer = session.state().buffer(0);
    let mut entries = vec![0; 8 * buffer.len() / PAGE];
    let map = std::fs::File::open("/proc/self/pagemap").unwrap();
    map.read_exact_at(&mut entries, (8 * (buffer.as_ptr().addr() / PAGE)) as u64).unwrap();
    assert_eq!(entries.chunks(8).filter(|entry| entry[7] >= 0x80).count(), 2);
}
