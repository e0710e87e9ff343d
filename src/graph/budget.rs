//! The totals that a model may make the compiler allocate and compute.
//!
//! A few bytes of a file can stand for a filled tensor, a table or a loop of any size. So each resource has one limit
//! over all tensors, nodes and functions: a fixed amount, and more in proportion to what the model's files really hold.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Graph, Op, Result, ensure};
use crate::tensor::proto::raw_size;
use crate::tensor::{Tensor, TensorType};

/// What a model's files hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holdings {
    /// The elements of its tensors. An integer counts once for each byte, since narrower ones may be packed in it.
    pub numbers: usize,
    pub nodes: usize,
    /// The functions that were asked for, each of which goes over all of that again.
    pub functions: usize,
}

impl Holdings {
    /// Counts a function that no file stands behind.
    pub fn add(&mut self, graph: &Graph) {
        self.functions += 1;
        self.add_nodes(graph);
    }

    fn add_nodes(&mut self, graph: &Graph) {
        self.nodes += graph.len();
        for (_, node) in graph.nodes() {
            self.numbers += if let Op::Constant(literal) = &node.op { numbers(literal.tensor.ty()) } else { 0 };
            node.op.regions().into_iter().for_each(|region| self.add_nodes(region));
        }
    }
}

fn numbers(ty: &TensorType) -> usize {
    if ty.element.is_float() { ty.len() } else { ty.byte_size() }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource {
    /// Steps of reading nodes and building from them, each about one call of the builder.
    Building,
    /// The nodes of finished graphs.
    Operations,
    /// Steps of the interpreter.
    Computing,
    /// The bytes of constants in graphs.
    Constants,
    /// The bytes of an image's weights, or of the state of training.
    Weights,
    /// The bytes that are read or written to make those, also where they prove to be there already.
    Packing,
    /// The statements of kernels, and of the calls to them.
    Instructions,
}

impl Resource {
    const COUNT: usize = Self::Instructions as usize + 1;

    /// The fixed amount, and those for every 64 numbers and for each node.
    fn rates(self) -> [usize; 3] {
        match self {
            Self::Building => [1 << 22, 16, 256],
            Self::Operations => [1 << 17, 1, 32],
            Self::Computing => [1 << 26, 32 * 64, 1024],
            Self::Constants => [272 << 20, 48 * 64, 0],
            Self::Weights => [288 << 20, 32 * 64, 0],
            Self::Packing => [1 << 30, 64 * 64, 0],
            Self::Instructions => [1 << 21, 16, 4096],
        }
    }

    /// Whether functions share it. Of the others, each function needs as much again.
    fn is_shared(self) -> bool {
        matches!(self, Self::Constants | Self::Weights)
    }

    fn unit(self) -> &'static str {
        match self {
            Self::Building => "steps to import its nodes",
            Self::Operations => "operations",
            Self::Computing => "steps to compute constants",
            Self::Constants => "bytes of constants",
            Self::Weights => "bytes of weights",
            Self::Packing => "bytes of weights to pack",
            Self::Instructions => "instructions",
        }
    }
}

/// What one stage of compilation has spent. The default has no limits, for a graph that a program builds itself.
#[derive(Debug, Default)]
pub(crate) struct Budget(Mutex<Ledger>);

#[derive(Debug, Default)]
struct Ledger {
    holdings: Option<Holdings>,
    /// Into how many parts the fixed amounts are divided.
    parts: usize,
    spent: [usize; Resource::COUNT],
    /// What ran out first.
    exhausted: Option<Resource>,
    import: Option<Import>,
}

#[derive(Debug, Default)]
struct Import {
    /// The files that have been opened, by their addresses, and their bytes that no tensor has claimed yet.
    files: HashSet<usize>,
    unclaimed: usize,
    /// The constants so far: the address and the length of each, and those that are not mapped by their checksums.
    places: HashSet<(usize, usize)>,
    owned: HashMap<(TensorType, u32), Tensor>,
}

impl Ledger {
    fn limit(&self, resource: Resource) -> usize {
        let Some(Holdings { numbers, nodes, functions }) = self.holdings else { return usize::MAX };
        let [fixed, by_numbers, by_node] = resource.rates();
        let earned = (numbers.saturating_mul(by_numbers) / 64).saturating_add(nodes.saturating_mul(by_node));
        let times = if resource.is_shared() { 1 } else { functions.max(1) };
        earned.saturating_mul(times).saturating_add(fixed / self.parts)
    }

    fn has_room(&self, resource: Resource, amount: usize) -> bool {
        self.spent[resource as usize].saturating_add(amount) <= self.limit(resource)
    }

    fn spend(&mut self, resource: Resource, amount: usize) -> Result<()> {
        self.exhausted = self.exhausted.or((!self.has_room(resource, amount)).then_some(resource));
        self.spent[resource as usize] = self.spent[resource as usize].saturating_add(amount);
        self.exhausted.map_or(Ok(()), |resource| self.require(resource, false))
    }

    fn require(&self, resource: Resource, has_room: bool) -> Result<()> {
        let unit = resource.unit();
        ensure!(
            has_room,
            Limit,
            "the model asks for far more than its file holds: in all it passes the limit of {} {unit}",
            self.limit(resource)
        );
        Ok(())
    }
}

impl Budget {
    /// For all the functions of a module, which has `holdings` if it was imported.
    pub fn new(holdings: Option<Holdings>) -> Self {
        Self(Mutex::new(Ledger { holdings, parts: 1, ..Ledger::default() }))
    }

