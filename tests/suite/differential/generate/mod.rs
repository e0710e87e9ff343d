//! Makes random valid graphs.
//!
//! Correct ways to compute a sum round differently, and a comparison or a cast would turn that into a different
//! answer. So each value knows whether it is exact, and only exact values reach an operation that jumps.

mod control;
mod elements;
mod layers;
mod movements;
mod patterns;
mod sizes;

use std::cell::{Cell, RefCell};

use castnet::ElementType::{self, *};
use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, Value, ValueType};
use castnet::{Module, Scalar, Shape, Size, Tensor, TensorType};
pub use sizes::Form;
use sizes::{Notes, Opener};

pub struct Case {
    pub module: Module,
    pub inputs: Vec<Tensor>,
    /// For each output, how far correct results can be apart.
    pub tolerances: Vec<f64>,
    pub recipes: Vec<&'static str>,
    /// The attempts that did not fit the values at hand.
    pub discarded: usize,
}

#[derive(Clone, Copy)]
pub struct Item {
    value: Value,
    is_exact: bool,
}

pub struct Unfit;

impl From<GraphError> for Unfit {
    fn from(_: GraphError) -> Self {
        Self
    }
}

type Made = Result<Item, Unfit>;
type Recipe = fn(&Generator, Item) -> Made;

const RECIPES: &[(&str, usize, Recipe)] = &[
    ("arithmetic", 8, |g, x| g.arithmetic(x)),
    ("function", 4, |g, x| g.function(x)),
    ("jump", 3, |g, x| g.jump(x)),
    ("cast", 2, |g, x| g.cast(x)),
    ("movement", 8, |g, x| g.movement(x)),
    ("pad", 2, |g, x| g.pad(x)),
    ("concat", 3, |g, x| g.concat(x)),
    ("reduce", 3, |g, x| g.reduce(x)),
    ("matmul", 4, |g, x| g.matmul(x)),
    ("conv", 6, |g, x| g.conv(x)),
    ("pool", 2, |g, x| g.pool(x)),
    ("rows", 2, |g, x| g.rows(x)),
    ("index", 3, |g, x| g.index(x)),
    ("look up", 1, |g, _| g.look_up()),
    ("unview", 1, |g, x| g.unview(x)),
    ("control", 2, |g, x| g.control(x)),
    ("bitcast", 1, |g, x| g.bitcast(x)),
    ("fixed", 1, |g, x| g.fixed(x)),
    ("iota", 1, |g, x| g.iota(x)),
    ("check", 1, |g, x| g.check(x)),
    ("spelled", 1, |g, x| g.spelled(x)),
    ("attention", 2, |g, x| g.attention(x)),
    ("wide conv", 1, |g, x| g.wide_conv(x)),
    ("quantized", 3, |g, x| g.quantized(x)),
];

/// Only graphs that are open anyway have these.
const OPEN_RECIPES: &[(&str, usize, Recipe)] = &[("stretch", 3, |g, x| g.stretch(x, g.below(g.b.rank(x.value))))];

pub const RECIPE_COUNT: usize = RECIPES.len();

/// Sizes on and around the widths of vectors and tiles.
const SIZES: &[usize] = &[1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 33, 49, 70];
const MAX_ELEMENTS: usize = 40_000;
const TYPES: &[ElementType] = ElementType::ALL;

struct Generator<'a> {
    b: &'a FunctionBuilder<'a>,
    rng: RefCell<fastrand::Rng>,
    items: RefCell<Vec<Item>>,
    log: RefCell<(Vec<&'static str>, usize)>,
    /// Whether the inputs hold special values.
    is_wild: bool,
    /// The open sizes, or their values.
    sizes: Vec<Size>,
    notes: Notes,
    /// Whether a recipe failed that did not in the open graph.
    is_stuck: Cell<bool>,
}

const SPECIAL: &[f64] =
    &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1e-40, -1e-310, 3.4e38, -65520.0, 2147483648.0];

fn data(rng: &mut fastrand::Rng, ty: TensorType, scale: f64) -> Tensor {
    let is_float = ty.element.is_float();
    let value = |_| match rng.u8(..16) {
        _ if is_float => Scalar::Float(f64::from(rng.i32(-64..=64)) / 32.0 * scale),
        0 => Scalar::from(rng.i64(..)),
        1 => Scalar::Int(-1 << [7, 15, 31, 63][rng.usize(..4)]),
        _ => Scalar::from(rng.i32(-3..9)),
    };
    Tensor::from_fn(ty, value).unwrap()
}

pub fn generate(seed: u64) -> Case {
    make(seed, Form::Plain, 0, Notes::default()).unwrap().0
}

/// The runs that an open graph has inputs for.
pub const RUNS: u64 = 3;

