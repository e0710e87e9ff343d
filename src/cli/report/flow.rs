//! The graph of a function's kernels and of the caller's tensors.

use std::collections::{BTreeSet, HashMap};

use crate::program::Schedule;
use castnet::stub::{Category, Function};

/// The nodes are the kernels, and then the tensors of `io`. Each edge leads to a node from one whose result it reads.
/// Weights, and what a loop carries back to its start, are left out.
pub fn edges(function: &Function, schedule: &Schedule) -> BTreeSet<[usize; 2]> {
    let io = function.bundle.io();
    let kernels = function.kernels.len();
    let mut edges = BTreeSet::new();
    let mut writers = HashMap::<usize, Vec<usize>>::new();
    let is = |tensor: usize, excluded: Category| io.get(tensor).is_some_and(|symbol| symbol.category != excluded);
    for (kernel, (written, read)) in schedule.accesses.iter().enumerate() {
        for &tensor in read {
            edges.extend(writers.get(&tensor).into_iter().flatten().map(|&writer| [writer, kernel]));
            edges.extend(is(tensor, Category::Output).then_some([kernels + tensor, kernel]));
        }
        edges.extend(is(*written, Category::Input).then_some([kernel, kernels + written]));
        writers.entry(*written).or_default().push(kernel);
    }
    edges
}
