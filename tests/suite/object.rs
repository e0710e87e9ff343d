//! Objects and headers, linked into programs by the system's C compiler. Each program exits with 0 if all is well.

use std::fs::{self, File};
use std::process::Command;

use castnet::graph::ValueType;
use castnet::{CompileOptions, Compiled, ElementType, EmitError, Module, Target, Tensor, TensorType, Weights};
use cranelift_object::object::{elf, macho, pe};
use tempfile::TempDir;

const C: &[&str] = &["cc", "-std=c99", "-Wcast-qual", "-Wshadow", "-Wconversion"];
const CXX: &[&str] = &["c++", "-std=c++11"];

const PRELUDE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(condition) do { if (!(condition)) { fputs(#condition, stderr); exit(1); } } while (0)
#define ALIGNED __attribute__((aligned(CASTNET_ALIGNMENT)))
"#;

struct Program {
    folder: TempDir,
    names: Vec<&'static str>,
}

impl Program {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), names: Vec::new() }
    }

    fn with(mut self, name: &'static str, module: &Module, weights: Weights) -> Self {
        let compiled = compile(module, Target::host().unwrap());
        let path = self.folder.path().join(name);
        compiled.write_object(name, weights, File::create(path.with_extension("o")).unwrap()).unwrap();
        fs::write(path.with_extension("h"), compiled.header(name, weights).unwrap()).unwrap();
        fs::write(path.with_extension("weights"), &compiled.image().weights).unwrap();
        self.names.push(name);
        self
    }

    fn run(&self, compiler: &[&str], source: &str) {
        let includes: String = self.names.iter().map(|name| format!("#include \"{name}.h\"\n").repeat(2)).collect();
        let file = if compiler == CXX { "main.cpp" } else { "main.c" };
        fs::write(self.folder.path().join(file), includes + PRELUDE + source).unwrap();
        let mut build = Command::new(compiler[0]);
        build.args(&compiler[1..]).args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread", "-o", "main", file]);
        build.args(self.names.iter().map(|name| format!("{name}.o")));
        for mut command in [build, Command::new(self.folder.path().join("main"))] {
            let output = command.current_dir(&self.folder).output().unwrap();
            // The linker's warnings, such as that of an executable stack, count too.
            let complaints = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && complaints.is_empty(), "{command:?}: {}\n{complaints}", output.status);
        }
    }
}

fn compile(module: &Module, target: Target) -> Compiled {
    let mut options = CompileOptions::new(target);
    options.instrument = true;
    castnet::compile(module, &options).unwrap()
}

