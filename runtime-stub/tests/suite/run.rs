//! Loads and runs a few instructions of machine code.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{fs, thread};

use castnet_runtime_stub::abi::{Pool, Status};
use castnet_runtime_stub::{
    CallError, Category, Description, ElementType, Features, HigherLevel, Hooks, Image, ImageParts, Input, Level,
    LoadError, Model, Output, Processor, RunError, Session, Stream, StreamError, ThreadPool, Workspace,
};
use memmap2::MmapMut;

use crate::fixture::{changed, function, load, sample, stream, symbol, with_sizes};

/// `state += x; y = state + weight; return x < 0 ? -x : 0`, on an `io` of state, x and y.
#[cfg(target_arch = "x86_64")]
const ACCUMULATE: &[&[u8]] = &[
    &[0x48, 0x8b, 0x46, 0x08], // mov rax, [rsi + 8]
    &[0x8b, 0x00],             // mov eax, [rax]
    &[0x48, 0x8b, 0x0e],       // mov rcx, [rsi]
    &[0x01, 0x01],             // add [rcx], eax
    &[0x8b, 0x09],             // mov ecx, [rcx]
    &[0x03, 0x0f],             // add ecx, [rdi]
    &[0x48, 0x8b, 0x56, 0x10], // mov rdx, [rsi + 16]
    &[0x89, 0x0a],             // mov [rdx], ecx
    &[0x31, 0xc9],             // xor ecx, ecx
    &[0xf7, 0xd8],             // neg eax
    &[0x0f, 0x48, 0xc1],       // cmovs eax, ecx
    &[0xc3],                   // ret
];
#[cfg(target_arch = "aarch64")]
const ACCUMULATE: &[&[u8]] = &[
    &0xa940_2829_u32.to_le_bytes(), // ldp x9, x10, [x1]
    &0xb940_014a_u32.to_le_bytes(), // ldr w10, [x10]
    &0xb940_012b_u32.to_le_bytes(), // ldr w11, [x9]
    &0x0b0a_016b_u32.to_le_bytes(), // add w11, w11, w10
    &0xb900_012b_u32.to_le_bytes(), // str w11, [x9]
    &0xb940_000c_u32.to_le_bytes(), // ldr w12, [x0]
    &0x0b0c_016b_u32.to_le_bytes(), // add w11, w11, w12
    &0xf940_0829_u32.to_le_bytes(), // ldr x9, [x1, 16]
    &0xb900_012b_u32.to_le_bytes(), // str w11, [x9]
    &0x6b0a_03e0_u32.to_le_bytes(), // negs w0, w10
    &0x1a80_43e0_u32.to_le_bytes(), // csel w0, wzr, w0, mi
    &0xd65f_03c0_u32.to_le_bytes(), // ret
];

/// Code that jumps to a Rust function, which can then play any entry.
fn jump_to(target: *const ()) -> Vec<u8> {
    let address = target.expose_provenance().to_le_bytes();
    if cfg!(target_arch = "x86_64") {
        [&[0x48, 0xb8][..], &address, &[0xff, 0xe0]].concat() // mov rax, address; jmp rax
    } else {
        [&0x5800_0050_u32.to_le_bytes()[..], &0xd61f_0200_u32.to_le_bytes(), &address].concat() // ldr x16, .+8; br x16
    }
}

/// Writes the alignment of its memory and whether it has a pool to `y`, as one traced kernel.
unsafe extern "C" fn report(
    weights: *const u8,
    io: *const *mut u8,
    workspace: *mut u8,
    pool: *const Pool,
    tracer: *const castnet_runtime_stub::abi::Tracer,
) -> i32 {
    unsafe extern "C" fn scribble(workspace: *mut c_void, thread: usize, _: usize, _: usize) {
        // SAFETY: this is the last byte of the thread's own scratch memory.
        unsafe { workspace.cast::<u8>().add(63 + 128 * thread).write(1) };
    }
    // SAFETY: the arguments are those of a traced entry of `image()`.
    unsafe {
        ((*tracer).event)((*tracer).context, 5, 0);
        if let Some(pool) = pool.as_ref() {
            (pool.parallel_for)(pool.context, scribble, workspace.cast(), 100);
        }
        let misalignment = (weights.addr() | workspace.addr()) % 64;
        io.add(2).read().cast::<i32>().write(2 * misalignment as i32 + i32::from(!pool.is_null()));
        ((*tracer).event)((*tracer).context, 5, 1);
    }
    0
}

