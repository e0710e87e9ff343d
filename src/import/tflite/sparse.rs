//! Constants that are stored without their zeros.
//!
//! The data is a tree with one level for each axis, in some order, and one more for each axis of a block. A level
//! lists either all its entries or only some, and the leaves are the stored values.

use super::bail;
use super::table::Table;
use crate::graph::{Result, ensure};
use crate::tensor::{Tensor, TensorType};

/// The most elements of a sparse tensor, whose places are 32 bits wide.
const MAX_ELEMENTS: usize = 1 << 31;
const MALFORMED: &str = "its sparse form is malformed";

#[derive(Clone)]
pub(super) struct Sparsity {
    /// The axis of each level. Those of a block are numbered after the tensor's.
    order: Vec<u32>,
    /// The tensor's axis that each axis of a block divides.
    blocked: Vec<u32>,
    levels: Vec<Level>,
}

#[derive(Clone)]
enum Level {
    Dense(u32),
    /// The entries under the `i`th node of the level above are `entries[starts[i]..starts[i + 1]]`.
    Compressed {
        starts: Vec<u32>,
        entries: Vec<u32>,
    },
}

impl Sparsity {
    pub fn read(table: Table) -> Result<Self> {
        let level = |level: Table| match level.number(0, 0i8)? {
            0 => Ok(Level::Dense(level.number(1, 0)?)),
            _ => Ok(Level::Compressed { starts: read_indices(level, 2)?, entries: read_indices(level, 4)? }),
        };
        Ok(Self { order: table.numbers(0)?, blocked: table.numbers(1)?, levels: table.tables(2, level)? })
    }

    /// The whole tensor, from the bytes of its stored values.
    pub fn expand(&self, ty: TensorType, values: &[u8]) -> Result<Tensor> {
        let count = ty.shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent));
        ensure!(
            count.is_some_and(|count| (1..=MAX_ELEMENTS).contains(&count)),
            "{ty} is not a size for a sparse tensor"
        );
        let Some(axes) = self.axes(&ty.shape) else { bail!("{MALFORMED}") };
        let size = ty.element.size();
        let mut tensor = Tensor::zeros(ty)?;
        let Some(places) = self.places(&axes, values.len()).filter(|places| places.len() * size <= values.len()) else {
            bail!("{MALFORMED}");
        };
        let bytes = tensor.bytes_mut();
        for (place, value) in places.into_iter().zip(values.chunks_exact(size)) {
            bytes[place as usize * size..][..size].copy_from_slice(value);
        }
        Ok(tensor)
    }

    /// The extent of each level, and the distance between its entries in the whole tensor.
    fn axes(&self, shape: &[usize]) -> Option<Vec<(u32, u32)>> {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as u32;
        let mut axes: Vec<_> = (0..shape.len()).map(|axis| Some((shape[axis] as u32, stride(axis)))).collect();
        for &axis in &self.blocked {
            let level = self.order.iter().position(|&other| other as usize == axes.len())?;
            let &Level::Dense(size @ 1..) = self.levels.get(level)? else { return None };
            let (extent, stride) = (*axes.get(axis as usize)?).filter(|(extent, _)| extent.is_multiple_of(size))?;
            axes[axis as usize] = Some((extent / size, stride * size));
            axes.push(Some((size, stride)));
        }
        (axes.len() == self.order.len() && axes.len() == self.levels.len()).then_some(())?;
        self.order.iter().map(|&axis| axes.get_mut(axis as usize)?.take()).collect()
    }

    /// The place of each stored value in the whole tensor. There are at most `stored`.
    fn places(&self, axes: &[(u32, u32)], stored: usize) -> Option<Vec<u32>> {
        // Each node of the tree is a value or has a start in the level below, or all its children do.
        let starts =
            self.levels.iter().map(|level| if let Level::Compressed { starts, .. } = level { starts.len() } else { 0 });
        let most = starts.fold(stored, usize::max);
        let mut places = vec![0];
        for (level, &(extent, stride)) in self.levels.iter().zip(axes) {
            let mut below = Vec::new();
            for (node, place) in places.into_iter().enumerate() {
                let child = |entry: u32| place + entry * stride;
                match level {
                    Level::Dense(_) if below.len() + extent as usize > most => return None,
                    Level::Dense(size) => below.extend((*size == extent).then_some(0..extent)?.map(child)),
                    Level::Compressed { starts, entries } => {
                        let listed = entries.get(*starts.get(node)? as usize..*starts.get(node + 1)? as usize)?;
                        let fits = listed.len() <= extent as usize && listed.iter().all(|&entry| entry < extent);
                        below.extend(fits.then_some(listed)?.iter().copied().map(child));
                    }
                }
            }
            places = below;
        }
        Some(places)
    }
}

/// A union of vectors of 32, 16 or 8 bits, whose tag is in `slot`.
fn read_indices(table: Table, slot: u16) -> Result<Vec<u32>> {
    match (table.number(slot, 0u8)?, table.table(slot + 1)?) {
        (1, Some(vector)) => vector.numbers(0),
        (2, Some(vector)) => Ok(vector.numbers::<u16>(0)?.into_iter().map(u32::from).collect()),
        (3, Some(vector)) => Ok(vector.numbers::<u8>(0)?.into_iter().map(u32::from).collect()),
        _ => bail!("{MALFORMED}"),
    }
}
