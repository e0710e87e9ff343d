//! Makes random valid graphs.
//!
//! Correct ways to compute a sum round differently, and a comparison or a cast would turn that into a different
//! answer. So each value knows whether it is exact, and only exact values reach an operation that jumps.

mod control;
mod elements;
mod layers;
mod movements;
mod patterns;

use std::cell::RefCell;

use castnet::ElementType::{self, *};
use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, Value};
use castnet::{Module, Scalar, Tensor, TensorType};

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
        items.push(Item { value: f.input(&format!("x{i}"), ty.clone()).unwrap(), is_exact: true });
        let plain: Vec<Scalar> = data(&mut rng, ty.clone(), 1.0).scalars().collect();
        let has_special = is_wild && ty.element.is_float();
        let value = |at: usize| {
            if has_special && rng.usize(..plain.len()) < 4 {
                SPECIAL[rng.usize(..SPECIAL.len())].into()
            } else {
                plain[at]
            }
        };
        inputs.push(Tensor::from_fn(ty, value).unwrap());
    }
    let generator =
        Generator { b: &f, rng: RefCell::new(rng), items: RefCell::new(items), log: RefCell::default(), is_wild };
    let last = generator.grow(1 + generator.below(14));
    let outputs: Vec<Item> = [last].into_iter().chain((0..generator.below(4)).map(|_| generator.any())).collect();
    let (recipes, discarded) = generator.log.into_inner();
    let mut tolerances = Vec::new();
    for (i, Item { value, is_exact }) in outputs.into_iter().enumerate() {
        f.output(&format!("y{i}"), value).unwrap();
        tolerances.push(if is_exact { 0.0 } else { 2e-4 });
    }
    f.finish().unwrap();
    Case { module, inputs, tolerances, recipes, discarded }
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
        let weighted: Vec<_> = RECIPES.iter().flat_map(|recipe| vec![recipe; recipe.1]).collect();
        for _ in 0..count {
            let (name, _, recipe) = self.pick(&weighted);
            self.b.set_layer(name);
            match recipe(self, if self.below(4) == 0 { self.any() } else { last() }) {
                Ok(item) if self.b.ty(item.value).len() <= MAX_ELEMENTS && self.b.rank(item.value) <= 6 => {
                    self.items.borrow_mut().push(item);
                    self.log.borrow_mut().0.push(name);
                }
                _ => self.log.borrow_mut().1 += 1,
            }
        }
        last()
    }

    fn constant(&self, element: ElementType, shape: &[usize], scale: f64) -> Made {
        let tensor = data(&mut self.rng.borrow_mut(), TensorType::new(element, shape), scale);
        Ok(Item { value: self.b.constant(tensor)?, is_exact: true })
    }

    /// A value of this type that is not a constant, if there is one to cut it from.
    fn variable(&self, ty: &TensorType) -> Made {
        self.cut(self.any(), ty)
    }

    /// The elements of `source`, repeated or cut to fill this type. Where that cannot be done, a constant.
    fn cut(&self, source: Item, ty: &TensorType) -> Made {
        let b = self.b;
        let count = self.b.ty(source.value).len();
        if b.ty(source.value) == *ty {
            return Ok(source);
        }
        if b.element(source.value) != ty.element || count == 0 || ty.len() > MAX_ELEMENTS {
            return self.constant(ty.element, &ty.shape, 1.0);
        }
        let copies = ty.len().div_ceil(count);
        let long = b.reshape(b.broadcast(b.reshape(source.value, &[count])?, &[copies, count])?, &[copies * count])?;
        Ok(Item { value: b.reshape(b.slice(long, 0, 0..ty.len())?, &ty.shape)?, ..source })
    }

    /// A value that broadcasts to the type of `x`.
    fn partner(&self, x: Item) -> Made {
        let ty = self.b.ty(x.value);
        let alike: Vec<Item> =
            self.items.borrow().iter().copied().filter(|other| self.b.ty(other.value) == ty).collect();
        let kept = self.below(ty.rank());
        let thinned: Vec<usize> =
            (0..ty.rank()).map(|axis| if axis == kept || self.below(4) == 0 { ty.shape[axis] } else { 1 }).collect();
        match self.below(6) {
            0 => self.constant(ty.element, &[], 1.0),
            1 | 2 => self.constant(ty.element, &thinned, 1.0),
            3 => self.variable(&TensorType::new(ty.element, thinned)),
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
    fn positions(&self, shape: &[usize]) -> Result<Value, Unfit> {
        let b = self.b;
        let source = self.exact(self.any());
        let shift = b.reduce(ReduceOp::Max, source.value, &(0..b.rank(source.value)).collect::<Vec<_>>())?;
        let listed = self.constant(I64, shape, 1.0)?.value;
        Ok(if self.below(3) == 0 { listed } else { b.add(listed, b.clamp(b.cast(shift, I64)?, -1, 2)?)? })
    }
}
