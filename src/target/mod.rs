//! The machine that code is compiled for: its triple, its instruction-set extensions, and what follows from them.

mod machine;
mod table;
mod triple;

use std::fmt;

use castnet_runtime_stub::{Convention, Features, Image, Level, Processor};
pub(crate) use machine::{ByteDot, Emitter, Extra, Isa, Machine, TileShapes};
use table::{CORES, Core, EXTENSIONS};
use target_lexicon::{BinaryFormat, Environment, OperatingSystem, Triple};
pub(crate) use triple::System;

/// A triple or a processor that castnet cannot compile for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(String);

/// What code is compiled for. The same module and target always give the same bytes, given the same C compiler where
/// the target needs one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: Triple,
    /// One for each level that gets code, the best last.
    machines: Vec<&'static Machine>,
    core: Option<&'static Core>,
    goal: Goal,
    is_source: bool,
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
    /// several [levels](Self::levels) over one copy of the weights, and uses the best. A microcontroller such as
    /// `cortex-m4` implies its usual triple. Compiling for 32 bits runs a C compiler.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self, TargetError> {
        let core = CORES.iter().find(|core| Some(core.name) == cpu);
        if let (None, None, Some(cpu)) = (triple, core, cpu)
            && ["cortex-m", "rv32"].iter().any(|family| cpu.to_lowercase().starts_with(family))
        {
            look_up("microcontroller", CORES.iter().map(|core| (core.name, core.level)).collect(), cpu)?;
        }
        let (mut triple, isa) = triple::parse(triple.or(core.map(|core| core.triple)))?;
        if triple.binary_format == BinaryFormat::Unknown {
            triple.binary_format = BinaryFormat::Elf;
        }
        let system = System::of(&triple);
        let promised = triple::promised_level(&triple).map(|level| isa.best_with(level.features));
        let machines = match cpu {
            Some(cpu) => vec![named_machine(isa, cpu)?],
            None => promised.map_or_else(|| isa.default_machines(system), |machine| vec![machine]),
        };
        if let Some(cpu) = cpu.filter(|_| triple.environment == Environment::Eabihf && machines[0].fpu_flags.is_empty())
        {
            return Err(TargetError(format!("{triple} has a floating-point unit, and {cpu} has none")));
        }
        let goal = if system == System::Bare { Goal::Size } else { Goal::Speed };
        Ok(Self { triple, machines, core, goal, is_source: false })
    }

    /// The target for C that [is only printed](crate::Compiled::write_source), which needs no compiler.
    ///
    /// Any little-endian machine can build that C. It is tuned for a triple or a processor of 32 bits, if one is given.
    pub fn c_source(triple: Option<&str>, cpu: Option<&str>) -> Result<Self, TargetError> {
        match triple.or(cpu).map(|_| Self::new(triple, cpu)).transpose()? {
            Some(tuned) if tuned.isa().is_32_bit() => Ok(Self { is_source: true, ..tuned }),
            _ => Ok(Self {
                triple: Triple::unknown(),
                machines: vec![Isa::Any.baseline()],
                core: None,
                goal: Goal::Size,
                is_source: true,
            }),
        }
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

    /// The levels that get code, the best last. One that only adds a kind of product is left out of a model that has none.
    pub fn levels(&self) -> Vec<Level> {
        self.machines.iter().map(|machine| machine.level).collect()
    }

    /// The least that a processor needs in order to run this target's code. If the triple of a Cortex-M has a
    /// floating-point unit, a model with floats needs that too.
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

    /// Whether its code stays C, and is given to no compiler.
    pub(crate) fn is_source(&self) -> bool {
        self.is_source
    }

    /// Whether it has a floating-point unit that its level leaves optional.
    pub(crate) fn has_optional_fpu(&self) -> bool {
        self.triple.environment == Environment::Eabihf
    }

    /// The processor that was named, if that is more than a level.
    pub(crate) fn core(&self) -> Option<&'static str> {
        self.core.filter(|core| core.level.name != core.name).map(|core| core.name)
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
            let cores = CORES.iter().filter(|core| core.level.architecture == architecture);
            let cores = cores.filter(|core| core.name != core.level.name).map(|core| (core.name, core.level));
            let rows = cores.chain(isa.machines().map(|machine| (machine.level.name, machine.level)));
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
        if self.isa() == Isa::Any { f.write_str("any machine") } else { self.triple.fmt(f) }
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
        assert!(table::MACHINES.iter().map(|machine| &machine.level).eq(Level::ALL));
    }

    #[test]
    fn a_misspelled_microcontroller_gets_the_list_of_them() {
        for cpu in ["cortex-m0+", "Cortex-M4", "rv32imafc"] {
            let message = Target::new(None, Some(cpu)).unwrap_err().to_string();
            assert!(message.contains(cpu) && message.contains("cortex-m0plus"), "{message}");
        }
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
            (
                "x86_64-unknown-linux-gnu",
                "x86-64-v2 x86-64-v3 x86-64-v3+avxvnni x86-64-v4 x86-64-v4+vnni x86-64-v4+bf16 x86-64-v4+zen5",
            ),
            (
                "x86_64-pc-windows-msvc",
                "x86-64-v2 x86-64-v3 x86-64-v3+avxvnni x86-64-v4 x86-64-v4+vnni x86-64-v4+bf16 x86-64-v4+zen5",
            ),
            ("x86_64-apple-darwin", "x86-64-v2 x86-64-v3"),
            ("x86_64-unknown-none", "x86-64-v2"),
            ("aarch64-unknown-linux-musl", "armv8-a armv8-a+dotprod"),
            ("aarch64-apple-darwin", "armv8-a+dotprod"),
            ("aarch64-apple-ios", "armv8-a"),
            ("aarch64-linux-android", "armv8-a"),
            ("aarch64-pc-windows-msvc", "armv8-a"),
            ("aarch64-unknown-none", "armv8-a"),
            ("riscv64gc-unknown-linux-gnu", "rv64gc"),
            ("thumbv6m-none-eabi", "armv6-m"),
            ("thumbv7m-none-eabi", "armv7-m"),
            ("thumbv7em-none-eabihf", "armv7e-m"),
            ("thumbv8m.main-none-eabihf", "armv7-m"),
            ("riscv32imc-unknown-none-elf", "rv32imc"),
            ("armv7-unknown-linux-gnueabihf", "armv7-a"),
            ("wasm32-unknown-unknown", "simd128"),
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
    fn a_microcontroller_implies_its_triple_and_must_fit_one_that_is_given() {
        for core in CORES {
            let target = Target::new(None, Some(core.name)).unwrap();
            assert_eq!((target.to_string(), target.levels()), (core.triple.to_owned(), vec![core.level]));
        }
        assert!(!Target::new(Some("thumbv7em-none-eabi"), Some("cortex-m4")).unwrap().has_optional_fpu());
        assert!(Target::new(Some("thumbv7em-none-eabihf"), Some("cortex-m0")).is_err());
        assert!(Target::new(LINUX, Some("cortex-m4")).is_err());
    }

    #[test]
    fn a_refusal_lists_what_is_supported() {
        let refusal = |triple, cpu| Target::new(triple, cpu).unwrap_err().to_string();
        for triple in [
            "riscv32i-unknown-none-elf",
            "armv7-unknown-linux-gnueabi",
            "riscv64imac-unknown-none-elf",
            "x86_64-unknown-uefi",
        ] {
            assert!(refusal(Some(triple), None).contains("aarch64"));
        }
        assert!(refusal(LINUX, Some("armv8-a")).contains("x86-64-v2, x86-64-v3, x86-64-v4"));
        assert!(refusal(LINUX, Some("x86-64-v3+neon")).contains("avx2, avx512"));
    }
}
