//! Which of the user's tensors stands for which of the model's.
//!
//! Names decide where they can. Position decides only among tensors that have an order, and never against a name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use castnet::stub::FixedInput;
use castnet::tensor_file::{Entry, Role};
use castnet::{DeclaredTensor, Tensor};

use super::inputs::Named;
use super::media::Stated;
use super::text;
use crate::import::{STARTED, is_random_name, suggestion};

/// What a model or a stream calls its tensors, in its own order.
#[derive(Default)]
pub struct Names {
    /// The inputs that it declares, and its state. Those that are in none of the next three lists have a `--const`.
    pub declared: Vec<String>,
    /// Those that a run needs a value for.
    pub inputs: Vec<String>,
    /// Those that have a default. A value for one acts as `--const`.
    pub optional: Vec<String>,
    /// Those that a run updates. They start as zeros, which stand for a fresh start in any type, unless they are given.
    pub state: Vec<String>,
    /// The model's own.
    pub outputs: Vec<String>,
    /// The state that each other output of its file is the next value of.
    pub next: BTreeMap<String, String>,
    /// The inputs whose values are part of a stream's code.
    pub fixed: Vec<FixedInput>,
    /// What is known of the type of each that is declared.
    pub forms: BTreeMap<String, DeclaredTensor>,
    /// What else it says of the sound that it takes.
    pub sound: Stated,
    /// Those of the model that `--output` has cut this one from. Its sets serve this one too.
    pub whole: Option<Box<Self>>,
}

impl Names {
    /// The names that a value may be given for.
    pub fn accepted(&self) -> Vec<String> {
        [&self.inputs[..], &self.optional, &self.state].concat()
    }

    /// The names that a value may be given for, to no effect, because `--output` has cut them off.
    pub fn cut_off(&self) -> Vec<String> {
        let all = self.whole.iter().flat_map(|whole| whole.accepted());
        all.filter(|name| !self.declared.contains(name)).collect()
    }

    /// Fails unless every input has a value.
    pub fn require_all(&self, given: &Named) -> Result<()> {
        let missing: Vec<&String> = self.inputs.iter().filter(|name| !given.contains_key(*name)).collect();
        ensure!(missing.is_empty(), "no value was given for {missing:?}: pass --inputs SET or --input NAME=FILE");
        Ok(())
    }

    /// Sees to it that the state in `given` counts. Until a model has started, it resets all its variables.
    pub fn resume(&self, given: &mut Named) -> Result<()> {
        let is_set = |name: &String| given.get(name).is_some_and(|value| value.bytes().iter().any(|&byte| byte != 0));
        if !self.state.iter().any(|name| name == STARTED) || !self.state.iter().any(is_set) {
            return Ok(());
        }
        let missing: Vec<_> = self.state.iter().filter(|&name| name != STARTED && !given.contains_key(name)).collect();
        ensure!(missing.is_empty(), "the state lacks {missing:?}: give all of it, or none for a fresh start");
        given.entry(STARTED.to_owned()).or_insert_with(|| Tensor::scalar(castnet::ElementType::Bool, 1));
        Ok(())
    }

    /// Gives the random state the value of `--seed`.
    pub fn seed(&self, seed: Option<u64>, given: &mut Named) -> Result<()> {
        let Some(seed) = seed else { return Ok(()) };
        let Some(name) = self.state.iter().rfind(|name| is_random_name(name)) else {
            text::note("warning: --seed has no effect: the model has no random operators");
            return Ok(());
        };
        let earlier = given.insert(name.clone(), Tensor::new([], &[seed])?);
        ensure!(earlier.is_none(), "the inputs have {name:?}, which --seed sets too: give one of them");
        Ok(())
    }

