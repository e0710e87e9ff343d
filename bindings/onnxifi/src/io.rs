//! A network, with the caller's buffer for each of its tensors.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use castnet::runtime::{ExecutionContext, External, is_random_state};
use castnet::stub::{Category, Symbol};
use castnet::{DeclaredTensor, Dimension, Tensor, TensorType};

use crate::descriptor::{Buffer, Buffers};
use crate::error::{Result, ensure, error};
use crate::host::Network;
use crate::model::check_type;
use crate::sequence::pad;

pub struct Io {
    pub network: Arc<Network>,
    sizes: Vec<i64>,
    /// By position in the network's `io`. An output that the model lists twice is bound once.
    buffers: Vec<(usize, Buffer)>,
}

impl Io {
    /// `inputs` are the network's, and of their types or fit to be padded to them.
    pub fn new(network: Arc<Network>, sizes: Vec<i64>, mut inputs: Buffers, mut outputs: Buffers) -> Result<Self> {
        let results = || network.bundle.outputs().iter();
        for (name, buffer) in &outputs {
            let symbol = results().find(|symbol| symbol.name == *name);
            let symbol = symbol.ok_or_else(|| error!(INVALID_NAME, "the graph has no output {name:?}"))?;
            check_type(&declared(symbol, &sizes), &buffer.ty)?;
        }
        for Symbol { name, .. } in results() {
            ensure!(outputs.contains_key(name), UNIDENTIFIED_NAME, "the output {name:?} has no descriptor");
        }
        let mut buffers = Vec::new();
        for (position, symbol) in network.bundle.io().iter().enumerate() {
            let given = if symbol.category == Category::Output { &mut outputs } else { &mut inputs };
            buffers.extend(given.remove(&symbol.name).map(|buffer| (position, buffer)));
        }
        let io = Self { network, sizes, buffers };
        io.check_written().map(|()| io)
    }

    fn check_written(&self) -> Result<()> {
        for (position, buffer) in &self.buffers {
            let symbol @ Symbol { name, category, .. } = &self.network.bundle.io()[*position];
            if *category != Category::Input {
                check_type(&declared(symbol, &self.sizes), &buffer.ty)?;
                let is_alone = self.buffers.iter().all(|(at, other)| at == position || !buffer.overlaps(other));
                ensure!(is_alone, INVALID_MEMORY_LOCATION, "the buffer of {name:?} overlaps another");
            }
        }
        Ok(())
    }

    /// A context over the buffers. Only an input that must be padded is copied.
    ///
    /// # Safety
    ///
    /// The inputs are ready, and only the host manager's runs use the buffers for as long as the context is used.
    pub unsafe fn context(&self) -> Result<ExecutionContext> {
        let mut context = ExecutionContext::default();
        for (position, buffer) in &self.buffers {
            let symbol = &self.network.bundle.io()[*position];
            let ty = TensorType::for_sizes(symbol, &self.sizes);
            // SAFETY: the caller vouches for the memory, and the host manager runs one request at a time. `new` has
            // checked that what is written has this type and overlaps nothing.
            let external = unsafe {
                match symbol.category {
                    Category::Input if ty != buffer.ty => pad(buffer.bytes(), &buffer.ty.shape, ty)?.into(),
                    Category::Input => External::from_ptr(ty, buffer.start())?,
                    _ => External::from_mut_ptr(ty, buffer.start())?,
                }
            };
            context.set_external(*position, Some(external));
        }
        if let Some(state) = self.network.bundle.inputs().iter().find(|symbol| is_random_state(symbol)) {
            let seed = Tensor::new([], &[self.network.seed.fetch_add(1, Ordering::Relaxed)])?;
            context.set_external(state.offset as usize, Some(seed.into()));
        }
        Ok(context)
    }
}

/// `symbol`, with the shape that it has for these sizes.
fn declared(symbol: &Symbol, sizes: &[i64]) -> DeclaredTensor {
    let mut declared = DeclaredTensor::from(symbol);
    declared.shape = Some(TensorType::for_sizes(symbol, sizes).shape.into_iter().map(Dimension::Fixed).collect());
    declared
}
