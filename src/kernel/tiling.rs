//! How a matmul is cut to fit the registers and the cache.

use std::ops::RangeInclusive;

use super::accumulators::Arithmetic;
use super::packing::Packing;
use super::plane::Plane;
use crate::size::Size;
use crate::target::{Emitter, Machine, TileShapes};

/// Enough rows that a tiling is not chosen for how well it divides them.
const MANY_ROWS: usize = 840;

/// The rows in a tile of a product whose rows are open. It has another tile for each smaller number. With fewer than
/// these, a tile would wait for its panel whenever there are many.
const OPEN_ROWS: RangeInclusive<usize> = 4..=6;

/// The multiply-adds that a core has under way at once.
pub(super) const SUMS_IN_FLIGHT: usize = 8;

/// The size of a product. Its columns and its steps of depth are the most that it can have.
pub(crate) struct Extents {
    pub rows: Size,
    pub columns: usize,
    pub depth: usize,
}

/// The shape of a matmul's tiles: `rows` by `vectors` accumulators stay in registers through the whole sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    pub rows: usize,
    pub(super) vectors: usize,
    lanes: usize,
}

impl Tiling {
    /// The cheapest tiling for a product.
    pub fn choose(machine: &Machine, sizes: &Extents, arithmetic: Arithmetic) -> Self {
        Self::cheapest(machine, |_| true, sizes, arithmetic)
    }

    /// The same, among those that can walk a right side that is packed already.
    pub fn choose_within(machine: &Machine, packing: Packing, sizes: &Extents, arithmetic: Arithmetic) -> Self {
        Self::cheapest(machine, |width| packing.serves(width, sizes.columns), sizes, arithmetic)
    }

    /// The same, among those of a few columns . Each panel is then a work item of its own. Open rows have low
    /// tiles, which need their width.
    pub fn choose_narrow(machine: &Machine, packing: Option<Packing>, sizes: &Extents, arithmetic: Arithmetic) -> Self {
        let serves = |width| packing.is_none_or(|packing| packing.serves(width, sizes.columns));
        Self::cheapest(machine, |width| (width <= 32 || sizes.rows.is_open()) && serves(width), sizes, arithmetic)
    }

    /// The cheapest tiling whose width does not depend on `rows`, so that products of any height pack their weights alike.
    pub fn choose_shared(machine: &Machine, sizes: &Extents, arithmetic: Arithmetic) -> Self {
        let shared = Self::choose(machine, &Extents { rows: MANY_ROWS.into(), ..*sizes }, arithmetic).width();
        Self::cheapest(machine, |width| width == shared, sizes, arithmetic)
    }

    /// For codes that are multiplied as bytes, where each sum of floats has one of integers beside it.
    pub fn for_blocks(machine: &Machine, rows: &Size) -> Self {
        let vectors = machine.vector_registers / 16;
        let most = machine.most_sums.min(machine.vector_registers * 3 / 4) / 2 / vectors;
        let height = rows.fixed().map_or(most.min(rows.room()), |rows| rows.div_ceil(rows.div_ceil(most)));
        Self { rows: height, vectors, lanes: machine.lanes }
    }

    /// For a crossed product, which beside its sums holds three rows of the panel, their elements of the left side and two terms.
    pub fn for_crossing(machine: &Machine, packing: Option<Packing>, Extents { rows, columns, .. }: &Extents) -> Self {
        let lanes = machine.float_lanes;
        let vectors = if packing.is_none_or(|packing| packing.serves(2 * lanes, *columns)) { 2 } else { 1 };
        let most = (machine.vector_registers - 3 * 2 - 5) / 2;
        Self { rows: rows.fixed().map_or(most, |rows| rows.div_ceil(rows.div_ceil(most))), vectors, lanes }
    }