fn image() -> ImageParts {
    let symbols = |shape: &[u64]| {
        vec![
            symbol("sum", Category::State, ElementType::I32, &[], 0),
            symbol("x", Category::Input, ElementType::I32, shape, 1),
            symbol("y", Category::Output, ElementType::I32, &[], 2),
        ]
    };
    let trampoline = jump_to(report as *const ());
    let entry = trampoline.len() as u64;
    let mut image = changed(sample(), |image| image.processor = Processor::host().unwrap());
    let one = changed(function("one", entry, symbols(&[1])), |one| one.traced_entry = Some(0));
    image.functions = vec![one, function("two", entry, symbols(&[2]))];
    image.code = [trampoline, ACCUMULATE.concat()].concat();
    image.weights = 100i32.to_le_bytes().into();
    image
}

#[test]
fn a_load_takes_the_best_level_that_the_processor_has_within_the_limit() {
    let host = Processor::host().unwrap();
    let lowest = Processor { features: Features::NONE, ..host }.level();
    let unknown = Features::from_bits(1 << 40);
    let mut image = image();
    image.processor.features = lowest.features;
    image.higher_levels =
        [host.features, unknown].map(|features| HigherLevel::new(features, image.functions.clone())).into();
    let model = load(image.clone()).unwrap();
    assert_eq!((model.level(), model.limited_to(lowest).unwrap().level()), (host.level(), lowest));

    let bytes = stream(&image);
    let mut memory = MmapMut::map_anon(bytes.len()).unwrap();
    memory.copy_from_slice(&bytes);
    let stream = Stream::parse(&memory).unwrap();
    let features = |stream: Stream| stream.processor().features;
    assert!(stream.levels().map(features).eq([lowest.features, host.features, unknown]));
    assert_eq!(features(stream.load_in_place().unwrap().stream()), host.features);
    assert_eq!(features(stream.limited_to(lowest).unwrap().load_in_place().unwrap().stream()), lowest.features);
    let foreign = Level::ALL.iter().find(|level| level.architecture != host.architecture).unwrap();
    assert!(matches!(stream.limited_to(*foreign), Err(StreamError::ForeignLevel { .. })));
}

fn session(model: &Model) -> Session {
    model.session(&model.functions()[0]).unwrap()
}

/// Runs from a sum of 10, and gives the new sum and `y`.
fn accumulate(session: &mut Session, x: i32) -> Result<[i32; 2], RunError> {
    let mut sum = [10];
    let mut y = [0];
    session.run(&[Input::from(&[x][..])], &mut [Output::from(&mut sum[..]), Output::from(&mut y[..])])?;
    Ok([sum[0], y[0]])
}

fn trace(session: &mut Session, x: &[i32], on_event: impl FnMut(usize, bool)) -> Result<i32, RunError> {
    let mut sum = [0];
    let mut y = [-1];
    session.run_traced(&[x.into()], &mut [Output::from(&mut sum[..]), Output::from(&mut y[..])], on_event)?;
    Ok(y[0])
}

