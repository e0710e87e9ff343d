//! Which outputs are the next values of which inputs.

use std::collections::{BTreeMap, BTreeSet};

use super::{ImportOptions, list, refuse, suggestion};
use crate::graph::{self, FunctionBuilder, Placeholder, Value};
use crate::import::{DeclaredTensor, ImportError};

impl ImportOptions {
    /// The same options, with each pair of [`state`](Self::state) spelled out. An input that a pattern matches stays an input
    /// if it has no such output.
    pub(crate) fn with_state_named(
        &self,
        inputs: &[DeclaredTensor],
        outputs: &[DeclaredTensor],
    ) -> Result<Self, ImportError> {
        let [inputs, outputs]: [BTreeSet<&str>; 2] =
            [inputs, outputs].map(|all| all.iter().map(|tensor| &*tensor.name).collect());
        let mut state = BTreeMap::new();
        let mut taken = BTreeSet::new();
        for (from, to) in &self.state {
            if from.contains('*') != to.contains('*') && !(inputs.contains(&**from) && outputs.contains(&**to)) {
                refuse!("the state {from:?} and its next value {to:?} must both have a *, or neither");
            }
            let matches: Vec<_> =
                inputs.iter().filter_map(|&input| Some((input, counterpart(input, from, to)?))).collect();
            let Some((example, missing)) = matches.first() else {
                refuse!(
                    "the model has no input {from:?} to make state: it has {}{}",
                    list(&inputs),
                    suggestion(from, &inputs)
                );
            };
            let pairs: Vec<_> = matches.iter().filter(|(_, output)| outputs.contains(&**output)).collect();
            if pairs.is_empty() {
                let nearest = suggestion(missing, &outputs);
                refuse!(
                    "the model has no output {missing:?} to be the next {example:?}: it has {}{nearest}",
                    list(&outputs)
                );
            }
            for (input, output) in pairs {
                if self.constants.contains_key(*input) {
                    refuse!("the input {input:?} cannot be both a constant and state");
                } else if state.insert((*input).to_owned(), output.clone()).is_some() || !taken.insert(output.clone()) {
                    refuse!("the input {input:?} or the output {output:?} is in two pairs of state");
                }
            }
        }
        if self.training && !state.is_empty() {
            refuse!("a model cannot be trained with state: leave its inputs and outputs as they are");
        }
        Ok(Self { state, ..self.clone() })
    }
}

/// The name that is to the pattern `to` as `name` is to the pattern `from`.
fn counterpart(name: &str, from: &str, to: &str) -> Option<String> {
    let Some((before, after)) = from.split_once('*').filter(|_| name != from) else {
        return (name == from).then(|| to.to_owned());
    };
    Some(to.replacen('*', name.strip_prefix(before)?.strip_suffix(after)?, 1))
}

/// The state of one function, by the name of the output that is its next value.
#[derive(Default)]
pub(in crate::import) struct Carried(BTreeMap<String, (Placeholder, Value)>);

impl Carried {
    /// `function` has read its inputs, and the state of `options` is [spelled out](ImportOptions::with_state_named).
    pub fn new(function: &FunctionBuilder, options: &ImportOptions) -> Self {
        let pair = |(name, input, value)| Some((options.state.get::<str>(name)?.clone(), (input, value)));
        let carried = Self(function.inputs().filter_map(pair).collect());
        carried.0.values().for_each(|&(_, state)| function.mark_state(state));
        carried
    }

    /// The state that the output `name` replaces.
    pub fn old(&self, name: &str) -> Option<Value> {
        self.0.get(name).map(|&(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes `value` the next value of its state, or else adds it as the output `name`.
    pub fn write(
        &self,
        function: &mut FunctionBuilder,
        name: &str,
        value: Value,
    ) -> graph::Result<Option<Placeholder>> {
        let Some(&(state, old)) = self.0.get(name) else { return function.output(name, value).map(Some) };
        let next = Self::or_unchanged(function, value, old);
        function.carry(state, next).map(|()| None)
    }

    /// Optimum's decoders give an empty constant for the part of a cache that a step leaves as it is.
    pub fn or_unchanged(b: &graph::Builder, next: Value, old: Value) -> Value {
        if b.ty(next).is_empty() && b.is_known(next) { old } else { next }
    }
}