    /// For the goal of size: one that divides the `rows` of one line evenly if it can, so that it is one tile.
    pub fn compact(machine: &Machine, arithmetic: Arithmetic, rows: usize) -> Self {
        let (&TileShapes { rows: heights, vectors, vectors_of_one_row }, lanes) = match arithmetic {
            Arithmetic::Float => (&machine.compact.floats, machine.float_lanes),
            _ => (&machine.compact.bytes, if arithmetic.is_across() { 1 } else { machine.lanes }),
        };
        Self { rows: even(rows, heights), vectors: if rows == 1 { vectors_of_one_row } else { vectors }, lanes }
    }

    fn cheapest(
        machine: &Machine,
        allows_width: impl Fn(usize) -> bool,
        &Extents { ref rows, columns, depth }: &Extents,
        arithmetic: Arithmetic,
    ) -> Self {
        let lanes = machine.float_lanes;
        let height = |most: usize| {
            rows.fixed().map_or(most.min(*OPEN_ROWS.end()).min(rows.room()), |rows| rows.div_ceil(rows.div_ceil(most)))
        };
        let candidates = (1..=8).filter(|vectors| allows_width(vectors * lanes)).map(|vectors| Self {
            rows: height(most_rows(machine, vectors, arithmetic)),
            vectors,
            lanes,
        });
        let cost_at = |tiling: &Self, count: usize| {
            let vectors = columns.div_ceil(lanes);
            let tile =
                |rows: usize, vectors: usize| if rows == 0 { 0.0 } else { step_cost(machine, rows, rows, vectors) };
            let panel = |vectors: usize| match rows.is_open() {
                true => (count / tiling.rows) as f64 * tile(tiling.rows, vectors) + tile(count % tiling.rows, vectors),
                false => count.div_ceil(tiling.rows) as f64 * step_cost(machine, count, tiling.rows, vectors),
            };
            let rest = Some(vectors % tiling.vectors).filter(|&rest| rest > 0);
            let spills_cache = 4 * depth * tiling.width() > machine.cache_size / 2 && count > tiling.rows;
            ((vectors / tiling.vectors) as f64 * panel(tiling.vectors) + rest.map_or(0.0, panel))
                * if spills_cache { 1.0 + 0.02 * tiling.vectors as f64 } else { 1.0 }
        };
        // Open rows count at sizes throughout their range, each by its ratio.
        let larger = |&count: &usize| (count < rows.room()).then(|| (count * 3 / 2 + 1).min(rows.room()));
        let samples: Vec<usize> = std::iter::successors(Some(rows.least().max(1) as usize), larger).collect();
        let cost = |tiling: &Self| {
            samples.iter().map(|&count| cost_at(tiling, count).powf(1.0 / samples.len() as f64)).product::<f64>()
        };
        let is_low = |tiling: &Self| rows.is_open() && tiling.rows < rows.room().min(*OPEN_ROWS.start());
        candidates
            .min_by(|a, b| is_low(a).cmp(&is_low(b)).then(cost(a).total_cmp(&cost(b))))
            .expect("there are candidates")
    }

    /// The tiling of a lone row that takes the columns of several of these tiles at once, if one has too few sums to keep
    /// the multipliers busy.
    pub(super) fn of_lone_row(&self, packing: Packing, columns: usize) -> Option<Self> {
        let lone = Self { rows: 1, vectors: SUMS_IN_FLIGHT / self.vectors * self.vectors, ..*self };
        (2 * self.vectors < SUMS_IN_FLIGHT && columns >= lone.width() && packing.serves(lone.width(), columns))
            .then_some(lone)
    }

    /// For one row, whose tile takes one panel of narrow weights if it can, and so reads them in order.
    pub fn of_one_panel(&self, packing: Packing) -> Self {
        Self { rows: 1, vectors: (packing.width / self.lanes).min(SUMS_IN_FLIGHT), ..*self }
    }

    /// The columns in a whole tile.
    pub fn width(&self) -> usize {
        self.vectors * self.lanes
    }

