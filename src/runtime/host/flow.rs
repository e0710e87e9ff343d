//! One request on its way through the parts of a network.
//!
//! A part starts when its parents have ended, and none starts after an error. The request completes when nothing is in
//! flight, with the first error if there was one. Its context is written only if every part succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;

use castnet_runtime_stub::{Category, RuntimeBundle};

use super::nesting::nest;
use super::network::Network;
use crate::graph::Placeholder;
use crate::runtime::partition::Wiring;
use crate::runtime::sync::{Mutex, lock};
use crate::runtime::{ExecutionContext, Result, RuntimeError, TraceLevel};
use crate::tensor::{Tensor, TensorType};

type Done = Box<dyn FnOnce(Result<()>, ExecutionContext) + Send>;

struct Flow {
    network: Arc<Network>,
    /// The request's. A part's own inputs may not show them.
    sizes: Vec<i64>,
    state: Mutex<State>,
}

struct State {
    values: BTreeMap<Placeholder, Tensor>,
    /// For each part, its parents that have not ended, and a context for it until it starts.
    parts: Vec<(usize, Option<ExecutionContext>)>,
    in_flight: usize,
    error: Option<RuntimeError>,
    request: Option<(ExecutionContext, Done)>,
}

/// Runs `network`, and calls `done` exactly once.
pub(super) fn run(
    network: &Arc<Network>,
    mut context: ExecutionContext,
    done: impl FnOnce(Result<()>, ExecutionContext) + Send + 'static,
) {
    let Some(wiring) = &network.wiring else { return network.parts[0].run(context, done) };
    let event = context.scoped_event(TraceLevel::COPY, "read inputs");
    let inputs = context.prepare(&wiring.bundle).and_then(|()| {
        let read =
            |&(position, placeholder): &(usize, _)| Ok((placeholder, context.read(&wiring.bundle.io()[position])?));
        wiring.reads.iter().map(read).collect::<Result<BTreeMap<_, _>>>()
    });
    drop(event);
    let mut values = match inputs {
        Ok(values) => values,
        Err(error) => return done(Err(error), context),
    };
    values.extend(network.weights.clone());
    let parts = wiring.parts.iter().map(|part| (part.parents.len(), Some(context.for_part()))).collect();
    let sizes = context.sizes().to_vec();
    let state = State { values, parts, in_flight: 0, error: None, request: Some((context, Box::new(done))) };
    Arc::new(Flow { network: network.clone(), sizes, state: Mutex::new(state) }).advance(|_| {});
}

impl Flow {
    fn wiring(&self) -> &Wiring {
        self.network.wiring.as_ref().expect("a flow is for a wired network")
    }

    /// Applies `change`, and then starts the parts that are ready or completes the request.
    fn advance(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let ready = if state.error.is_none() { self.take_ready(&mut state) } else { Vec::new() };
        state.in_flight += ready.len();
        if state.in_flight == 0 {
            let error = state.error.take();
            let values = std::mem::take(&mut state.values);
            let request = state.request.take();
            drop(state);
            let (mut context, done) = request.expect("a request completes once");
            return done(error.map_or_else(|| self.write_outputs(&values, &mut context), Err), context);
        }
        drop(state);
        ready.into_iter().for_each(|(part, context)| self.start(part, context));
    }

    /// Outputs are bound by position as inputs are, so names need not be unique.
    fn start(self: &Arc<Self>, part: usize, mut context: ExecutionContext) {
        let flow = self.clone();
        let copies = &self.network.parts[part];
        let end = move |result, context| nest(move || flow.end(part, result, &context));
        match self.bind_rest(copies.deployment.function.bundle(), &mut context) {
            Ok(()) => copies.run(context, end),
            Err(error) => end(Err(error), context),
        }
    }

    /// Gives a part its sizes and its outputs.
    fn bind_rest(&self, bundle: &RuntimeBundle, context: &mut ExecutionContext) -> Result<()> {
        if let Some(array) = bundle.sizes_symbol() {
            context.set_external(array.offset as usize, Some(Tensor::vector(&self.sizes[..bundle.sizes.len()]).into()));
        }
        for symbol in bundle.outputs() {
            let output = Tensor::zeros(TensorType::for_sizes(symbol, &self.sizes))?;
            context.set_external(symbol.offset as usize, Some(output.into()));
        }
        context.prepare(bundle)
    }

    /// The parts that can start, each with a context that has its inputs.
    fn take_ready(&self, State { values, parts, .. }: &mut State) -> Vec<(usize, ExecutionContext)> {
        let mut ready = Vec::new();
        for (number, (_, context)) in parts.iter_mut().enumerate().filter(|(_, (parents, _))| *parents == 0) {
            let Some(mut context) = context.take() else { continue };
            let inputs = self.network.parts[number].deployment.function.bundle().inputs().len();
            for (position, placeholder) in self.wiring().parts[number].io[..inputs].iter().enumerate() {
                context.set_external(position, values.get(placeholder).cloned().map(Into::into));
            }
            ready.push((number, context));
        }
        ready
    }

    fn end(self: &Arc<Self>, part: usize, result: Result<()>, context: &ExecutionContext) {
        let bundle = self.network.parts[part].deployment.function.bundle();
        let symbols = bundle.inputs().iter().chain(bundle.outputs());
        let written =
            symbols.zip(&self.wiring().parts[part].io).filter(|(symbol, _)| symbol.category != Category::Input);
        let outputs = result
            .and_then(|()| written.map(|(symbol, &to)| Ok((to, context.read(symbol)?))).collect::<Result<Vec<_>>>());
        self.advance(|state| {
            state.in_flight -= 1;
            match outputs {
                Ok(outputs) => state.values.extend(outputs),
                Err(error) => _ = state.error.get_or_insert(error),
            }
            for ((parents, _), child) in state.parts.iter_mut().zip(&self.wiring().parts) {
                *parents -= usize::from(child.parents.contains(&part));
            }
        });
    }

    fn write_outputs(&self, values: &BTreeMap<Placeholder, Tensor>, context: &mut ExecutionContext) -> Result<()> {
        let wiring = self.wiring();
        let _event = context.scoped_event(TraceLevel::COPY, "write outputs");
        wiring
            .writes
            .iter()
            .try_for_each(|(position, from)| context.write(&wiring.bundle.io()[*position], values[from].clone()))
    }
}