#[test]
fn every_way_of_loading_runs_and_writes_the_same_stream() {
    let large = changed(image(), |image| image.weights = 100i32.to_le_bytes().repeat(1 << 19));
    for image in [image(), large] {
        let bytes = stream(&image);
        let path = format!("{}/model-{}.cnb", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        fs::write(&path, &bytes).unwrap();
        let description = Description::open(&path).unwrap();
        let unaligned = [&[0], &bytes[..]].concat();
        // SAFETY: each is given the code above, and the file is not rewritten.
        let models = unsafe {
            [
                Model::open(&path),
                Model::from_image(Image::from_stream(&bytes).unwrap()),
                Model::from_image_in_place(Image::from_stream(&bytes).unwrap()),
                Model::from_bytes(&unaligned[1..]),
                Model::read_from(&bytes[..]),
                load(image),
            ]
        };
        fs::remove_file(&path).unwrap();
        for model in models.map(Result::unwrap) {
            let mut written = Vec::new();
            model.write_to(&mut written).unwrap();
            assert!(written == bytes);
            assert_eq!(model.description(), &description);
            let mut session = session(&model);
            drop(model);
            assert_eq!(accumulate(&mut session, 5).unwrap(), [15, 115]);
            assert_eq!(trace(&mut session, &[0], |_, _| {}).unwrap(), 0, "the memory is aligned");
        }
    }
}

#[test]
fn a_path_that_holds_no_stream_is_refused() {
    let folder = env!("CARGO_TARGET_TMPDIR");
    let path = format!("{folder}/empty-{}.cnb", std::process::id());
    fs::write(&path, []).unwrap();
    // SAFETY: no path holds any code.
    let open = |path: &str| unsafe { Model::open(path) };
    assert!(matches!(open(&path), Err(LoadError::Stream(StreamError::NotAStream))));
    fs::remove_file(&path).unwrap();
    assert!(matches!(open(&path), Err(LoadError::Read(_))));
    assert!(matches!(open(folder), Err(LoadError::Read(_))));
}

#[test]
fn a_status_becomes_an_error() {
    let mut session = session(&load(image()).unwrap());
    for (x, expected) in [(-1, CallError::Stopped(Status::IndexOutOfRange)), (-99, CallError::UnknownStatus(99))] {
        assert!(matches!(accumulate(&mut session, x), Err(RunError::Call(error)) if error == expected));
    }
}

#[test]
fn a_wrong_buffer_is_named() {
    let mut session = session(&load(image()).unwrap());
    let mut refusal = |inputs: &[Input], y: Option<&mut [i32]>| {
        let mut sum = [10];
        let mut outputs: Vec<_> = [Some(&mut sum[..]), y].into_iter().flatten().map(Output::from).collect();
        let message = session.run(inputs, &mut outputs).unwrap_err().to_string();
        assert_eq!(sum, [10], "no code ran");
        message
    };
    let x = Input::from(&[1][..]);
    let memory = Workspace::new(8).unwrap();
    let unaligned = Input::from_bytes(ElementType::I32, &memory.bytes()[1..5]);
    assert_eq!(refusal(&[], Some(&mut [0])), r#"the function reads ["x"], but got 0 inputs"#);
    assert_eq!(refusal(&[x], None), r#"the function writes ["sum", "y"], but got 1 mutable buffers"#);
    assert_eq!(refusal(&[[1f32][..].into()], Some(&mut [0])), r#"input "x" is i32, but its buffer is f32"#);
    assert_eq!(refusal(&[x], Some(&mut [0; 2])), r#"output "y" has 4 bytes, but its buffer has 8"#);
    assert_eq!(refusal(&[unaligned], Some(&mut [0])), r#"input "x" needs a buffer that is aligned to 4 bytes"#);
}

#[test]
fn bytes_given_as_bool_must_be_0_or_1() {
    let mut image = image();
    image.functions[0].bundle.symbols[1] = symbol("x", Category::Input, ElementType::Bool, &[4], 1);
    let mut session = session(&load(image).unwrap());
    let x = Input::from_bytes(ElementType::Bool, &[0, 1, 2, 0]);
    let error = session.run(&[x], &mut [Output::from(&mut [0][..]), Output::from(&mut [0][..])]).unwrap_err();
    assert_eq!(error.to_string(), r#"input "x" is bool, but its buffer has a byte that is neither 0 nor 1"#);
}

#[test]
fn functions_are_found_by_name_and_by_shapes() {
    let model = load(image()).unwrap();
    assert_eq!(model.function_for(&[vec![], vec![2]]).ok(), model.function("two"));
    let message = model.function_for(&[vec![], vec![3]]).unwrap_err().to_string();
    assert_eq!(message, "the inputs have the shapes [[], [3]], but the model takes [[], [1]] or [[], [2]]");
    assert!(matches!(model.session(&sample().functions[0]), Err(RunError::UnknownFunction(_))));
}

#[test]
fn a_traced_run_reports_to_a_closure() {
    let model = load(image()).unwrap();
    let pool = Arc::new(ThreadPool::new(3).unwrap());
    let mut session = model.session_with_pool(&model.functions()[0], pool).unwrap();
    assert_eq!(session.workspace_mut().bytes().len(), 64 + 2 * 128);
    assert!(catch_unwind(AssertUnwindSafe(|| trace(&mut session, &[0], |_, _| panic!("in the tracer")))).is_err());
    let mut events = Vec::new();
    assert_eq!(trace(&mut session, &[0], |kernel, ended| events.push((kernel, ended))).unwrap(), 1, "it has a pool");
    assert_eq!(events, [(5, false), (5, true)]);
    let plain = trace(&mut model.session(&model.functions()[1]).unwrap(), &[0, 0], |_, _| {});
    assert!(matches!(plain, Err(RunError::Call(CallError::NotInstrumented))));
}

#[test]
fn threads_share_a_model() {
    let model = &load(image()).unwrap();
    thread::scope(|scope| {
        for x in 0..4 {
            let mut moved = session(model);
            scope.spawn(move || {
                assert_eq!(accumulate(&mut moved, x).unwrap(), accumulate(&mut session(model), x).unwrap())
            });
        }
    });
}

#[test]
fn a_workspace_that_cannot_exist_is_an_error() {
    let mut image = image();
    image.functions[0].bundle.workspace_size = u64::MAX;
    let model = load(image).unwrap();
    assert!(matches!(model.session(&model.functions()[0]), Err(RunError::Workspace { .. })));
}

#[test]
fn the_borrowed_loader_runs_in_the_callers_memory_without_allocating() {
    #[repr(align(64))]
    struct Aligned<T>(T);

    let bytes = stream(&image());
    let mut flash = MmapMut::map_anon(4096).unwrap();
    flash[..bytes.len()].copy_from_slice(&bytes);
    let flash = flash.make_exec().unwrap();

    let before = ALLOCATIONS.get();
    let stream = Stream::parse(&flash).unwrap();
    assert!(stream.function("two").unwrap().io().map(|symbol| symbol.name).eq(["sum", "x", "y"]));
    let entry_point = stream.load_in_place().unwrap().entry_point("one").unwrap();
    let mut values = [10, 5, 0];
    let io = values.each_mut().map(|value: &mut i32| std::ptr::from_mut(value).cast());
    let Aligned(workspace) = &mut Aligned([MaybeUninit::uninit(); 65]);
    // SAFETY: the mapping is executable, and `io` points to three distinct `i32`s.
    let call = |io, workspace: &mut [_]| unsafe { entry_point.call(io, workspace, Hooks::default()) };
    assert_eq!(call(&io[..2], workspace), Err(CallError::IoCount { needed: 3 }));
    assert_eq!(call(&io, &mut workspace[..63]), Err(CallError::Workspace { needed: 64 }));
    assert_eq!(call(&io, &mut workspace[1..]), Err(CallError::Workspace { needed: 64 }));
    assert_eq!(call(&io, workspace), Ok(()));
    assert_eq!(values, [15, 5, 115]);
    assert_eq!(ALLOCATIONS.get(), before);

    let Aligned(memory) = &mut Aligned([0; 4096]);
    let needed = stream.code().len();
    assert_eq!(stream.load_into(&mut memory[..needed - 1]).unwrap_err(), StreamError::NoRoomForCode { needed });
    assert_eq!(stream.load_into(&mut memory[1..]).unwrap_err(), StreamError::Misaligned);
    memory[8..][..bytes.len()].copy_from_slice(&bytes);
    assert_eq!(Stream::parse(&memory[8..]).unwrap().load_in_place().unwrap_err(), StreamError::Misaligned);
}

#[test]
fn a_run_allocates_nothing() {
    let model = load(image()).unwrap();
    let start = ALLOCATIONS.get();
    let mut session = model.session_with_pool(&model.functions()[0], Arc::new(ThreadPool::new(2).unwrap())).unwrap();
    let warm = ALLOCATIONS.get();
    assert!(warm > start, "allocations are counted");
    accumulate(&mut session, 1).unwrap();
    trace(&mut session, &[0], |_, _| {}).unwrap();
    assert_eq!(ALLOCATIONS.get(), warm);
}

/// Writes the sum of its sizes to all of `y`.
unsafe extern "C" fn add_sizes(_: *const u8, io: *const *mut u8, _: *mut u8, _: *const Pool) -> i32 {
    // SAFETY: the arguments are those of the entry of `with_sizes()`.
    unsafe {
        let [rows, extra] = io.add(2).read().cast::<[i64; 2]>().read();
        std::slice::from_raw_parts_mut(io.add(3).read().cast(), (rows as usize).div_ceil(2))
            .fill((rows + extra) as i32);
    }
    0
}

fn open_model() -> Model {
    let mut image = with_sizes();
    image.processor = Processor::host().unwrap();
    image.code = jump_to(add_sizes as *const ());
    load(image).unwrap()
}

#[test]
fn an_open_function_runs_on_buffers_of_their_real_size_without_allocating() {
    let mut session = session(&open_model());
    let run = |session: &mut Session, rows: usize, y: &mut [i32]| {
        let inputs = [Input::from(&[0; 24][..3 * rows]), Input::from(&[0; 10][..rows + 2])];
        session.run(&inputs, &mut [y.into()]).map_err(|error| error.to_string())
    };
    assert!(run(&mut session, 8, &mut [0; 4]).unwrap_err().contains(r#""rows", of range 0..8, has no value"#));
    let before = ALLOCATIONS.get();
    for rows in 0..=8usize {
        let y = &mut [0; 4][..rows.div_ceil(2)];
        session.set_sizes(&[rows as i64, 2]).unwrap();
        run(&mut session, rows, y).unwrap();
        assert!(y.iter().all(|&sum| sum == rows as i32 + 2));
    }
    assert_eq!(ALLOCATIONS.get(), before);

    session.set_sizes(&[3, 2]).unwrap();
    assert_eq!(run(&mut session, 3, &mut [0; 4]).unwrap_err(), r#"output "y" has 8 bytes, but its buffer has 16"#);
    assert_eq!(run(&mut session, 2, &mut [0; 2]).unwrap_err(), r#"input "x" has 36 bytes, but its buffer has 24"#);
    let mut refusal = |sizes: &[i64]| session.set_sizes(sizes).unwrap_err().to_string();
    assert_eq!(refusal(&[-1, 2]), r#"the size "rows" is -1, outside its range 0..8"#);
    assert_eq!(refusal(&[3]), "the function has the sizes [rows=0..8, extra=2..2], but got 1 values");
    assert!(run(&mut session, 3, &mut [0; 2]).is_err(), "the earlier sizes are gone");
}

#[test]
fn an_open_function_is_found_by_any_shapes_in_range() {
    let model = open_model();
    assert_eq!(model.function_for(&[vec![5, 3], vec![7]]).ok(), model.function("main"));
    let refusal = |x: Vec<u64>| model.function_for(&[x, vec![7]]).unwrap_err().to_string();
    assert_eq!(refusal(vec![9, 3]), r#"the size "rows" is 9 in "x", outside its range 0..8"#);
    assert!(refusal(vec![5, 4]).ends_with("takes [[rows, 3], [rows + extra]] with rows=0..8, extra=2..2"));
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(pointer, layout) }
    }
}
