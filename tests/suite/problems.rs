//! Graphs with their answers, for code that runs outside this process. Many are linked into one C program.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use castnet::{
    CompileOptions, Compiled, Module, RamError, Target, Tensor, Weights, compile, compile_within, interpret,
};

use crate::networks::network;
use crate::support::mismatch;
use crate::{bytes, differential, narrow_weights};

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Plain,
    Unoptimized,
    LeastRam,
}

pub struct Problem {
    pub title: String,
    module: Module,
    manner: Manner,
    pub inputs: Vec<Tensor>,
    pub expected: Vec<Tensor>,
    tolerances: Vec<f64>,
}

impl Problem {
    fn new(title: String, module: Module, manner: Manner, inputs: Vec<Tensor>, mut tolerances: Vec<f64>) -> Self {
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        // Any further outputs are counts.
        tolerances.resize(expected.len().max(tolerances.len()), 0.0);
        assert_eq!(expected.len(), tolerances.len());
        Self { title, module, manner, inputs, expected, tolerances }
    }

    pub fn exact(title: &str, module: Module, inputs: Vec<Tensor>) -> Self {
        let outputs = interpret(&module.functions()[0], &inputs).unwrap().len();
        Self::new(title.to_owned(), module, Manner::Plain, inputs, vec![0.0; outputs])
    }

    pub fn compile(&self, target: &Target) -> Compiled {
        let mut options = CompileOptions::new(target.clone());
        options.optimize = self.manner != Manner::Unoptimized;
        let compiled = match self.manner {
            Manner::LeastRam => {
                // Printing takes less time than a C compiler, and its allowance leaves room for any stack.
                let printed = Target::c_source(Some(&target.to_string()), Some(target.levels()[0].name));
                let quick = printed.ok().filter(|printed| printed.levels() == target.levels());
                let least = least_ram(&self.module, &quick.map_or_else(|| options.clone(), CompileOptions::new));
                compile_within(&self.module, &options, least)
            }
            _ => compile(&self.module, &options).map_err(RamError::from),
        };
        compiled.unwrap_or_else(|error| panic!("{}: {error}", self.title))
    }

    /// Takes this problem's outputs from the front of `bytes`, and says how they are wrong.
    pub fn faults(&self, bytes: &mut &[u8]) -> Vec<String> {
        let fault = |(expected, &tolerance): (&Tensor, &f64)| {
            let found = bytes.split_off(..expected.bytes().len()).expect(&self.title);
            let found = Tensor::from_bytes(expected.ty().clone(), found).unwrap();
            mismatch(&found, expected, tolerance).map(|how| format!("{}: {how}", self.title))
        };
        self.expected.iter().zip(&self.tolerances).filter_map(fault).collect()
    }
}

/// What the error for a limit of 0 says is enough.
pub fn least_ram(module: &Module, options: &CompileOptions) -> u64 {
    match compile_within(module, options, 0) {
        Err(RamError::Exceeded { workspace, io, stack, .. }) => workspace + io + stack,
        other => panic!("{:?}", other.err()),
    }
}

/// 150 random graphs, 50 open ones, 158 layers of bytes, some of narrow weights and 40 networks. Of those it takes every
/// `step`th from the `first` on, since a C compiler is slow. With `CASTNET_SEEDS` it takes all,
/// and the graphs and networks are those of the seeds.
pub fn problems(first: usize, step: usize) -> Vec<Problem> {
    let (first, step) = if differential::seeds(0..0).is_empty() { (first, step) } else { (0, 1) };
    let graphs = differential::seeds(0..150).skip(first).step_by(step).map(|seed| {
        let case = differential::generate(seed);
        let manner = if (seed / step as u64).is_multiple_of(5) { Manner::Unoptimized } else { Manner::Plain };
        Problem::new(format!("seed {seed}"), case.module, manner, case.inputs, case.tolerances)
    });
    let open = differential::seeds(0..50).skip(first).step_by(step).filter_map(|seed| {
        let (case, _) = differential::generate_open(seed, differential::Form::Counted, 0);
        let runs = interpret(&case.module.functions()[0], &case.inputs).is_ok();
        runs.then(|| {
            Problem::new(format!("open seed {seed}"), case.module, Manner::Plain, case.inputs, case.tolerances)
        })
    });
    let layers = bytes::matrix_products().chain(bytes::convolutions()).chain(bytes::wide_convolutions());
    let layers = layers.chain(bytes::window_sums()).enumerate().skip(first).step_by(step);
    let layers = layers.map(|(i, it)| Problem::exact(&format!("byte layer {i}"), it.module, it.inputs.into()));
    let networks = differential::seeds(0..40).skip(first).step_by(step).map(|seed| {
        let it = network(seed);
        let manner = if (seed / step as u64).is_multiple_of(2) { Manner::LeastRam } else { Manner::Plain };
        Problem::new(format!("network {seed}"), it.module, manner, vec![it.input], vec![it.tolerance])
    });
    let narrow = differential::seeds(0..60).skip(first).step_by(step).filter_map(|seed| {
        let (module, runs) = narrow_weights::layer(seed);
        // A driver gives no sizes.
        let [inputs] = runs.try_into().ok()?;
        Some(Problem::new(format!("narrow layer {seed}"), module, Manner::Plain, inputs, vec![1e-5, 0.0]))
    });
    graphs.chain(open).chain(layers).chain(narrow).chain(networks).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Object,
    Shared,
    Source,
}

