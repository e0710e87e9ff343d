//! Gives each constant, and each tensor of the main subgraph, a name of its own. The format needs no names, and tools strip
//! them to save flash, but callers, `--params` and `--output` find tensors by name.
//!
//! A name in the interface only gains underscores, and a number if it repeats in its own role. That leaves its C
//! identifier as the file's name gives it.

use std::collections::{HashMap, HashSet};

use super::schema::Subgraph;
use super::signature::Signature;
use super::tensor_info::TensorInfo;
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
        let mut naming = Self::avoiding(tensor_names(subgraphs));
        let outputs = naming.name_interface(&mut subgraphs[0]);
        let interface: HashSet<usize> = subgraphs[0].inputs.iter().chain(&subgraphs[0].outputs).copied().collect();
        naming.name_constants(subgraphs, |graph, index, info| {
            graph == 0 && (info.is_variable || interface.contains(&index))
        });
        naming.name_inner(&mut subgraphs[0]);
        (naming, outputs)
    }

    /// The same for one of `all` the signatures. What they share, the constants and the variables, keeps clear of the
    /// names in any of them, and so is called alike in each.
    pub fn of_signature(subgraphs: &mut [Subgraph], signature: &Signature, all: &[Signature]) -> (Self, Vec<String>) {
        let mut shared = Self::avoiding(tensor_names(subgraphs));
        for each in all {
            let names = Self::signed(each).concat();
            shared.claimed.extend(names.iter().map(|name| shared.names.reserve(name)));
        }
        shared.name_constants(subgraphs, |_, _, _| false);
        let [inputs, outputs] = Self::signed(signature);
        let main = &mut subgraphs[signature.subgraph];
        let mut own = shared.clone();
        for info in main.tensors.iter_mut().filter(|info| info.is_variable) {
            info.name = own.claim(Role::State, &format!("{}/{}", signature.name, info.stated_name));
        }
        for (&index, name) in main.inputs.iter().zip(inputs) {
            main.tensors[index].name = name;
        }
        own.name_inner(main);
        (shared, outputs)
    }

    fn avoiding<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { names: Names::new(names), claimed: HashSet::new(), firsts: HashMap::new() }
    }

    /// The names of a signature's inputs, and of its outputs.
    fn signed(signature: &Signature) -> [Vec<String>; 2] {
        let mut naming =
            Self::avoiding(signature.inputs.iter().chain(&signature.outputs).map(|(name, _)| name.as_str()));
        [(Role::Input, &signature.inputs), (Role::Output, &signature.outputs)]
            .map(|(role, tensors)| tensors.iter().map(|(name, _)| naming.claim(role, name)).collect())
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

    /// An inner tensor without a name of its own is called after its position.
    fn name_inner(&mut self, main: &mut Subgraph) {
        let mut counts: HashMap<String, usize> = HashMap::new();
        main.tensors.iter().for_each(|info| *counts.entry(info.name.clone()).or_default() += 1);
        let interface: HashSet<usize> = main.inputs.iter().chain(&main.outputs).copied().collect();
        for (index, info) in main.tensors.iter_mut().enumerate() {
            let name = &info.name;
            let is_inner = !info.is_stored() && !info.is_variable && !interface.contains(&index);
            if is_inner && (name.is_empty() || counts[name] > 1 || self.claimed.contains(name)) {
                info.name = self.names.fresh(&format!("{}_{index}", if name.is_empty() { "tensor" } else { name }));
            }
        }
    }

    /// A constant without a name of its own is called after its position, unless it `is_named` already.
    fn name_constants(&mut self, subgraphs: &mut [Subgraph], is_named: impl Fn(usize, usize, &TensorInfo) -> bool) {
        let mut counts: HashMap<String, usize> = HashMap::new();
        for info in subgraphs.iter().flat_map(|graph| &graph.tensors).filter(|info| info.is_stored()) {
            *counts.entry(info.stated_name.clone()).or_default() += 1;
        }
        for (number, graph) in subgraphs.iter_mut().enumerate() {
            for (index, info) in graph.tensors.iter_mut().enumerate().filter(|(_, info)| info.is_stored()) {
                let stated = &info.stated_name;
                if !is_named(number, index, info)
                    && (stated.is_empty() || counts[stated] > 1 || self.claimed.contains(stated))
                {
                    let stem = if stated.is_empty() { "tensor" } else { stated };
                    let subgraph = if number == 0 { String::new() } else { format!("_{number}") };
                    info.name = self.names.fresh(&format!("{stem}{subgraph}_{index}"));
                }
            }
        }
    }
}

fn tensor_names(subgraphs: &[Subgraph]) -> impl Iterator<Item = &str> {
    subgraphs.iter().flat_map(|graph| &graph.tensors).map(|info| info.name.as_str())
}
