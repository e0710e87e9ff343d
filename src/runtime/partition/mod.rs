//! Networks of several parts. However it was cut, such a network is a module whose functions pass tensors to each other
//! through the placeholders that they share.

mod cut;
mod fit;

use std::collections::{BTreeMap, BTreeSet};

use castnet_runtime_stub::{RuntimeBundle, SizeRange};
pub use cut::PartLayers;
pub(super) use cut::by_layers;
pub(super) use fit::to_fit;

use super::{Result, RuntimeError};
use crate::graph::{Function, Module, Placeholder, PlaceholderInfo};
use crate::size::Variable;

pub(super) struct Partition {
    /// Its functions are the parts, each after its parents.
    pub module: Module,
    pub wiring: Wiring,
}

/// How tensors get from a request to the parts, between them, and back.
pub(super) struct Wiring {
    /// The request's tensors, its sizes, and the inputs that it cannot change.
    pub bundle: RuntimeBundle,
    /// Each position of `io` that is read, with the placeholder that gets its value.
    pub reads: Vec<(usize, Placeholder)>,
    /// Each position of `io` that is written, with the placeholder that has its value in the end.
    pub writes: Vec<(usize, Placeholder)>,
    pub statics: Vec<(Placeholder, PlaceholderInfo)>,
    pub parts: Vec<PartWiring>,
}

impl Wiring {
    /// Parts pass dense tensors to each other, which would copy all of a cache in each run.
    pub fn check_state(&self) -> Result<()> {
        self.bundle.io().iter().find(|symbol| symbol.grows()).map_or(Ok(()), |state| Err(grows(&state.name)))
    }
}

fn grows(state: &str) -> RuntimeError {
    RuntimeError::Partition(format!(
        "the state {state:?} grows, so its network must be one part, without deferred weights"
    ))
}

pub(super) struct PartWiring {
    /// Its tensors, without the array of its sizes.
    pub io: Vec<Placeholder>,

    pub parents: Vec<usize>,
}

impl Partition {
    /// The network that the functions of `module` make together.
    pub fn of_parts(module: &Module) -> Result<Self> {
        let mut left: Vec<&Function> = module.functions().iter().collect();
        let mut sorted: Vec<Function> = Vec::new();
        while !left.is_empty() {
            let is_ready =
                |part: &&Function| !left.iter().any(|other| other.name() != part.name() && feeds(other, part));
            let Some(next) = left.iter().position(is_ready) else {
                let names: Vec<&str> = left.iter().map(|part| part.name()).collect();
                return Err(RuntimeError::Partition(format!("the functions {names:?} wait for each other in a cycle")));
            };
            sorted.push(left.remove(next).clone());
        }

        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        let mut written = BTreeSet::new();
        for (number, part) in sorted.iter().enumerate() {
            let unmet = part.inputs().iter().filter(|input| !written.contains(*input) && !inputs.contains(*input));
            inputs.extend(unmet.collect::<Vec<_>>());
            for &output in part.outputs() {
                if !written.insert(output) {
                    let name = &module.placeholder(output).name;
                    return Err(RuntimeError::Partition(format!("two functions write {name:?}")));
                }
                let is_passed_on = sorted[number + 1..].iter().any(|later| later.inputs().contains(&output));
                outputs.extend((!is_passed_on || inputs.contains(&output)).then_some(output));
            }
        }
        Self::new(module.with_functions(sorted), &inputs, &outputs, &BTreeMap::new())
    }

    /// The network that takes `inputs` and gives `outputs`. The parts write an output that is `renamed` to that other
    /// placeholder instead.
    fn new(
        module: Module,
        inputs: &[Placeholder],
        outputs: &[Placeholder],
        renamed: &BTreeMap<Placeholder, Placeholder>,
    ) -> Result<Self> {
        let parts = module.functions();
        if parts.is_empty() {
            return Err(RuntimeError::Partition("there are no parts".to_owned()));
        }
        let (statics, inputs): (Vec<_>, Vec<_>) =
            inputs.iter().partition(|&&input| module.placeholder(input).is_static);
        if let Some(&written) = statics.iter().find(|placeholder| outputs.contains(placeholder)) {
            return Err(RuntimeError::ReadOnly(module.placeholder(written).name.clone()));
        }
        if let Some(open) = statics.iter().map(|&weight| module.placeholder(weight)).find(|info| info.shape.is_open()) {
            return Err(RuntimeError::Partition(format!("the deferred weight {:?} has an open axis", open.name)));
        }
        let sizes = shared_sizes(parts)?;
        let mut bundle = RuntimeBundle::default();
        let io: Vec<Option<Placeholder>>;
        (io, bundle.symbols) = module.interface(&inputs, outputs, &sizes).into_iter().unzip();
        bundle.sizes = sizes
            .iter()
            .map(|size| SizeRange::new(size.name().unwrap_or_default(), size.bounds().0, size.bounds().1))
            .collect();
        bundle.fixed_inputs = module.still_fixed();
        let positions = || io.iter().enumerate().filter_map(|(position, &placeholder)| Some((position, placeholder?)));
        let writes = positions().filter(|(_, placeholder)| outputs.contains(placeholder));
        let part = |(number, part): (usize, &Function)| PartWiring {
            io: part.io(),
            parents: (0..number).filter(|&earlier| feeds(&parts[earlier], part)).collect(),
        };
        let wiring = Wiring {
            bundle,
            reads: positions().take(inputs.len()).collect(),
            writes: writes.map(|(position, output)| (position, *renamed.get(&output).unwrap_or(&output))).collect(),
            statics: statics
                .into_iter()
                .map(|placeholder| (placeholder, module.placeholder(placeholder).clone()))
                .collect(),
            parts: parts.iter().enumerate().map(part).collect(),
        };
        Ok(Self { module, wiring })
    }
}

/// The sizes of a network. Each part has them, or the first few of them.
fn shared_sizes(parts: &[Function]) -> Result<Vec<Variable>> {
    let all = parts.iter().map(Function::sizes).max_by_key(|sizes| sizes.len()).unwrap_or_default();
    match parts.iter().find(|part| !all.starts_with(part.sizes())) {
        Some(part) => Err(RuntimeError::Partition(format!(
            "the sizes of {:?} differ from another part's: each must declare the same ones, in the same order",
            part.name()
        ))),
        None => Ok(all.to_vec()),
    }
}

fn feeds(writer: &Function, reader: &Function) -> bool {
    writer.outputs().iter().any(|output| reader.inputs().contains(output))
}
