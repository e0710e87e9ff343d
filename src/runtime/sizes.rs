//! A function's tensors at the sizes of one run. Nothing here allocates unless it makes a tensor or a type.

use castnet_runtime_stub::{Category, Symbol};

use crate::tensor::{Tensor, TensorType};

/// Whether `symbol` is the state of an imported model's random operators, whose value is their seed.
pub fn is_random_state(symbol: &Symbol) -> bool {
    symbol.is_random_state()
}

fn extents(symbol: &Symbol, sizes: &[i64]) -> impl Iterator<Item = usize> {
    let extent = |(axis, &room)| symbol.open_length(axis).map_or(room, |length| length.evaluate(sizes, room)) as usize;
    symbol.shape.iter().enumerate().map(extent)
}

impl TensorType {
    /// The type of `symbol` in a run with these [sizes](castnet_runtime_stub::RuntimeBundle::sizes).
    pub fn for_sizes(symbol: &Symbol, sizes: &[i64]) -> Self {
        Self::new(symbol.element, extents(symbol, sizes).collect::<Vec<_>>())
    }

    /// Its type after such a run, which differs only for state that [grows](Symbol::grows).
    pub fn after_run(symbol: &Symbol, sizes: &[i64]) -> Self {
        Self::new(
            symbol.element,
            symbol.next_shape_for(sizes).into_iter().map(|extent| extent as usize).collect::<Vec<_>>(),
        )
    }

    /// Whether this is the type of `symbol` in a run with these sizes.
    pub(crate) fn is_of(&self, symbol: &Symbol, sizes: &[i64]) -> bool {
        self.element == symbol.element && self.shape.iter().copied().eq(extents(symbol, sizes))
    }

    /// The type of `symbol`, with the extents of `other` on its open axes.
    pub(crate) fn nearest_to(symbol: &Symbol, other: &[usize]) -> Self {
        Self::from(symbol).with_open_axes(|axis| symbol.open_length(axis).is_some(), other)
    }

    /// This type, with the extents of `other` on the axes that are open, if the ranks are equal.
    pub(super) fn with_open_axes(mut self, is_open: impl Fn(usize) -> bool, other: &[usize]) -> Self {
        if self.rank() == other.len() {
            (0..other.len()).filter(|&axis| is_open(axis)).for_each(|axis| self.shape[axis] = other[axis]);
        }
        self
    }
}

/// The outputs of `io` that are no counts of bounded axes.
pub(crate) fn own_outputs(io: &[Symbol]) -> impl Iterator<Item = &Symbol> {
    let is_count = |symbol: &Symbol| {
        io.iter().flat_map(|other| &other.bounds).any(|bound| u64::from(bound.count) == symbol.offset)
    };
    io.iter().filter(move |symbol| symbol.category == Category::Output && !is_count(symbol))
}

/// The meaningful part of the output `symbol`, unless a count is out of range. `at` gives the tensor at a position of `io`.
pub(crate) fn trimmed(symbol: &Symbol, at: impl Fn(usize) -> Option<Tensor>) -> Option<Tensor> {
    symbol.bounds.iter().try_fold(at(symbol.offset as usize)?, |tensor, bound| {
        let count = at(bound.count as usize)?.scalars().next()?.to_i64();
        leading(&tensor, bound.axis as usize, count.try_into().ok()?)
    })
}

/// The first `count` entries along `axis`, if there are that many.
fn leading(tensor: &Tensor, axis: usize, count: usize) -> Option<Tensor> {
    let extent = *tensor.shape().get(axis).filter(|&&extent| count <= extent)?;
    let entry = TensorType::new(tensor.element(), &tensor.shape()[axis + 1..]).byte_size();
    let rows = tensor.bytes().chunks((extent * entry).max(1));
    let bytes: Vec<u8> = rows.flat_map(|row| &row[..count * entry]).copied().collect();
    let mut ty = tensor.ty().clone();
    ty.shape[axis] = count;
    Tensor::from_bytes(ty, &bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_trimmed_along_any_axis() {
        let tensor = Tensor::new([2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
        assert_eq!(leading(&tensor, 1, 2), Tensor::new([2, 2], &[1, 2, 4, 5]).ok());
        assert_eq!(leading(&tensor, 0, 1), Tensor::new([1, 3], &[1, 2, 3]).ok());
        assert_eq!(leading(&tensor, 1, 0), Tensor::new::<i32>([2, 0], &[]).ok());
        assert_eq!(leading(&tensor, 1, 4), None);
    }
}