    /// The columns that a tile loads for so many, since it loads whole vectors.
    pub(super) fn padded(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.lanes)
    }

    /// The packing that suits it best: a panel for each tile.
    pub fn packing(&self) -> Packing {
        Packing { width: self.width(), multiple: self.lanes }
    }

    /// That for a lone row, which waits for its weights and so must read them in their order. Its panels are narrow
    /// enough for a tile of any level to take whole ones.
    pub fn packing_for_one_row(&self) -> Packing {
        self.packing_within(&[32, 16])
    }

    /// The same for open rows. There may be only one, and a lower level then has only the narrow tile for many.
    pub fn packing_for_open_rows(&self) -> Packing {
        self.packing_within(&[16])
    }

    fn packing_within(&self, widths: &[usize]) -> Packing {
        let narrow = widths.iter().copied().find(|&width| self.width().is_multiple_of(width));
        Packing { width: narrow.unwrap_or(self.width()), ..self.packing() }
    }

    /// The pixels in a block, which is multiplied by every panel while it is in the cache, and in a strip, the part
    /// of a block that is cut into tiles. A block has about `least` pixels or more, and `paying` if the weights are large.
    pub(super) fn block_and_strip(
        &self,
        machine: &Machine,
        plane: &Plane,
        [depth, columns]: [usize; 2],
        [least, paying]: [usize; 2],
    ) -> [usize; 2] {
        let pixels = plane.pixels();
        let width = plane.width();
        let cache = machine.cache_size;
        let weights = 4 * plane.taps() * depth * columns;
        let inputs_per_pixel: usize = plane.0.iter().map(|slide| slide.window.stride.min(slide.window.size)).product();
        let pixel = 4 * depth * inputs_per_pixel;
        // Weights that stay in the cache cost nothing to read again, so blocks can be small. Other weights are
        // fetched again for each block, which takes many rows to pay for.
        let wanted =
            if weights <= cache / 2 { (cache / 16 / pixel).clamp(24, 96) } else { (cache / 2 / pixel).max(paying) };
        let wanted = wanted.max(least);
        if plane.is_open() {
            return [wanted; 2];
        }
        let evened = |unit: usize| pixels.div_ceil(pixels.div_ceil(wanted)).next_multiple_of(unit);
        if width == pixels {
            return [evened(self.rows); 2];
        }
        // A strip is whole rows, enough of them that its tiles are nearly full.
        let strip = if pixels <= 64 { pixels } else { (2 * self.rows + 1).next_multiple_of(width) };
        [evened(strip), strip]
    }
}

/// The first of `sizes` that divides `count`, or else the very first.
pub(super) fn even(count: usize, sizes: &[usize]) -> usize {
    sizes.iter().copied().find(|&size| count.is_multiple_of(size)).unwrap_or(sizes[0].min(count))
}

fn most_rows(machine: &Machine, vectors: usize, arithmetic: Arithmetic) -> usize {
    let spare = arithmetic.temporaries();
    // A compiler's allocator needs slack, and without a multiply-add so does each product.
    let slack = match machine.emitter {
        Emitter::Cranelift | Emitter::C => 2 + spare.max(usize::from(!machine.has_fma)),
        Emitter::Wide => spare,
    };
    // Beside the accumulators there is a row of the panel and one element of the left side.
    let free = (machine.vector_registers - slack - 1).saturating_sub(vectors);
    let sums = vectors * arithmetic.registers_per_sum();
    // A row that is multiplied by lane also keeps the elements of its next steps.
    let row = sums + usize::from(machine.multiplies_by_lane());
    (free / row).min(machine.most_sums / sums).clamp(1, 14)
}

/// The cycles that one step of the sum takes in an average tile, on a core that starts two multiply-adds and two
/// loads in a cycle and finishes a multiply-add in four.
fn step_cost(machine: &Machine, total_rows: usize, tile_rows: usize, vectors: usize) -> f64 {
    let rows = total_rows as f64 / total_rows.div_ceil(tile_rows) as f64;
    let vectors = vectors as f64;
    // Where a row keeps a register, and may need a pointer of its own, a squarer tile is better.
    let per_row = if machine.multiplies_by_lane() { 0.07 } else { 0.02 };
    // Chains that only just cover the latency stall at any hitch, and loads are never quite free.
    (rows * vectors / 2.0).max(4.5).max((rows + vectors) / 2.0) + per_row * rows + 0.08 * vectors
}
