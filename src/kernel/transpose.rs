//! Transposes a square of floats in registers.

use super::builder::Builder;
use super::ir::{Binary, Reg};

impl Builder<'_> {
    /// The columns of `rows`, of which there are as many as lanes.
    pub(super) fn transposed(&self, rows: &[Reg]) -> Vec<Reg> {
        let four = self.lanes().min(4);
        let squares: Vec<Vec<Reg>> =
            rows.chunks(four).map(|rows| self.unzipped(rows.to_vec(), [Binary::EvenLanes, Binary::OddLanes])).collect();
        let across = |row: usize| {
            self.unzipped(squares.iter().map(|square| square[row]).collect(), [Binary::EvenFours, Binary::OddFours])
        };
        let columns: Vec<Vec<Reg>> = (0..four).map(across).collect();
        (0..rows.len()).map(|column| columns[column % four][column / four]).collect()
    }

    /// Each round rotates the bits of an element's number by one, so in the end its row and its column have changed places.
    fn unzipped(&self, rows: Vec<Reg>, halves: [Binary; 2]) -> Vec<Reg> {
        (0..rows.len().ilog2()).fold(rows, |rows, _| {
            halves
                .iter()
                .flat_map(|&half| rows.chunks(2).map(move |pair| self.binary(half, pair[0], pair[1])))
                .collect()
        })
    }
}
