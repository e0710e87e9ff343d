//! The options of a custom operator, which are a FlexBuffer: a map from names to values. Only numbers are read.
//! The `flexbuffers` crate panics on a damaged one.
//!
//! The buffer ends with its root, the root's type and the root's width. An offset counts backward from where it is
//! stored. A map's values are preceded by the offset of its keys, their width and their count, and followed by their
//! types.

use crate::graph::{Result, bail};

pub(super) struct Map<'a> {
    bytes: &'a [u8],
    keys: Vector,
    values: Vector,
    count: usize,
}

#[derive(Clone, Copy)]
struct Vector {
    start: usize,
    /// The bytes of each entry.
    width: usize,
}

impl Vector {
    fn position(self, index: usize) -> Option<usize> {
        self.start.checked_add(index.checked_mul(self.width)?)
    }
}

/// The types, which a type's byte holds above two bits of width.
const NULL: u8 = 0;
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;

const MALFORMED: &str = "its options are not a valid FlexBuffer map";

impl<'a> Map<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let Some(map) = Self::root(bytes) else { bail!("{MALFORMED}") };
        Ok(map)
    }

    fn root(bytes: &'a [u8]) -> Option<Self> {
        let (before, &[kind, root_width]) = bytes.split_last_chunk()?;
        let start = follow(bytes, before.len().checked_sub(root_width.into())?, root_width.into())?;
        let width = 1 << (kind & 3);
        let head = start.checked_sub(3 * width)?;
        let field = |index: usize| usize::try_from(unsigned(bytes, head + index * width, width)?).ok();
        let keys = Vector { start: follow(bytes, head, width)?, width: field(1)? };
        let count = field(2).filter(|&count| count <= bytes.len())?;
        (kind >> 2 == MAP).then_some(Self { bytes, keys, values: Vector { start, width }, count })
    }

    /// The number under `name`, if there is one. A `bool` is 0 or 1.
    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        for index in 0..self.count {
            let Some((key, kind, bits)) = self.entry(index) else { bail!("{MALFORMED}") };
            if key.strip_prefix(name.as_bytes()).and_then(<[u8]>::first) != Some(&0) {
                continue;
            }
            let spare = 64 - 8 * self.values.width;
            return Ok(match (kind, self.values.width) {
                (NULL, _) => None,
                (INT, _) => Some(((bits << spare) as i64 >> spare) as f64),
                (UINT | BOOL, _) => Some(bits as f64),
                (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
                (FLOAT, 8) => Some(f64::from_bits(bits)),
                _ => bail!("its option {name} must be a number"),
            });
        }
        Ok(None)
    }

    /// The bytes from an entry's key on, its type, and the bits that the map holds for it.
    fn entry(&self, index: usize) -> Option<(&[u8], u8, u64)> {
        let key = follow(self.bytes, self.keys.position(index)?, self.keys.width)?;
        let kind = self.bytes.get(self.values.position(self.count)?..)?.get(index)? >> 2;
        Some((&self.bytes[key..], kind, unsigned(self.bytes, self.values.position(index)?, self.values.width)?))
    }
}

fn unsigned(bytes: &[u8], position: usize, width: usize) -> Option<u64> {
    let digits = bytes.get(position..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
    Some(digits.iter().rfold(0, |number, &digit| number << 8 | u64::from(digit)))
}

/// Where the offset at `position` leads.
fn follow(bytes: &[u8], position: usize, width: usize) -> Option<usize> {
    position.checked_sub(unsigned(bytes, position, width)?.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `{"a": -2, "on": true}`
    const SAMPLE: [u8; 18] = [b'a', 0, b'o', b'n', 0, 2, 6, 5, 2, 1, 2, 0xfe, 1, 4, 104, 4, 36, 1];

    #[test]
    fn numbers_are_found_by_their_whole_name() {
        let map = Map::parse(&SAMPLE).unwrap();
        assert_eq!(["a", "on", "o"].map(|name| map.number(name).unwrap()), [Some(-2.0), Some(1.0), None]);
    }

    #[test]
    fn no_damaged_byte_causes_a_panic() {
        let is_refused = |&(position, byte): &(usize, u8)| {
            let mut damaged = SAMPLE;
            damaged[position] = byte;
            Map::parse(&damaged).and_then(|map| map.number("on")).is_err()
        };
        let damages = (0..SAMPLE.len()).flat_map(|position| (0..=255).map(move |byte| (position, byte)));
        assert!(damages.filter(is_refused).count() > 1000);
    }
}
