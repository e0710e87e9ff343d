//! Decides which values are stored, and which are computed inside the kernel that uses them.
//!
//! Movements are never stored: a reader indexes their operand. An elementwise node is inlined when one kernel is its
//! only reader and would compute each element once. An elementwise node that is stored runs, where it can, as the
//! epilogue of the heavy kernel that feeds it. A large table that is cheap to compute from a few vectors, as a causal mask
//! is, is inlined in all its readers.

use crate::graph::{Graph, Node, Op, ScalarOp, Value};
use crate::tensor::ElementType;

/// The most nodes that are inlined into one kernel. It bounds the size of formulas and the depth of recursion.
const MAX_INLINED: usize = 48;
/// The most movements that a reader indexes through. Each reshape can double the size of an index.
const MAX_MOVEMENTS: usize = 6;
/// A table has more elements than this, and many times those that it is computed from, by a few operations.
const MIN_TABLE: usize = 1 << 20;
const MIN_TABLE_GROWTH: usize = 16;
const MAX_TABLE_OPERATIONS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has a buffer.
    Stored,
    /// Its readers compute it.
    Inlined,
    /// It is a heavy kernel that runs later, with a stored elementwise node as its epilogue.
    Host,
}

#[derive(Debug)]
pub(super) struct Fusion {
    pub roles: Vec<Role>,
    /// For a stored elementwise node, its host.
    pub hosts: Vec<Option<Value>>,
}

/// The kernel that computes an inlined node.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Owner {
    root: Value,
    /// Whether only elementwise nodes lie between them, so that both have the same index.
    is_direct: bool,
}

/// Whether the kernel of `user` computes each element of the operand `value` once, from a formula.
fn takes_formula(user: &Node, value: Value) -> bool {
    match user.op {
        Op::Map(_) | Op::Reduce { .. } | Op::Cumulate { .. } | Op::Sort { .. } | Op::Unview { .. } => true,
        Op::Softmax { .. } | Op::Normalize { .. } | Op::Scatter(_) => true,
        Op::Attention(_) => !user.inputs[..3].contains(&value),
        Op::Gather => user.inputs[0] != value,
        _ => false,
    }
}

/// Whether `node`, with these operands in `graph`, is a pool or a depthwise convolution of `f32` or `i32`.
pub(super) fn is_stencil(graph: &Graph, node: &Node, operands: &[Value]) -> bool {
    let is_within_channel = match node.op {
        Op::Conv { groups, .. } => groups > 1 && graph[operands[1]].ty.shape[..2] == [groups, 1],
        _ => matches!(node.op, Op::Pool { .. }),
    };
    is_within_channel && matches!(graph[operands[0]].ty.element, ElementType::F32 | ElementType::I32)
}

fn is_read_through(node: &Node) -> bool {
    matches!(node.op, Op::View(_) | Op::Reshape(_) | Op::Check(_))
}

/// For each node, whether it is a table. `roles` says which movements are read through.
fn tables(graph: &Graph, roles: &[Role]) -> Vec<bool> {
    use ScalarOp::*;
    let mut is_table = vec![false; graph.len()];
    // For each node, the stored elements that its readers would compute it from, and their operations.
    let mut costs: Vec<[usize; 2]> = Vec::new();
    for (value, node) in graph.nodes() {
        let sum = |part: usize| node.inputs.iter().map(|input| costs[input.index()][part]).sum::<usize>();
        let cost = match node.op {
            Op::View(_) | Op::Reshape(_) if roles[value.index()] == Role::Inlined => costs[node.inputs[0].index()],
            Op::Map(Neg | Abs | Not | Add | Sub | Mul | Min | Max | And | Or | Xor)
            | Op::Map(Equal | Less | LessEqual | Select | Cast(_))
                if node.ty.most_elements() > MIN_TABLE.max(MIN_TABLE_GROWTH * sum(0))
                    && sum(1) < MAX_TABLE_OPERATIONS
                    && node.inputs.iter().chain([&value]).all(|&x| graph[x].ty.element.size() <= 4) =>
            {
                is_table[value.index()] = true;
                [sum(0), sum(1) + 1]
            }
            _ => [node.ty.most_elements(), 0],
        };
        costs.push(cost);
    }
    is_table
}

/// For each node, the last product of whose epilogue it could be part, where it costs no pass over memory.
fn last_products(graph: &Graph) -> Vec<Option<Value>> {
    let mut products: Vec<Option<Value>> = Vec::new();
    for (value, node) in graph.nodes() {
        products.push(match node.op {
            Op::Dot | Op::Conv { .. } => Some(value),
            Op::Map(_) => node.inputs.iter().filter_map(|input| products[input.index()]).max(),
            _ => None,
        });
    }
    products
}

/// The roles that no reader has a say in: positions and short chains of movements are inlined, and the rest is stored.
fn movement_roles(graph: &Graph) -> Vec<Role> {
    let mut roles = vec![Role::Stored; graph.len()];
    let mut movements = vec![0; graph.len()];
    for (value, node) in graph.nodes() {
        if matches!(node.op, Op::Iota(_) | Op::Size(_)) {
            roles[value.index()] = Role::Inlined;
        } else if is_read_through(node) {
            let depth = movements[node.inputs[node.inputs.len() - 1].index()] + 1;
            if depth <= MAX_MOVEMENTS {
                roles[value.index()] = Role::Inlined;
                movements[value.index()] = depth;
            }
        }
    }
    roles
}

