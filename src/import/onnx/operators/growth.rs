//! Values whose shapes change from one pass of a loop to the next. The loop carries each in room for its greatest size,
//! with its lengths, and a pass cuts it back to those. A run that outgrows the room stops.

use super::prelude::*;
use super::region::is_inner;
use crate::Status;
use crate::graph::View;
use crate::import::causes::advice_to_bound;

/// An axis of one of the carried values.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    value: usize,
    axis: usize,
}

/// What a pass does to an extent.
enum Trend {
    /// It adds this to the extent that the loop starts with.
    Even {
        first: Size,
        step: Size,
    },
    /// The data decides it, up to this.
    Within(usize),
    Unknown,
}

struct Varying {
    place: Place,
    trend: Trend,
    room: Size,
}

#[derive(Default)]
pub(super) struct Growth {
    varying: Vec<Varying>,
    /// The axes that need room, or more of it.
    changes: Vec<(Place, Trend)>,
}

impl Growth {
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Gives room to each change, for so many passes.
    pub fn make_room(&mut self, n: &Node, passes: Option<Size>) -> Result<()> {
        for (place, trend) in std::mem::take(&mut self.changes) {
            let natural = match (&trend, &passes) {
                (Trend::Even { first, step }, _) if step.most() <= 0 => Some(first.clone()),
                (Trend::Even { first, step }, Some(passes)) => Some(first + passes * step.positive()),
                (Trend::Within(most), _) => Some(most.into()),
                _ => None,
            };

            let Some(room) = n.named_bound().map(Size::from).or(natural).or(n.bound().map(Size::from)) else {
                bail!(NotConstant, "a value that it carries grows along axis {}: {}", place.axis, advice_to_bound())
            };
            self.varying.retain(|varying| varying.place != place);
            self.varying.push(Varying { place, trend, room });
        }
        Ok(())
    }

    /// `values` in their room, and then each length.
    pub fn packed(&self, b: &Builder, values: &[Value]) -> Result<Vec<Value>> {
        let mut values = values.to_vec();
        for Varying { place, room, .. } in &self.varying {
            let mut view = View::identity(b.shape(values[place.value]));
            let length = std::mem::replace(&mut view.shape[place.axis], room.clone());
            b.require_with(Status::BoundExceeded, &length, room, || {
                format!("{length} entries pass the bound of {room}")
            })?;
            values[place.value] = b.view_or(values[place.value], view, 0)?;
            values.push(b.size_value(length)?);
        }
        Ok(values)
    }

    /// The values that were [packed](Self::packed).
    pub fn unpacked(&self, b: &Builder, packed: &[Value]) -> Result<Vec<Value>> {
        self.last(b, packed, None)
    }

    /// The same after a loop. If it is known to make so many `passes`, an even growth gives a known length.
    pub fn last(&self, b: &Builder, packed: &[Value], passes: Option<&Size>) -> Result<Vec<Value>> {
        let mut values = packed.to_vec();
        let lengths = values.split_off(values.len() - self.varying.len());
        for (Varying { place, trend, room }, length) in self.varying.iter().zip(lengths) {
            let length = match (trend, passes) {
                (Trend::Even { first, step }, Some(passes)) => {
                    let length = (first + passes * step).positive();
                    b.require_with(Status::BoundExceeded, &length, room, || {
                        format!("{length} entries pass the bound of {room}")
                    })?;
                    length.min(room.most())
                }
                _ => b.define_size(length, 0..=room.most())?,
            };
            values[place.value] = b.strided_slice(values[place.value], place.axis, 0, 1, length)?;
        }
        Ok(values)
    }

    /// Fails if a pass changes an extent in a way that has no room yet. The body's own nodes start at `start`.
    pub fn compare(&mut self, b: &Builder, before: &[Value], after: &[Value], start: usize) -> Result<()> {
        for (value, (&before, &after)) in before.iter().zip(after).enumerate() {
            for (axis, (old, new)) in b.shape(before).into_iter().zip(b.shape(after)).enumerate() {
                let place = Place { value, axis };
                let step = &new - &old;
                let trend = match self.varying.iter_mut().find(|varying| varying.place == place) {
                    Some(Varying { trend: Trend::Even { step: expected, .. }, .. }) if step == *expected => continue,
                    Some(Varying { trend: Trend::Unknown, .. }) => continue,
                    Some(Varying { trend, room, .. }) if new.is_at_most(&*room) || step.most() <= 0 => {
                        *trend = Trend::Unknown;
                        continue;
                    }
                    Some(_) => Trend::Unknown,
                    None if is_inner(b, &new, start) => Trend::Within(old.room().max(new.room())),
                    None if step == 0 || is_renamed(&old, &new) => continue,
                    None => Trend::Even { first: old.clone(), step },
                };

                self.changes.push((place, trend));
            }
        }
        let Some(&(Place { value, .. }, ..)) = self.changes.first() else { return Ok(()) };
        bail!(NotConstant, "a value that it carries changes from {} to {}", b.ty(before[value]), b.ty(after[value]))
    }
}

/// Whether an open extent comes back under an unrelated name, as when it has met another tensor's. The two must agree.
fn is_renamed(old: &Size, new: &Size) -> bool {
    old.is_open() && old.variables().iter().all(|variable| !new.variables().contains(variable))
}