    /// Gives the model's names to the `entries` of the set at `path`, and drops those that it has no use for.
    pub fn assign(&self, mut entries: Vec<Entry>, path: &Path, role: Role) -> Result<Named> {
        let is_folder = path.is_dir();
        let orders = self.orders(role);
        let needed = orders[0].clone();
        // Where a set without names fits both, it is the whole model's, unless it would then be of no use.
        let whole = self.whole.iter().flat_map(|whole| whole.orders(role));
        let (useful, useless): (Vec<_>, Vec<_>) =
            whole.partition(|order| order.iter().any(|name| needed.contains(name)));
        let orders = [useful, orders, useless].concat();
        let found: BTreeSet<&String> = entries.iter().map(|(name, _)| name).collect();
        let is_declared = |name: &String| orders.iter().any(|order| order.contains(&name));
        let has_needed = needed.iter().all(|name| found.contains(name)) && found.iter().copied().any(is_declared);
        // Beside all that is needed, a tensor without a name may still be state or an optional input.
        let has_unnamed = found.contains(&String::new()) && orders.iter().any(|order| order.len() == entries.len());
        let names_fit =
            found.len() == entries.len() && ((has_needed && !has_unnamed) || found.iter().copied().all(is_declared));
        // `numpy.savez` numbers the arrays that it gets no name for.
        let is_numbered = || (0..).zip(&entries).all(|(position, (name, _))| *name == format!("arr_{position}"));
        if !names_fit && (is_folder || (role == Role::Input && is_numbered())) {
            let kind = if role == Role::Input { "input" } else { "output" };
            let Some(order) = orders.iter().find(|order| order.len() == entries.len()) else {
                bail!("{} has {} {kind}s, but the model's are {needed:?}", path.display(), entries.len());
            };
            for (position, ((name, _), &expected)) in entries.iter_mut().zip(order).enumerate() {
                ensure!(
                    name == expected || !is_declared(name),
                    "{} has {name:?} as {kind} {position}, where the model has {expected:?}",
                    path.display()
                );
                name.clone_from(expected);
            }
        }

        let wanted = match role {
            Role::Input => self.accepted(),
            Role::Output if is_folder => [&self.outputs[..], &self.state].concat(),
            // An archive has one array for a name, which for state is the one that goes in.
            Role::Output => self.outputs.iter().filter(|name| !self.state.contains(name)).cloned().collect(),
        };
        if is_folder || role == Role::Input {
            self.warn_of_unknown(&entries, &wanted, path);
        }
        let mut set = Named::new();
        for (name, tensor) in entries {
            if let Some(state) = self.next.get(&name).filter(|_| role == Role::Output) {
                set.insert(state.clone(), tensor?);
            } else if wanted.contains(&name) {
                set.insert(name, tensor?);
            } else if let Some(fixed) = self.fixed_input(&name).filter(|_| role == Role::Input) {
                let tensor = tensor?;
                let is_same = tensor.element().is_float() == fixed.element.is_float()
                    && tensor.converted(fixed.element)?.is_value_of(fixed);
                ensure!(is_same, "{}: {}", path.display(), already_fixed(&name));
            }
        }
        Ok(set)
    }

    pub fn fixed_input(&self, name: &str) -> Option<&FixedInput> {
        self.fixed.iter().find(|fixed| fixed.name == name)
    }

    /// The lists that a set without names may stand for. The first is what it must have.
    fn orders(&self, role: Role) -> Vec<Vec<&String>> {
        if role == Role::Output {
            return vec![self.outputs.iter().collect(), self.state.iter().chain(&self.outputs).collect()];
        }
        let accepted = self.accepted();
        let constant: Vec<String> = self.declared.iter().filter(|name| !accepted.contains(name)).cloned().collect();
        let without = |lists: &[&Vec<String>]| {
            self.declared.iter().filter(|name| lists.iter().all(|list| !list.contains(name))).collect()
        };
        vec![
            self.inputs.iter().collect(),
            without(&[&constant, &self.optional]),
            without(&[&self.optional, &self.state]),
            without(&[&self.optional]),
            without(&[&constant]),
            without(&[]),
        ]
    }

    fn knows(&self, name: &String) -> bool {
        self.declared.contains(name)
            || self.outputs.contains(name)
            || self.next.contains_key(name)
            || self.fixed_input(name).is_some()
            || self.whole.as_ref().is_some_and(|whole| whole.knows(name))
    }

    fn warn_of_unknown(&self, entries: &[Entry], wanted: &[String], path: &Path) {
        let unknown: Vec<&String> = entries.iter().map(|(name, _)| name).filter(|name| !self.knows(name)).collect();
        if !unknown.is_empty() {
            let absent = || wanted.iter().filter(|name| entries.iter().all(|(given, _)| given != *name));
            let nearest = unknown.iter().map(|name| suggestion(name, absent())).find(|hint| !hint.is_empty());
            let nearest = nearest.unwrap_or_default();
            text::note(&format!("warning: {} has {unknown:?}, which the model does not use{nearest}", path.display()));
        }
    }
}

/// The message for a value that compiled code cannot take.
pub fn already_fixed(name: &str) -> String {
    format!("the stream was compiled with a fixed value for {name:?}: to change it, compile the model with --const")
}
