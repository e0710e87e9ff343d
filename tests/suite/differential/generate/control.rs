//! Recipes for branches and loops.

use castnet::graph::{Iteration, Value};

use super::{Generator, Item, Made, Unfit};

impl Generator<'_> {
    /// A value of the type of `x`, computed in a region that starts from it.
    fn region(&self, x: Item) -> Result<Value, Unfit> {
        let outer = self.items.borrow().len();
        self.items.borrow_mut().push(x);
        self.grow(self.below(4));
        let inside = self.items.borrow_mut().split_off(outer);
        if self.is_stuck.get() {
            return Err(Unfit);
        }
        let fits =
            |item: &&Item| self.holds(self.b.ty(item.value) == self.b.ty(x.value)) && (item.is_exact || !x.is_exact);
        let result = inside.iter().rfind(fits).ok_or(Unfit)?.value;
        Ok(if x.is_exact || result == x.value { result } else { self.b.clamp(result, -2, 2)? })
    }

    pub fn control(&self, x: Item) -> Made {
        let b = self.b;
        let x = if self.below(2) == 0 { x } else { self.summable(x)? };
        let bound = self.positions(&[])?;
        let value = if self.below(2) == 0 {
            // The sides of an open graph may give different extents.
            let other = || {
                let y = self.region(x)?;
                Ok::<_, Unfit>(vec![if self.sizes.is_empty() || self.below(2) == 0 {
                    y
                } else {
                    self.stretch(Item { value: y, ..x }, self.below(self.b.rank(y)))?.value
                }])
            };
            b.branch(b.less(bound, 4)?, || self.region(x).map(|y| vec![y]), other)?[0]
        } else {
            // The two carried values change places, so that each is overwritten while the other still needs it.
            let results = b.repeat(
                self.up_to(self.below(4)),
                b.less(bound, 7)?,
                &[x.value, x.value],
                |pass, carried| -> Result<_, Unfit> {
                    let next = self.region(Item { value: carried[0], ..x })?;
                    Ok(Iteration {
                        proceed: b.less(pass, bound)?,
                        carried: vec![carried[1], next],
                        stacked: vec![self.pick(&[next, carried[0]])],
                    })
                },
            )?;
            self.pick(&results)
        };
        Ok(Item { value, ..x })
    }
}
