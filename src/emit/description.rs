//! What the header says in macros, as data that a shared library exports for callers that read no C.

use std::borrow::Cow;
use std::fmt::{self, Formatter};

use castnet_runtime_stub::abi::{ALIGNMENT, Status};
use castnet_runtime_stub::{Function, Image};
use serde_json::{Map, Value, json};

use super::EmitError;
use super::elf::Constant;
use super::levels::Levels;
use super::names::function_prefixes;
use crate::describe;
use crate::target::Target;

/// The keys of `castnet inspect --json` that hold at every level.
const KEYS: [&str; 7] = ["name", "thread_workspace_bytes", "sizes", "sizes_index", "inputs", "outputs", "fixed_inputs"];

pub(super) fn constants(image: &Image, target: &Target, name: &str) -> Result<Vec<Constant<'static>>, EmitError> {
    let prefixes = function_prefixes(image, name)?;
    let size = |(function, prefix): (&Function, &String)| Constant {
        name: format!("{prefix}_workspace_size"),
        bytes: Cow::Owned(workspace_size(function).to_le_bytes().into()),
    };
    let mut constants: Vec<Constant> = image.functions.iter().zip(&prefixes).map(size).collect();
    let text = format!("{}\0", whole(image, &Levels::new(image, target)?, &prefixes));
    constants.push(Constant { name: format!("{name}_description"), bytes: Cow::Owned(text.into()) });
    Ok(constants)
}

/// Declares those constants in C.
pub(super) fn declarations(f: &mut Formatter, name: &str, prefixes: &[String]) -> fmt::Result {
    writeln!(f, "/* Only in the shared library, for callers that cannot read this header. The text is JSON. */")?;
    prefixes.iter().try_for_each(|prefix| writeln!(f, "extern const uint64_t {prefix}_workspace_size;"))?;
    writeln!(f, "extern const char {name}_description[];\n")
}

/// The bytes of workspace for one thread. They are never 0, since C has no empty array.
pub(super) fn workspace_size(function: &Function) -> u64 {
    function.bundle.workspace_size.max(ALIGNMENT as u64)
}

fn whole(image: &Image, levels: &Levels, prefixes: &[String]) -> Value {
    let function = |(number, (function, prefix)): (usize, (&Function, &String))| {
        let mut all = describe::function(&function.name, &function.bundle, &[]);
        let mut entry: Value = KEYS.into_iter().map(|key| (key, all[key].take())).collect();
        entry["run"] = format!("{prefix}_run").into();
        entry["workspace_bytes"] = workspace_size(function).into();
        entry["stack_bytes"] = levels.stack_size(function).into();
        if function.traced_entry.is_some() {
            let names = |function: &Function| function.kernels.iter().map(|kernel| &*kernel.name).collect::<Value>();
            entry["kernel_names"] = levels.all().map(|(level, all)| (level.name, names(&all[number]))).collect();
        }
        entry
    };
    let status = |&status: &Status| ((status as i32).to_string(), status.to_string().into());
    json!({
        "target": image.triple,
        "levels": levels.all().map(|(level, _)| (level.name, level.features.bits())).collect::<Value>(),
        "statuses": Status::ALL.iter().map(status).collect::<Map<_, _>>(),
        "weights_bytes": image.weights.len(),
        "functions": image.functions.iter().zip(prefixes).enumerate().map(function).collect::<Value>(),
    })
}