/// An open graph with the inputs of one run, and the same graph for only those sizes, if it can be made for them.
pub fn generate_open(seed: u64, form: Form, run: u64) -> (Case, Option<Case>) {
    let (open, notes) = make(seed, form, run, Notes::default()).unwrap();
    (open, make(seed, Form::Fixed, run, notes.for_reading()).map(|(fixed, _)| fixed))
}

fn make(seed: u64, form: Form, run: u64, notes: Notes) -> Option<(Case, Notes)> {
    let mut opener = Opener::new(form, seed, run);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut module = Module::new();
    let mut f = module.function("main");
    let mut inputs = Vec::new();
    let mut items = Vec::new();
    let is_wild = rng.u8(..4) == 0;
    for i in 0..rng.usize(1..4) {
        let mut shape: Vec<usize> =
            (0..[0, 1, 2, 2, 3, 3, 4, 4, 4, 5][rng.usize(..10)]).map(|_| SIZES[rng.usize(..SIZES.len())]).collect();
        while shape.iter().product::<usize>() > MAX_ELEMENTS / 4 {
            let axis = if shape[0] > 2 { 0 } else { rng.usize(..shape.len()) };
            shape[axis] = shape[axis].div_ceil(2);
        }
        if !shape.is_empty() && rng.u8(..40) == 0 {
            let axis = rng.usize(..shape.len());
            shape[axis] = 0;
        }
        let ty = TensorType::new(if rng.u8(..4) == 0 { TYPES[rng.usize(..TYPES.len())] } else { F32 }, shape);

        let plain: Vec<Scalar> = data(&mut rng, ty.clone(), 1.0).scalars().collect();
        let has_special = is_wild && ty.element.is_float();
        let value = |at: usize| {
            if has_special && rng.usize(..plain.len()) < 4 {
                SPECIAL[rng.usize(..SPECIAL.len())].into()
            } else {
                plain[at]
            }
        };
        let data = Tensor::from_fn(ty, value).unwrap();
        items.push(Item { value: opener.input(&mut f, &format!("x{i}"), data, &mut inputs), is_exact: true });
    }
    let generator = Generator {
        b: &f,
        rng: RefCell::new(rng),
        items: RefCell::new(items),
        log: RefCell::default(),
        is_wild,
        sizes: opener.sizes.into_iter().map(|(_, size, _)| size).collect(),
        notes,
        is_stuck: Cell::new(false),
    };
    let last = generator.grow(1 + generator.below(14));
    if generator.is_stuck.get() {
        return None;
    }
    let outputs: Vec<Item> = [last].into_iter().chain((0..generator.below(4)).map(|_| generator.any())).collect();
    let Generator { log, notes, .. } = generator;
    let (recipes, discarded) = log.into_inner();
    let mut tolerances = Vec::new();
    for (i, Item { value, is_exact }) in outputs.into_iter().enumerate() {
        f.output(&format!("y{i}"), value).unwrap();
        tolerances.push(if is_exact { 0.0 } else { 2e-4 });
    }
    f.finish().unwrap();
    Some((Case { module, inputs, tolerances, recipes, discarded }, notes))
}