/// Compiles the problems into `folder`, with `models.h`, which lists them for a driver, and all their `inputs` in one file.
/// Gives each one's file, and the stack that it may take.
pub fn write_models(problems: &[Problem], target: &Target, form: Form, folder: &Path) -> Vec<(String, u64)> {
    let mut declarations = String::new();
    let mut rows = String::new();
    let mut files = Vec::new();
    for (number, problem) in problems.iter().enumerate() {
        let compiled = problem.compile(target);
        let name = format!("m{number}");
        let file = match form {
            Form::Object => format!("{name}.o"),
            Form::Shared => format!("{name}.so"),
            Form::Source => format!("{name}.c"),
        };
        let out = std::io::BufWriter::new(File::create(folder.join(&file)).unwrap());
        match form {
            Form::Object => compiled.write_object(&name, Weights::Embedded, out).unwrap(),
            Form::Shared => compiled.write_shared(&name, Weights::Embedded, Some(file.as_ref()), out).unwrap(),
            Form::Source => compiled.write_source(&name, Weights::Embedded, out).unwrap(),
        }
        let bundle = &compiled.image().functions[0].bundle;
        files.push((file, bundle.stack_size));
        let tensor = |symbol: &castnet::stub::Symbol| format!("{{{}, {}, 0}}", symbol.size, symbol.element.size());
        let tensors = bundle.io().iter().map(tensor).collect::<Vec<_>>().join(", ");
        let counts = format!("{}, {}, {}", bundle.workspace_size, bundle.inputs().len(), bundle.io().len());
        _ = writeln!(declarations, "extern entry {name}_run;\nextern const unsigned char {name}_weights[];");
        _ = writeln!(declarations, "static const struct tensor {name}_tensors[] = {{{tensors}}};");
        _ = writeln!(rows, "{{{:?}, {name}_run, {name}_weights, {counts}, {name}_tensors}},", problem.title);
    }
    let table = format!("{declarations}static const struct model models[] = {{\n{rows}{{0}}}};\n");
    fs::write(folder.join("models.h"), format!("{}\n{table}", include_str!("../../checks/models.h"))).unwrap();
    let inputs: Vec<&[u8]> = problems.iter().flat_map(|problem| &problem.inputs).map(Tensor::bytes).collect();
    fs::write(folder.join("inputs"), inputs.concat()).unwrap();
    files
}

/// Links the `models` in `folder` into the program `driver`, which reads the inputs and writes the outputs.
pub fn link_driver(compiler: &mut Command, models: &[(String, u64)], folder: &Path) {
    fs::write(folder.join("driver.c"), include_str!("differential/driver.c")).unwrap();
    output(compiler.current_dir(folder).args(["-o", "driver", "driver.c"]).args(models.iter().map(|(file, _)| file)));
}

/// Runs the driver in `folder`, and asserts that each output is right.
pub fn assert_solved(problems: &[Problem], driver: &mut Command, folder: &Path) {
    let outputs = output(driver.current_dir(folder).stdin(File::open(folder.join("inputs")).unwrap()));
    let mut rest = &outputs[..];
    let faults: Vec<String> = problems.iter().flat_map(|problem| problem.faults(&mut rest)).collect();
    assert!(faults.is_empty() && rest.is_empty(), "{driver:?}:\n{}", faults.join("\n"));
}

pub fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<&str> = complaints.lines().collect();
    let last = lines[lines.len().saturating_sub(30)..].join("\n");
    assert!(output.status.success(), "{:?}: {}:\n{last}", command.get_program(), output.status);
    output.stdout
}
