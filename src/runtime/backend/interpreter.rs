//! The reference evaluator as a backend.

use std::sync::Arc;

use castnet_runtime_stub::{Category, RuntimeBundle};

use super::{Backend, CompiledFunction};
use crate::graph::{Function, Module};
use crate::interpret::interpret_at;
use crate::runtime::{ExecutionContext, Result};

const NAME: &str = "interpreter";

/// Evaluates graphs as they are: slowly, and with nothing in common with the kernels.
#[derive(Clone, Copy, Debug, Default)]
pub struct InterpreterBackend;

struct Interpreted {
    function: Function,
    bundle: RuntimeBundle,
}

impl Backend for InterpreterBackend {
    fn name(&self) -> &str {
        NAME
    }

    fn compile(&self, module: &Module, function: &Function) -> Result<Arc<dyn CompiledFunction>> {
        let peak_live_size = function.graph.peak_live_bytes() as u64;
        let mut bundle = RuntimeBundle::default();
        bundle.workspace_size = peak_live_size;
        bundle.peak_live_size = peak_live_size;
        bundle.weights_size = function.graph.constant_bytes() as u64;
        bundle.symbols = function.symbols(module);
        bundle.sizes = function.size_ranges();
        bundle.fixed_inputs = module.still_fixed();
        Ok(Arc::new(Interpreted { function: function.clone(), bundle }))
    }
}

impl CompiledFunction for Interpreted {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn backend_name(&self) -> &str {
        NAME
    }

    fn bundle(&self) -> &RuntimeBundle {
        &self.bundle
    }

    fn execute(&self, context: &mut ExecutionContext) -> Result<()> {
        context.prepare(&self.bundle)?;
        let inputs = self.bundle.inputs().iter().map(|symbol| context.read(symbol)).collect::<Result<Vec<_>>>()?;
        let outputs = interpret_at(&self.function, &inputs, context.sizes())?;
        let tensors = self.bundle.inputs().iter().chain(self.bundle.outputs());
        let written = tensors.zip(self.function.io()).filter(|(symbol, _)| symbol.category != Category::Input);
        for (symbol, placeholder) in written {
            let position = self.function.outputs().iter().position(|&output| output == placeholder);
            context.write(symbol, outputs[position.expect("it is written")].clone())?;
        }
        Ok(())
    }
}