impl Generator<'_> {
    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit.max(1))
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn any(&self) -> Item {
        self.pick(&self.items.borrow())
    }

    /// Adds up to `count` values, mostly each from the one before, and returns the last.
    fn grow(&self, count: usize) -> Item {
        let last = || *self.items.borrow().last().unwrap();
        let recipes = RECIPES.iter().chain(OPEN_RECIPES.iter().filter(|_| !self.sizes.is_empty()));
        let weighted: Vec<_> = recipes.flat_map(|recipe| vec![recipe; recipe.1]).collect();
        for _ in (0..count).take_while(|_| !self.is_stuck.get()) {
            // An attempt that failed leaves only a note of that, and of where the random numbers go on.
            let start = self.notes.count();
            if !self.holds(true) {
                self.rng.borrow_mut().seed(self.notes.note(0));
                continue;
            }
            let (name, _, recipe) = self.pick(&weighted);
            self.b.set_layer(name);
            match recipe(self, if self.below(4) == 0 { self.any() } else { last() }) {
                Ok(item)
                    if !self.is_stuck.get()
                        && self.most_elements(item.value) <= MAX_ELEMENTS
                        && self.b.rank(item.value) <= 6 =>
                {
                    self.items.borrow_mut().push(item);
                    self.log.borrow_mut().0.push(name);
                }
                _ if self.notes.is_read => self.is_stuck.set(true),
                _ => {
                    self.notes.replace(start, [0, self.rng.borrow().get_seed()]);
                    self.log.borrow_mut().1 += 1;
                }
            }
        }
        last()
    }

    fn constant(&self, element: ElementType, shape: impl Into<Shape>, scale: f64) -> Made {
        let shape = shape.into();
        let ty = TensorType::new(element, self.rooms(&shape));
        let tensor = data(&mut self.rng.borrow_mut(), ty, scale);
        Ok(Item { value: self.resized(self.b.constant(tensor)?, shape)?, is_exact: true })
    }

    /// A value of this type that is not a constant, if there is one to cut it from.
    fn variable(&self, ty: &ValueType) -> Made {
        self.cut(self.any(), ty)
    }

    /// The elements of `source`, repeated or cut to fill this type. Where that cannot be done, a constant.
    fn cut(&self, source: Item, ty: &ValueType) -> Made {
        let b = self.b;
        if self.holds(b.ty(source.value) == *ty) {
            return Ok(source);
        }
        let (from, to) = (self.room(source.value), self.rooms(&ty.shape));
        let [count, wanted] = [&from, &to].map(|shape| shape.iter().product::<usize>());
        if b.element(source.value) != ty.element || count == 0 || wanted > MAX_ELEMENTS {
            return self.constant(ty.element, &ty.shape, 1.0);
        }
        let copies = wanted.div_ceil(count);
        let flat = b.reshape(self.resized(source.value, from)?, &[count])?;
        let long = b.reshape(b.broadcast(flat, &[copies, count])?, &[copies * count])?;
        Ok(Item { value: self.resized(b.reshape(b.slice(long, 0, 0..wanted)?, to)?, &ty.shape)?, ..source })
    }

    /// A value that broadcasts to the type of `x`.
    fn partner(&self, x: Item) -> Made {
        let ty = self.b.ty(x.value);
        let alike: Vec<Item> =
            self.items.borrow().iter().copied().filter(|other| self.holds(self.b.ty(other.value) == ty)).collect();
        let kept = self.below(ty.rank());
        let thinned: Shape = (0..ty.rank())
            .map(|axis| if axis == kept || self.below(4) == 0 { ty.shape[axis].clone() } else { 1.into() })
            .collect();
        match self.below(6) {
            0 => self.constant(ty.element, &[], 1.0),
            1 | 2 => self.constant(ty.element, thinned, 1.0),
            3 => self.variable(&ValueType::new(ty.element, thinned)),
            _ if alike.is_empty() => Ok(x),
            _ => Ok(self.pick(&alike)),
        }
    }

    /// `x`, for an operation that rounds: as a float that is wide enough for its errors to stay small.
    fn real(&self, x: Item) -> Result<Value, Unfit> {
        let b = self.b;
        let value = if matches!(b.element(x.value), F32 | F64) { x.value } else { b.cast(x.value, F32)? };
        Ok(if x.is_exact && (self.is_wild || value != x.value || self.items.borrow().len() > 3) {
            b.clamp(value, -8.0, 8.0)?
        } else {
            value
        })
    }

    /// `x` for a sum of products, which is exact for integers.
    fn summable(&self, x: Item) -> Made {
        let element = self.b.element(x.value);
        Ok(if element.is_integer() { x } else { Item { value: self.real(x)?, is_exact: false } })
    }

    /// `y`, tamed if it joins a value that is not exact.
    fn beside(&self, x: Item, y: Item) -> Result<Value, Unfit> {
        Ok(if x.is_exact == y.is_exact { y.value } else { self.b.clamp(y.value, -8.0, 8.0)? })
    }

    fn exact(&self, x: Item) -> Item {
        if x.is_exact {
            x
        } else {
            self.pick(&self.items.borrow().iter().copied().filter(|item| item.is_exact).collect::<Vec<_>>())
        }
    }

    /// Indices of this shape, of which some are out of range.
    fn positions(&self, shape: impl Into<Shape>) -> Result<Value, Unfit> {
        let b = self.b;
        let source = self.exact(self.any());
        let shift = b.reduce(ReduceOp::Max, source.value, &(0..b.rank(source.value)).collect::<Vec<_>>())?;
        let listed = self.constant(I64, shape, 1.0)?.value;
        let moved = if self.below(3) == 0 { listed } else { b.add(listed, b.clamp(b.cast(shift, I64)?, -1, 2)?)? };
        // What a type or a limit shows of an index decides whether it is clamped.
        let number = self.below(5) as i64;
        Ok(match self.below(6) {
            0 => b.cast(b.cast(moved, self.pick(&[Bool, U8, I8, U2]))?, I64)?,
            1 => b.sub(b.clamp(moved, 0, number)?, b.cast(b.less(moved, 1)?, I64)?)?,
            2 => b.add(b.clamp(moved, 0, number)?, b.cast(b.less(1, moved)?, I64)?)?,
            _ => moved,
        })
    }
}