/// `y = x · w` for an `n` by `n` matrix `w` whose entry in row `i` and column `j` is `(i + 2j) mod 5`.
fn product(n: usize) -> Module {
    let ty = TensorType::new(ElementType::F32, [n, n]);
    let w = Tensor::from_fn(ty.clone(), |at| (((at / n + 2 * (at % n)) % 5) as i64).into()).unwrap();
    let mut module = Module::new();
    let mut f = module.function("main");
    let x = f.input("x", ty).unwrap();
    f.output("y", f.matmul(x, f.constant(w).unwrap()).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

/// Each of seven scalars is added to twice the sum so far.
fn awkward_names() -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let mut sum = f.scalar(ElementType::I32, 0).unwrap();
    for name in ["in.1", "IN_1", "in_1_2", "", "class", "*/ \"%s\"\\\n??/", "größe"] {
        let x = f.input(name, TensorType::new(ElementType::I32, [])).unwrap();
        sum = f.add(f.add(sum, sum).unwrap(), x).unwrap();
    }
    f.output("NULL", sum).unwrap();
    f.finish().unwrap();
    module
}

fn two_models_in_one_program(compiler: &[&str]) {
    let program = Program::new().with("small", &product(2), Weights::Embedded);
    program.with("odd", &awkward_names(), Weights::Embedded).run(
        compiler,
        r#"
static unsigned char workspace[SMALL_WORKSPACE_SIZE + ODD_WORKSPACE_SIZE] ALIGNED;
int main(void) {
    const float x[SMALL_IN_X_LENGTH] = {1, 2, 3, 4};
    const int shape[SMALL_OUT_Y_RANK] = SMALL_OUT_Y_SHAPE;
    const int32_t zero = 0, one = 1;
    const castnet_bundle *bundle = odd_bundle();
    float y[SMALL_OUT_Y_LENGTH];
    int32_t sum;
    CHECK(small_supported() && odd_supported());
    CHECK((uintptr_t)small_weights % CASTNET_ALIGNMENT == 0 && (uintptr_t)odd_weights % CASTNET_ALIGNMENT == 0);
    CHECK(shape[0] == 2 && shape[1] == 2 && SMALL_OUT_Y_SIZE == sizeof y && SMALL_OUT_Y_TYPE == CASTNET_TYPE_F32);
    CHECK(small_infer(small_weights, x, y, workspace, NULL) == CASTNET_OK);
    CHECK(y[0] == 2 && y[1] == 8 && y[2] == 4 && y[3] == 18);
    CHECK(odd_infer(odd_weights, &one, &zero, &one, &one, &zero, &zero, &one, &sum, workspace, NULL) == CASTNET_OK);
    CHECK(sum == 89);
    CHECK(ODD_IN_IN_1_INDEX == 0 && ODD_IN_IN_1_3_INDEX == 1 && ODD_IN_IN_1_2_INDEX == 2 && ODD_OUT_NULL_INDEX == 7);
    CHECK(bundle->run == odd_run && bundle->io_count == 8 && bundle->symbols[7].category == CASTNET_CATEGORY_OUTPUT);
    CHECK(!strcmp(bundle->symbols[5].name, "*/ \"%s\"\\\n?\?/") && !strcmp(bundle->symbols[6].name, "größe"));
    return 0;
}
"#,
    );
}

#[test]
fn two_models_link_into_one_c_program() {
    two_models_in_one_program(C);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn two_models_link_into_one_cxx_program() {
    two_models_in_one_program(CXX);
}

#[test]
fn the_caller_supplies_the_weights_the_threads_and_the_tracer() {
    Program::new().with("big", &product(256), Weights::File).run(
        C,
        r#"
#include <pthread.h>
enum { N = 256, THREADS = 3 };
static unsigned char weights[BIG_WEIGHTS_SIZE] ALIGNED, workspace[BIG_WORKSPACE_SIZE_FOR(THREADS)] ALIGNED;
static float x[N][N], y[N][N];
const int big_weights = 0; /* The object must not define it. */

struct share { castnet_task task; void *arguments; size_t thread, begin, end; };
static void *work(void *argument) {
    struct share *share = argument;
    if (share->begin < share->end) share->task(share->arguments, share->thread, share->begin, share->end);
    return NULL;
}
static void parallel_for(void *calls, castnet_task task, void *arguments, size_t count) {
    pthread_t threads[THREADS];
    struct share shares[THREADS];
    for (size_t t = 0; t < THREADS; t++) {
        shares[t] = (struct share){task, arguments, t, count * t / THREADS, count * (t + 1) / THREADS};
        CHECK(!pthread_create(&threads[t], NULL, work, &shares[t]));
    }
    for (size_t t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    ++*(int *)calls;
}
static void event(void *events, uint32_t kernel, uint32_t ended) {
    CHECK(kernel < BIG_KERNEL_COUNT && *big_kernel_name(kernel) && ended == (*(uint32_t *)events)++ % 2);
}

int main(void) {
    int calls = 0;
    uint32_t events = 0;
    castnet_pool pool = {parallel_for, &calls};
    castnet_tracer tracer = {event, &events};
    void *io[] = {x, y};
    FILE *file = fopen("big.weights", "rb");
    CHECK(file && fread(weights, 1, sizeof weights, file) == sizeof weights && fgetc(file) == EOF);
    for (int i = 0; i < N; i++) x[i][N - 1 - i] = 1;
    CHECK(big_run_traced(weights, io, workspace, &pool, &tracer) == CASTNET_OK);
    CHECK(calls > 0 && events == 2 * BIG_KERNEL_COUNT);
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) CHECK((int)y[i][j] == (N - 1 - i + 2 * j) % 5);
    return 0;
}
"#,
    );
}

#[test]
fn each_function_has_an_entry_point_and_returns_its_status() {
    let mut module = Module::new();
    let table = module.add_constant("table", Tensor::vector(&[10.0f32, 20.0, 30.0]));
    for (name, count) in [("look up", 1), ("look-up", 2)] {
        let mut f = module.function(name);
        let index = f.input("index", TensorType::new(ElementType::I64, [count])).unwrap();
        let index = f.checked_index(index, 3).unwrap();
        f.output("value", f.take(f.load(table).unwrap(), 0, index).unwrap()).unwrap();
        f.finish().unwrap();
    }
    Program::new().with("m", &module, Weights::Embedded).run(
        C,
        r#"
static unsigned char workspace[M_LOOK_UP_WORKSPACE_SIZE + M_LOOK_UP_2_WORKSPACE_SIZE] ALIGNED;
int main(void) {
    const int64_t index[] = {2, 0, 3};
    float value[2];
    CHECK(m_look_up_infer(m_weights, index + 1, value, workspace, NULL) == CASTNET_OK && value[0] == 10);
    CHECK(m_look_up_2_infer(m_weights, index, value, workspace, NULL) == CASTNET_OK);
    CHECK(value[0] == 30 && value[1] == 10);
    CHECK(m_look_up_2_infer(m_weights, index + 1, value, workspace, NULL) == CASTNET_INDEX_OUT_OF_RANGE);
    return 0;
}
"#,
    );
}

/// Its sizes have awkward names. `y` is the first half of the rows of `x`, rounded up, times the scalar `by`.
pub fn open_module() -> Module {
    let mut module = Module::new();
    let mut f = module.function("main");
    let rows = f.size("past + new", 0..=5).unwrap();
    let columns = f.size("class", 1..=3).unwrap();
    f.size("Past */ new", 7..=7).unwrap();
    let x = f.input("x", ValueType::new(ElementType::I32, [rows.clone(), columns])).unwrap();
    let by = f.input("by", TensorType::new(ElementType::I32, [])).unwrap();
    let half = f.slice(x, 0, 0.into()..rows.div_ceil(2)).unwrap();
    f.output("y", f.mul(half, by).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

fn open_sizes(compiler: &[&str]) {
    Program::new().with("small", &product(2), Weights::Embedded).with("m", &open_module(), Weights::Embedded).run(
        compiler,
        r#"
static unsigned char workspace[M_WORKSPACE_SIZE] ALIGNED;
int main(void) {
    const castnet_open_bundle *described = castnet_as_open(m_bundle());
    const int64_t values[M_SIZE_COUNT] = {3, 2, 7};
    const int32_t x[M_IN_X_LENGTH] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, by = 2;
    int32_t y[M_OUT_Y_LENGTH];
    uint64_t shape[M_OUT_Y_RANK];
    m_sizes sizes = {0, 0, 7};
    CHECK(M_SIZES_INDEX == 2 && M_INPUT_COUNT == 3 && M_OUT_Y_INDEX == 3 && M_OUT_Y_LENGTH == 9);
    CHECK(M_SIZE_PAST_NEW_HIGH == 5 && M_SIZE_SIZE_CLASS_LOW == 1 && sizes.past_new_2 == M_SIZE_PAST_NEW_2_LOW);
    for (sizes.past_new = -1; sizes.past_new <= 6; sizes.past_new++) {
        for (sizes.size_class = 1; sizes.size_class <= 3; sizes.size_class++) {
            const int fits = 0 <= sizes.past_new && sizes.past_new <= 5;
            const int32_t length = fits ? (int32_t)((sizes.past_new + 1) / 2 * sizes.size_class) : 0;
            memset(y, 0, sizeof y);
            CHECK(m_infer(m_weights, x, &by, &sizes, y, workspace, NULL) == (fits ? 0 : CASTNET_SIZE_OUT_OF_RANGE));
            for (int32_t i = 0; i < M_OUT_Y_LENGTH; i++) CHECK(y[i] == (i < length ? 2 * x[i] : 0));
            CHECK(fits ? m_out_y_length_for(&sizes) == (size_t)length : m_out_y_size_for(&sizes) <= M_OUT_Y_SIZE);
            CHECK(m_in_by_size_for(&sizes) == 4);
        }
    }
    CHECK(!castnet_as_open(small_bundle()) && described && described->size_count == 3);
    CHECK(!strcmp(described->ranges[2].name, "Past */ new") && described->ranges[1].high == 3);
    described->shape_for(values, M_OUT_Y_INDEX, shape);
    CHECK(shape[0] == 2 && shape[1] == 2);
    return 0;
}
"#,
    );
}

#[test]
fn a_c_program_chooses_sizes() {
    open_sizes(C);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cxx_program_chooses_sizes() {
    open_sizes(CXX);
}

#[test]
fn tensors_choose_sizes() {
    let model = crate::support::jit(&open_module(), &CompileOptions::new(Target::host().unwrap()));
    let run = |x: Tensor| crate::support::run(&model, &[x, Tensor::new([], &[2]).unwrap()], None);
    assert_eq!(run(Tensor::new([3, 1], &[1, 2, 3]).unwrap()).unwrap(), [Tensor::new([2, 1], &[2, 4]).unwrap()]);
    let refusal = |x: Tensor| run(x).unwrap_err().to_string();
    assert!(refusal(Tensor::new([1, 4], &[0; 4]).unwrap()).contains(r#""class" is 4 in "x", outside its range 1..3"#));
    assert!(refusal(Tensor::vector(&[0])).contains("i32[past + new, class]"));
}

/// Two functions, `first` and `second`, that each add `length` numbers which count up from `value`.
fn shifts(length: usize, value: f32) -> Module {
    let mut module = Module::new();
    for name in ["first", "second"] {
        let mut f = module.function(name);
        let x = f.input("x", TensorType::new(ElementType::F32, [length])).unwrap();
        let shift = Tensor::vector(&(0..length).map(|at| value + at as f32).collect::<Vec<_>>());
        f.output("y", f.add(x, f.constant(shift).unwrap()).unwrap()).unwrap();
        f.finish().unwrap();
    }
    module
}

#[test]
fn other_weights_get_a_status_before_anything_is_written() {
    let mut program = Program::new().with("m", &shifts(100, 1.0), Weights::File);
    for (name, length, value) in
        [("same", 100, 1.0), ("retrained", 100, 2.0), ("shorter", 3, 1.0), ("longer", 101, 1.0)]
    {
        program = program.with(name, &shifts(length, value), Weights::Embedded);
    }
    program.run(
        C,
        r#"
static unsigned char cut[M_WEIGHTS_SIZE] ALIGNED, workspace[M_FIRST_WORKSPACE_SIZE + M_SECOND_WORKSPACE_SIZE] ALIGNED;
static float x[100], y[100];
static void event(void *context, uint32_t kernel, uint32_t ended) { (void)context, (void)kernel, (void)ended; exit(1); }
int main(void) {
    const void *others[] = {retrained_weights, shorter_weights, longer_weights, cut};
    const castnet_tracer tracer = {event, NULL};
    void *io[] = {x, y};
    memcpy(cut, same_weights, sizeof cut - 16);
    for (int i = 0; i < 4; i++) {
        CHECK(m_first_run(others[i], io, workspace, NULL) == CASTNET_WRONG_WEIGHTS);
        CHECK(m_second_run_traced(others[i], io, workspace, NULL, &tracer) == CASTNET_WRONG_WEIGHTS);
    }
    CHECK(y[0] == 0 && y[99] == 0);
    CHECK(m_second_run(same_weights, io, workspace, NULL) == CASTNET_OK && y[0] == 1 && y[99] == 100);
    return 0;
}
"#,
    );
}

#[test]
fn a_model_without_weights_reads_none() {
    Program::new().with("m", &awkward_names(), Weights::File).run(
        C,
        r#"
static unsigned char workspace[M_WORKSPACE_SIZE] ALIGNED;
int main(void) {
    int32_t one = 1, sum;
    CHECK(M_WEIGHTS_SIZE == 0);
    CHECK(m_infer(NULL, &one, &one, &one, &one, &one, &one, &one, &sum, workspace, NULL) == CASTNET_OK && sum == 127);
    return 0;
}
"#,
    );
}

/// The test plays the object and the kernel.
#[test]
#[cfg(target_os = "linux")]
fn on_macos_the_header_asks_the_kernel_about_avx512() {
    let program = Program::new();
    let compiled = compile(&product(2), Target::new(Some("x86_64-apple-darwin"), Some("x86-64-v4")).unwrap());
    fs::write(program.folder.path().join("m.h"), compiled.header("m", Weights::Embedded).unwrap()).unwrap();
    program.run(
        C,
        r#"
#include "m.h"
static const char *release;
static int has_avx512;
int32_t m_level(void) { return CASTNET_LEVEL_X86_64_V4; }
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    CHECK(!new_value && !new_size);
    if (!strcmp(name, "hw.optional.avx512f") && *size == sizeof(int)) *(int *)value = has_avx512;
    if (!strcmp(name, "kern.osrelease") && *size > strlen(release)) strcpy(value, release);
    return 0;
}
static int answer(int flag, const char *version) {
    has_avx512 = flag, release = version;
    return m_supported();
}
int main(void) {
    CHECK(answer(1, "21.3.0") && answer(1, "21.10.0") && answer(1, "24.0.0"));
    CHECK(!answer(0, "24.0.0") && !answer(1, "21.2.0") && !answer(1, "19.6.0") && !answer(1, ""));
    return 0;
}
"#,
    );
}

#[test]
fn the_format_follows_the_target() {
    for (triple, magic) in [
        ("aarch64-unknown-none", &elf::ELFMAG[..]),
        ("riscv64gc-unknown-linux-gnu", &elf::ELFMAG),
        ("aarch64-apple-darwin", &macho::MH_MAGIC_64.to_le_bytes()),
        ("x86_64-pc-windows-msvc", &pe::IMAGE_FILE_MACHINE_AMD64.to_le_bytes()),
        ("x86_64-pc-cygwin", &pe::IMAGE_FILE_MACHINE_AMD64.to_le_bytes()),
    ] {
        let compiled = compile(&product(2), Target::new(Some(triple), None).unwrap());
        let mut object = Vec::new();
        compiled.write_object("m", Weights::Embedded, &mut object).unwrap();
        assert!(object.starts_with(magic), "{triple}");
        assert!(compiled.header("m", Weights::Embedded).unwrap().contains(triple));
    }
}

#[test]
fn a_name_that_c_cannot_spell_is_refused() {
    let compiled = compile(&product(2), Target::host().unwrap());
    for name in ["", "2d", "a-b", "_a", "é"] {
        assert!(matches!(compiled.header(name, Weights::Embedded), Err(EmitError::Name(_))));
        assert!(matches!(compiled.write_object(name, Weights::Embedded, Vec::new()), Err(EmitError::Name(_))));
    }
}

#[test]
fn state_that_grows_takes_its_room_and_advances() {
    let program = Program::new().with("m", &crate::sessions::appender(), Weights::Embedded);
    program.with("two", &crate::sessions::diverging(), Weights::Embedded).run(
        C,
        r#"
static unsigned char workspace[M_WORKSPACE_SIZE] ALIGNED;

int main(void) {
    float x[] = {1, 2, 3, 4, 10, 20, 30, 40}, cache[M_STATE_CACHE_LENGTH] = {0}, before[M_STATE_CACHE_LENGTH], y[2];
    m_sizes sizes = {4, 0};
    two_sizes apart = {1};
    int64_t values[] = {2, 3};
    CHECK(m_state_cache_size_for(&sizes) == sizeof cache && sizeof cache == 48);
    CHECK(m_infer(m_weights, x, cache, &sizes, y, workspace, NULL) == CASTNET_OK && cache[6] == 10);
    m_advance(&sizes);
    memcpy(before, cache, sizeof cache);
    CHECK(sizes.past == 4);
    CHECK(m_infer(m_weights, x, cache, &sizes, y, workspace, NULL) == CASTNET_STATE_FULL);
    CHECK(!memcmp(before, cache, sizeof cache));
    sizes.size_new = 2;
    CHECK(m_infer(m_weights, x, cache, &sizes, y, workspace, NULL) == CASTNET_OK && y[1] == 107);
    m_advance(&sizes);
    sizes.size_new = 1;
    CHECK(sizes.past == 6 && m_infer(m_weights, x, cache, &sizes, y, workspace, NULL) == CASTNET_STATE_FULL);
    castnet_as_open(m_bundle())->advance(values);
    CHECK(values[1] == 5);
    two_advance(&apart);
    CHECK(apart.past == 2);
    two_advance(&apart);
    CHECK(apart.past < 0);
    return 0;
}
"#,
    );
}
