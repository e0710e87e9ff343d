//! The machine that code is compiled for: its triple, its instruction-set extensions, and what follows from them.

mod machine;
mod triple;

use std::fmt;

use castnet_runtime_stub::{Convention, Features, Image, Level, Processor};
use machine::EXTENSIONS;
pub(crate) use machine::{ByteDot, Emitter, Isa, Machine};
use target_lexicon::{BinaryFormat, OperatingSystem, Triple};
pub(crate) use triple::System;

/// A triple or a processor that castnet cannot compile for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(String);

/// What code is compiled for. The same module and target always give the same bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: Triple,
    /// One for each level that gets code, the best last.
    machines: Vec<&'static Machine>,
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
    /// This machine alone, with every extension that it has. For code that others will run, use [`Target::new`].
    pub fn host() -> Result<Self, TargetError> {
        Self::new(None, Some("native"))
    }

    /// The target for a triple, by default this machine's, and a processor such as `x86-64-v3` or `native`.
    ///
    /// Without a processor the code runs on any of the architecture. Where it can find out what it runs on, it has
    /// several [levels](Self::levels) over one copy of the weights, and uses the best.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self, TargetError> {
        let (mut triple, isa) = triple::parse(triple)?;
        if triple.binary_format == BinaryFormat::Unknown {
            triple.binary_format = BinaryFormat::Elf;
        }
        let system = System::of(&triple);
        let machines = match cpu {
            Some(cpu) => vec![named_machine(isa, cpu)?],
            None => isa.default_machines(system),
        };
        Ok(Self { triple, machines, goal: if system == System::Bare { Goal::Size } else { Goal::Speed } })
    }

    /// The system that an image was compiled for, with its default levels.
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

    /// The same, for processors that are known to be `floor` or better.
    pub(crate) fn at_least(mut self, floor: &'static Machine) -> Self {
        let has_floor = |machine: &&Machine| machine.level.features.contains(floor.level.features);
        if !self.machines.iter().all(has_floor) {
            let better = floor.isa.machines().skip_while(|machine| *machine != floor);
            self.machines = better.filter(|machine| *machine == floor || self.machines.contains(machine)).collect();
        }
        self
    }

    /// The levels that get code, the best last. One that only adds products of bytes is left out of a model that has none.
    pub fn levels(&self) -> Vec<Level> {
        self.machines.iter().map(|machine| machine.level).collect()
    }

    /// The least that a processor needs in order to run this target's code.
    pub fn processor(&self) -> Processor {
        let Level { architecture, features, .. } = self.machines[0].level;
        let is_windows = self.system() == System::Windows;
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

    pub(crate) fn machines(&self) -> &[&'static Machine] {
        &self.machines
    }

    pub(crate) fn isa(&self) -> Isa {
        self.machines[0].isa
    }

    pub(crate) fn system(&self) -> System {
        System::of(&self.triple)
    }

    /// Whether its code has registers that only later versions of macOS keep through a signal.
    pub(crate) fn needs_recent_macos(&self) -> bool {
        self.system() == System::MacOs && self.processor().features.contains(Features::AVX512)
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

    fn levels(target: Target) -> String {
        target.levels().iter().map(|level| level.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_table_has_every_level_in_order() {
        let machines = [Isa::X86_64, Isa::Aarch64, Isa::Riscv64].into_iter().flat_map(Isa::machines);
        assert!(machines.map(|machine| &machine.level).eq(Level::ALL));
    }

    #[test]
    fn a_processor_names_one_level_and_suffixes_add_to_it() {
        let named = |cpu| levels(Target::new(LINUX, Some(cpu)).unwrap());
        assert_eq!(named("x86-64-v2"), "x86-64-v2");
        assert_eq!(named("x86-64-v2+avx2"), "x86-64-v3");
        assert_eq!(named("x86-64-v3+avxvnni+vnni"), "x86-64-v4+vnni");
        assert_eq!(Target::host().unwrap().levels(), [Processor::host().unwrap().level()]);
    }

    #[test]
    fn a_triple_gets_the_levels_that_its_code_can_choose_between() {
        for (triple, expected) in [
            ("x86_64-unknown-linux-gnu", "x86-64-v2 x86-64-v3 x86-64-v3+avxvnni x86-64-v4 x86-64-v4+vnni"),
            ("x86_64-pc-windows-msvc", "x86-64-v2 x86-64-v3 x86-64-v3+avxvnni x86-64-v4 x86-64-v4+vnni"),
            ("x86_64-apple-darwin", "x86-64-v2 x86-64-v3"),
            ("x86_64-unknown-none", "x86-64-v2"),
            ("aarch64-unknown-linux-musl", "armv8-a armv8-a+dotprod"),
            ("aarch64-apple-darwin", "armv8-a+dotprod"),
            ("aarch64-apple-ios", "armv8-a"),
            ("aarch64-linux-android", "armv8-a"),
            ("aarch64-pc-windows-msvc", "armv8-a"),
            ("aarch64-unknown-none", "armv8-a"),
            ("riscv64gc-unknown-linux-gnu", "rv64gc"),
        ] {
            assert_eq!(levels(Target::new(Some(triple), None).unwrap()), expected, "{triple}");
        }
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
