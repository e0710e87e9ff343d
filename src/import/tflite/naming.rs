//! Gives each input, state, output and constant a name of its own. The format needs no names, and tools strip them to
//! save flash, but callers and `--params` find tensors by name.
//!
//! A name in the interface only gains underscores, and a number if it repeats in its own role. That leaves its C
//! identifier as the file's name gives it.

use std::collections::{HashMap, HashSet};

use super::schema::Subgraph;
use crate::graph::Names;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Input,
    State,
    Output,
}

#[derive(Clone)]
pub(super) struct Naming {
    names: Names,
    /// The names of the interface so far.
    claimed: HashSet<String>,
    /// What the first tensor with each role and name in the file is called.
    firsts: HashMap<(Role, String), String>,
}

impl Naming {
    /// Renames the tensors of `subgraphs`, and also returns the name of each output.
    pub fn new(subgraphs: &mut [Subgraph]) -> (Self, Vec<String>) {
        let names = Names::new(subgraphs.iter().flat_map(|graph| &graph.tensors).map(|info| info.name.as_str()));
        let mut naming = Self { names, claimed: HashSet::new(), firsts: HashMap::new() };
        let outputs = naming.name_interface(&mut subgraphs[0]);
        naming.name_constants(subgraphs);
        (naming, outputs)
    }

    /// The name of one more tensor of the interface, which the file calls `stated`.
    pub fn claim(&mut self, role: Role, stated: &str) -> String {
        if let Some(first) = self.firsts.get(&(role, stated.to_owned())) {
            let name = self.names.numbered(&if first.ends_with('_') { first.clone() } else { format!("{first}_") }, 2);
            self.claimed.insert(name.clone());
            return name;
        }
        let is_free = !stated.is_empty() && !self.claimed.contains(stated);
        let name = if is_free { self.names.reserve(stated) } else { self.names.fresh(stated) };
        self.claimed.insert(name.clone());
        self.firsts.insert((role, stated.to_owned()), name.clone());
        name
    }

    fn name_interface(&mut self, main: &mut Subgraph) -> Vec<String> {
        let mut named = HashSet::new();
        let state: Vec<usize> = (0..main.tensors.len()).filter(|&index| main.tensors[index].is_variable).collect();
        for (role, indices) in [(Role::Input, &main.inputs), (Role::State, &state)] {
            for &index in indices.iter().filter(|&&index| named.insert(index)) {
                main.tensors[index].name = self.claim(role, &main.tensors[index].stated_name);
            }
        }
        let output = |&index: &usize| {
            let info = &mut main.tensors[index];
            // An output holds a variable's integers, but its state holds them less their zero point.
            if info.is_variable {
                return self.claim(Role::Output, &info.stated_name);
            }
            if named.insert(index) {
                info.name = self.claim(Role::Output, &info.stated_name);
            }
            info.name.clone()
        };
        main.outputs.iter().map(output).collect()
    }

    /// A constant without a name of its own is called after its position.
    fn name_constants(&mut self, subgraphs: &mut [Subgraph]) {
        let interface: HashSet<usize> = subgraphs[0].inputs.iter().chain(&subgraphs[0].outputs).copied().collect();
        let mut counts: HashMap<String, usize> = HashMap::new();
        for info in subgraphs.iter().flat_map(|graph| &graph.tensors).filter(|info| info.is_stored()) {
            *counts.entry(info.stated_name.clone()).or_default() += 1;
        }
        for (number, graph) in subgraphs.iter_mut().enumerate() {
            for (index, info) in graph.tensors.iter_mut().enumerate().filter(|(_, info)| info.is_stored()) {
                let stated = &info.stated_name;
                let is_named = number == 0 && (info.is_variable || interface.contains(&index));
                if !is_named && (stated.is_empty() || counts[stated] > 1 || self.claimed.contains(stated)) {
                    let stem = if stated.is_empty() { "tensor" } else { stated };
                    let subgraph = if number == 0 { String::new() } else { format!("_{number}") };
                    info.name = self.names.fresh(&format!("{stem}{subgraph}_{index}"));
                }
            }
        }
    }
}
