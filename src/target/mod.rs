//! The machine that code is compiled for: its triple, its instruction-set extensions, and what follows from them.

mod machine;
mod triple;

use std::fmt;

use castnet_runtime_stub::{Convention, Features, Image, Level, Processor};
use machine::EXTENSIONS;
pub(crate) use machine::{ByteDot, Emitter, Isa, Machine};
use target_lexicon::{BinaryFormat, OperatingSystem, Triple};

/// A triple or a processor that castnet cannot compile for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(String);

/// What code is compiled for. The same module and target always give the same bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: Triple,
    machine: &'static Machine,
    goal: Goal,
}

/// What kernels are chosen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// The least time. It is the default with an operating system.
    Speed,
    /// Little code and memory. It is the default without one.
    Size,
}

impl Target {
    /// This machine, with every extension that it has.
    pub fn host() -> Result<Self, TargetError> {
        Self::new(None, None)
    }

    /// The target for a triple, by default this machine's, and a processor such as `x86-64-v3` or `native`.
    ///
    /// The processor defaults to `native` without a triple, and to the architecture's baseline with one.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self, TargetError> {
        let cpu = cpu.or(triple.is_none().then_some("native"));
        let (mut triple, isa) = triple::parse(triple)?;
        if triple.binary_format == BinaryFormat::Unknown {
            triple.binary_format = BinaryFormat::Elf;
        }
        let machine = cpu.map_or(Ok(isa.baseline()), |cpu| named_machine(isa, cpu))?;
        let is_bare = matches!(triple.operating_system, OperatingSystem::None_ | OperatingSystem::Unknown);
        Ok(Self { triple, machine, goal: if is_bare { Goal::Size } else { Goal::Speed } })
    }

    /// The system that an image was compiled for, with its baseline processor.
    pub(crate) fn of(image: &Image) -> Result<Self, TargetError> {
        let target = Self::new(Some(&image.triple), None)?;
        if target.processor().convention != image.processor.convention {
            return Err(TargetError(format!("the code lacks the calling convention of {target}: compile it again")));
        }
        Ok(target)
    }

    /// The same machine, with kernels chosen for `goal`.
    pub fn with_goal(self, goal: Goal) -> Self {
        Self { goal, ..self }
    }

    /// What a processor needs in order to run this target's code.
    pub fn processor(&self) -> Processor {
        let Level { architecture, features, .. } = self.machine.level;
        let is_windows = self.triple().operating_system == OperatingSystem::Windows;
        Processor {
            architecture,
            convention: if is_windows { Convention::Windows } else { Convention::Standard },
            features,
        }
    }

    /// The triple from which Cranelift takes the calling convention and the object format.
    pub(crate) fn triple(&self) -> Triple {
        let mut triple = self.triple.clone();
        // Cygwin has both from Windows, but would be given those of Linux.
        if triple.operating_system == OperatingSystem::Cygwin {
            triple.operating_system = OperatingSystem::Windows;
            triple.binary_format = BinaryFormat::Coff;
        }
        triple
    }

    pub(crate) fn machine(&self) -> &'static Machine {
        self.machine
    }

    pub(crate) fn goal(&self) -> Goal {
        self.goal
    }
}

/// The machine for a processor's name and its suffixes.
fn named_machine(isa: Isa, cpu: &str) -> Result<&'static Machine, TargetError> {
    let architecture = isa.baseline().level.architecture;
    let mut words = cpu.split('+');
    let mut features = match words.next().unwrap_or_default() {
        "native" => match Processor::host() {
            Some(host) if host.architecture == architecture => host.features,
            _ => {
                let fault = "the processor `native` is this machine's, but the target is of another kind";
                return Err(TargetError(fault.to_owned()));
            }
        },
        name => {
            let rows = isa.machines().map(|machine| (machine.level.name, machine.level));
            look_up("processor", rows.filter(|(name, _)| !name.contains('+')).collect(), name)?
        }
    };
    for word in words {
        let rows = EXTENSIONS.iter().copied().filter(|(_, level)| level.architecture == architecture);
        features = features.union(look_up("extension", rows.collect(), word)?);
    }
    Ok(isa.best_with(features))
}

fn look_up(kind: &str, rows: Vec<(&str, Level)>, name: &str) -> Result<Features, TargetError> {
    rows.iter().find(|row| row.0 == name).map(|row| row.1.features).ok_or_else(|| {
        let known: Vec<&str> = rows.iter().map(|row| row.0).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        TargetError(format!("unknown {kind} {name:?}: for this target castnet knows {known}"))
    })
}

/// The triple.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.triple.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINUX: Option<&str> = Some("x86_64-unknown-linux-gnu");

    #[test]
    fn a_triple_defaults_to_its_baseline_and_suffixes_add_to_it() {
        let lanes = |triple, cpu| Target::new(triple, cpu).unwrap().machine.lanes;
        assert_eq!(lanes(LINUX, None), 4);
        assert_eq!(lanes(LINUX, Some("x86-64-v2+avx2")), 8);
        assert_eq!(lanes(LINUX, Some("x86-64-v4")), 16);
        assert_eq!(lanes(Some("riscv64gc-unknown-none-elf"), None), 1);
    }

    #[test]
    fn a_triple_gets_its_systems_convention_and_format_or_is_refused() {
        let system = |triple| {
            let target = Target::new(Some(triple), None).ok()?;
            Some((target.processor().convention, target.triple().binary_format))
        };
        for triple in
            ["x86_64-pc-cygwin", "x86_64-unknown-cygwin", "x86_64-pc-windows-gnullvm", "aarch64-pc-windows-msvc"]
        {
            assert_eq!(system(triple), Some((Convention::Windows, BinaryFormat::Coff)), "{triple}");
        }
        for triple in ["riscv64-unknown-elf", "x86_64-fortanix-unknown-sgx", "aarch64-linux-android", "x86_64-acme-elf"]
        {
            assert_eq!(system(triple), Some((Convention::Standard, BinaryFormat::Elf)), "{triple}");
        }
        let unclear = ["x86_64-mingw32", "x86_64-w64-mingw32", "x86_64-msys", "x86_64-msvc", "aarch64-apple"];
        let foreign = ["x86_64-ibm-zos", "aarch64-ibm-aix", "riscv64gc-pc-cygwin", "x86_64-unknown-linux-wasm"];
        for triple in unclear.into_iter().chain(foreign) {
            assert_eq!(system(triple), None, "{triple}");
        }
    }

    #[test]
    fn a_refusal_lists_what_is_supported() {
        let refusal = |triple, cpu| Target::new(triple, cpu).unwrap_err().to_string();
        for triple in ["thumbv7em-none-eabihf", "riscv64imac-unknown-none-elf", "x86_64-unknown-uefi"] {
            assert!(refusal(Some(triple), None).contains("aarch64"));
        }
        assert!(refusal(LINUX, Some("armv8-a")).contains("x86-64-v2, x86-64-v3, x86-64-v4"));
        assert!(refusal(LINUX, Some("x86-64-v3+neon")).contains("avx2, avx512"));
    }
}