/// For each node, whether each reader computes it for itself: tables, the bytes that a window kernel converts as it
/// loads them, and the narrow keys and values of attention.
fn repeated(graph: &Graph, roles: &[Role]) -> Vec<bool> {
    let mut is_repeated = tables(graph, roles);
    for (_, node) in graph.nodes().filter(|(_, node)| is_stencil(graph, node, &node.inputs)) {
        let mut link = node.inputs[0];
        while graph.as_widened(node.inputs[0]).is_some_and(|(bytes, _)| bytes != link) {
            is_repeated[link.index()] = true;
            link = graph[link].inputs[0];
        }
    }
    for (_, node) in graph.nodes().filter(|(_, node)| matches!(node.op, Op::Attention(_))) {
        for mut link in node.inputs[1..3].iter().copied() {
            while roles[link.index()] == Role::Inlined && graph[link].op.is_movement(graph[link].inputs.len()) {
                link = graph[link].inputs[0];
            }
            let is_half = |[x]: [Value; 1]| matches!(graph[x].ty.element, ElementType::F16 | ElementType::BF16);
            is_repeated[link.index()] |= graph.as_map(link, ScalarOp::Cast(ElementType::F32)).is_some_and(is_half);
        }
    }
    is_repeated
}

impl Fusion {
    pub fn new(graph: &Graph) -> Self {
        let mut roles = movement_roles(graph);
        let is_repeated = repeated(graph, &roles);
        (0..graph.len()).filter(|&v| is_repeated[v]).for_each(|v| roles[v] = Role::Inlined);
        let mut fuser = Fuser {
            graph,
            fusion: Self { roles, hosts: vec![None; graph.len()] },
            users: graph.users(),
            use_counts: graph.use_counts(),
            products: last_products(graph),
            is_repeated,
            owners: vec![None; graph.len()],
            sizes: vec![0; graph.len()],
        };
        for (value, _) in graph.nodes().rev() {
            if let Some(owner) = fuser.sole_owner(value) {
                fuser.offer(value, owner);
            } else if fuser.is_widening(value) {
                fuser.fusion.roles[value.index()] = Role::Inlined;
                fuser.is_repeated[value.index()] = true;
            }
        }
        fuser.fusion
    }
}

/// Gives nodes to the kernels of their readers, from the results backward.
struct Fuser<'a> {
    graph: &'a Graph,
    fusion: Fusion,
    users: Vec<Vec<Value>>,
    use_counts: Vec<usize>,
    products: Vec<Option<Value>>,
    is_repeated: Vec<bool>,
    owners: Vec<Option<Owner>>,
    /// For each root, the nodes that are inlined into it.
    sizes: Vec<usize>,
}

impl Fuser<'_> {
    /// The one kernel that reads `value`, if it would compute each element once.
    fn sole_owner(&self, value: Value) -> Option<Owner> {
        let readers = &self.users[value.index()];
        let is_result = self.use_counts[value.index()] > readers.len();
        let owner = self.owner_through(*readers.first()?, value)?;
        (!is_result && readers.iter().all(|&user| self.owner_through(user, value) == Some(owner))).then_some(owner)
    }

    /// The kernel that would compute `value` for its reader `user`.
    fn owner_through(&self, user: Value, value: Value) -> Option<Owner> {
        let reader = &self.graph[user];
        let owner = self.owners[user.index()];
        if self.is_repeated[user.index()] {
            return None;
        }
        if is_read_through(reader) {
            let reads_once = self.users[value.index()].len() == 1
                && reader.ty.most_elements() <= self.graph[value].ty.most_elements();
            let owner = owner.filter(|_| reads_once && !matches!(reader.op, Op::Check(_)))?;
            return Some(Owner { is_direct: false, ..owner });
        }
        // A host's operands belong to the host, and not to its epilogue.
        let owner = owner.unwrap_or(Owner { root: user, is_direct: true });
        let is_direct = owner.is_direct && matches!(reader.op, Op::Map(_));
        takes_formula(reader, value).then_some(Owner { is_direct, ..owner })
    }

    /// Makes `value` a part of its owner's formula, or its host, if it can be either.
    fn offer(&mut self, value: Value, owner: Owner) {
        let node = &self.graph[value];
        let v = value.index();
        let root = owner.root.index();
        if is_read_through(node) {
            self.owners[v] = (self.fusion.roles[v] == Role::Inlined && self.users[v].len() == 1).then_some(owner);
        } else if matches!(node.op, Op::Map(_) | Op::Gather) {
            if self.sizes[root] < MAX_INLINED && !self.is_better_as_epilogue(value, owner) {
                self.fusion.roles[v] = Role::Inlined;
                self.owners[v] = Some(owner);
                self.sizes[root] += 1;
            }
        } else if node.op.takes_epilogue() && owner.is_direct && self.fusion.hosts[root].is_none() {
            self.fusion.roles[v] = Role::Host;
            self.fusion.hosts[root] = Some(value);
        }
    }

    /// Whether `value` is only narrow integers as `i32`, which cost less to load again than to store.
    fn is_widening(&self, value: Value) -> bool {
        self.graph[value].ty.element == ElementType::I32 && self.graph.as_widened(value).is_some()
    }

    /// A kernel has one host. What comes from another product is stored, at best where it has become bytes.
    fn is_better_as_epilogue(&self, value: Value, owner: Owner) -> bool {
        let node = &self.graph[value];
        let product = self.products[value.index()];
        let is_narrowed =
            node.ty.element.is_integer() && node.ty.element.size() < self.graph[node.inputs[0]].ty.element.size();
        let is_foreign = is_narrowed && product != self.products[owner.root.index()];
        let is_position = node.op == Op::Map(ScalarOp::Cast(ElementType::I64)) && self.is_widening(node.inputs[0]);
        product.is_some() && (!owner.is_direct || is_foreign) && !is_position && !self.is_widening(value)
    }
}