    /// For one pass over `graph`, which is a function of such a module.
    pub fn for_pass(holdings: Option<Holdings>, graph: &Graph) -> Self {
        /// So many functions each get half the fixed amounts, since what passes compute adds up in the weights. More
        /// divide that among them.
        const FEW: usize = 4;
        let holdings = holdings.unwrap_or_else(|| {
            let mut own = Holdings::default();
            own.add(graph);
            own
        });
        let parts = 2 * holdings.functions.div_ceil(FEW).max(1);
        Self(Mutex::new(Ledger { holdings: Some(Holdings { functions: 1, ..holdings }), parts, ..Ledger::default() }))
    }

    /// For the import of a file with so many nodes. It grows as tensors are [found](Self::earn) there.
    pub fn for_import(nodes: usize, functions: usize) -> Self {
        let budget = Self::new(Some(Holdings { numbers: 0, nodes, functions }));
        budget.ledger().import = Some(Import::default());
        budget
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn holdings(&self) -> Option<Holdings> {
        self.ledger().holdings
    }

    /// Fails past the limit, and then for good: work that is counted once it is done must not be repeated.
    pub fn spend(&self, resource: Resource, amount: usize) -> Result<()> {
        self.ledger().spend(resource, amount)
    }

    /// Spends, and leaves it to a later [`check`](Self::check) to fail. Returns whether there was room.
    pub fn count(&self, resource: Resource, amount: usize) -> bool {
        self.spend(resource, amount).is_ok()
    }

    /// Spends, in an import, on handling a node or a list with so many entries.
    pub fn spend_on_node(&self, entries: usize) -> Result<()> {
        let mut ledger = self.ledger();
        if ledger.import.is_some() { ledger.spend(Resource::Building, 1 + entries / 8) } else { Ok(()) }
    }

    /// Fails if any [`spend`](Self::spend) has.
    pub fn check(&self) -> Result<()> {
        self.spend(Resource::Building, 0)
    }

    /// Fails unless that much more could be spent, for memory that is about to be allocated.
    pub fn require(&self, resource: Resource, amount: usize) -> Result<()> {
        let ledger = self.ledger();
        ledger.require(resource, ledger.has_room(resource, amount))
    }

    /// Spends the steps and the bytes of a computation that may as well be left to the run, if there is room for them.
    /// It needs `scratch` bytes more while it lasts.
    pub fn affords(&self, steps: usize, bytes: usize, scratch: usize) -> bool {
        let mut ledger = self.ledger();
        ledger.has_room(Resource::Computing, steps)
            && ledger.has_room(Resource::Constants, bytes)
            && scratch <= ledger.limit(Resource::Constants)
            && ledger.spend(Resource::Computing, steps).and(ledger.spend(Resource::Constants, bytes)).is_ok()
    }

    /// Notes a file of the model, which stays mapped.
    pub fn open(&self, file: &[u8]) {
        if let Some(import) = &mut self.ledger().import
            && import.files.insert(file.as_ptr().addr())
        {
            import.unclaimed += file.len();
        }
    }

    /// Notes a tensor that was read from an open file. Those that overlap earn no more than the files are long.
    pub fn earn(&self, ty: &TensorType) {
        if let Ledger { holdings: Some(holdings), import: Some(import), .. } = &mut *self.ledger() {
            let claimed = raw_size(ty).min(import.unclaimed);
            import.unclaimed -= claimed;
            holdings.numbers += (numbers(ty) as u128 * claimed as u128 / raw_size(ty).max(1) as u128) as usize;
        }
    }

    /// Spends on a constant of an import. One that another node or function has made before is returned in its place.
    pub fn keep(&self, tensor: Tensor) -> Result<Tensor> {
        /// The limit on operations is enough for constants of up to so many bytes.
        const SMALL: usize = 64;
        let mut ledger = self.ledger();
        let size = tensor.bytes().len();
        let place = (tensor.bytes().as_ptr().addr(), size);
        let Some(import) = ledger.import.as_mut().filter(|import| size > SMALL && !import.places.contains(&place))
        else {
            return Ok(tensor);
        };
        if tensor.is_mapped() {
            import.places.insert(place);
            return ledger.spend(Resource::Constants, size).map(|()| tensor);
        }
        let key = (tensor.ty().clone(), crc32fast::hash(tensor.bytes()));
        let known = import.owned.entry(key).or_insert_with(|| tensor.clone()).clone();
        let is_kept = known.bytes().as_ptr().addr() == place.0;
        import.places.extend(is_kept.then_some(place));
        ledger.spend(Resource::Computing, size / 8)?;
        if !is_kept && known == tensor {
            return Ok(known);
        }
        ledger.spend(Resource::Constants, size).map(|()| tensor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::ElementType::F32;

    #[test]
    fn tensors_that_overlap_earn_no_more_than_their_file() {
        let budget = Budget::for_import(0, 1);
        let file = [0; 4000];
        for _ in 0..10 {
            budget.open(&file);
            budget.earn(&TensorType::new(F32, [600]));
        }
        assert_eq!(budget.holdings().unwrap().numbers, 1000);
    }

    #[test]
    fn equal_constants_are_kept_once() {
        let budget = Budget::for_import(0, 1);
        let [first, again, other] = [1.0f32, 1.0, 2.0].map(|x| budget.keep(Tensor::vector(&[x; 100])).unwrap());
        assert!(std::ptr::eq(first.bytes(), again.bytes()) && other != first);
        assert_eq!(budget.ledger().spent[Resource::Constants as usize], 800);
    }

    #[test]
    fn only_spending_fails_for_good() {
        let budget = Budget::new(Some(Holdings::default()));
        assert!(budget.require(Resource::Weights, 1 << 30).is_err() && !budget.affords(1 << 30, 0, 0));
        assert_eq!(budget.check(), Ok(()));
        assert!(budget.spend(Resource::Weights, 1 << 30).is_err());
        assert!(budget.check().unwrap_err().to_string().ends_with("the limit of 301989888 bytes of weights"));
    }
}
