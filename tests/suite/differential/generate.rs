//! Makes random valid graphs.
//!
//! Correct ways to compute a sum round differently, and a comparison or a cast would turn that into a different
//! answer. So each value knows whether it is exact, and only exact values reach an operation that jumps.

use std::cell::RefCell;

use castnet::ElementType::{self, *};
use castnet::graph::{
    FunctionBuilder, GraphError, Iteration, Normalization, Order, ReduceOp, ScalarOp, Value, View, WindowAxis,
};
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
struct Item {
    value: Value,
    is_exact: bool,
}

struct Unfit;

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
}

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
    let (mut inputs, mut items) = (Vec::new(), Vec::new());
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
        inputs.push(data(&mut rng, ty, 1.0));
    }
    let generator = Generator { b: &f, rng: RefCell::new(rng), items: RefCell::new(items), log: RefCell::default() };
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
        let (b, source) = (self.b, self.any());
        let count = b.ty(source.value).len();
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
        Ok(if x.is_exact && (value != x.value || self.items.borrow().len() > 3) {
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

    fn arithmetic(&self, x: Item) -> Made {
        use ScalarOp::*;
        let y = self.partner(x)?;
        let op = match self.b.element(x.value) {
            Bool => self.pick(&[And, Or, Xor, Min, Max]),
            element if element.is_float() => self.pick(&[Add, Add, Sub, Mul, Mul, Min, Max]),
            _ => self.pick(&[Add, Sub, Mul, Div, Rem, Min, Max, Pow, And, Or, Xor, Shl, Shr]),
        };
        let mut operands = [self.beside(y, x)?.into(), self.beside(x, y)?.into()];
        operands.rotate_left(self.below(2));
        Ok(Item { value: self.b.map(op, &operands)?, is_exact: x.is_exact && y.is_exact })
    }

    fn function(&self, x: Item) -> Made {
        use ScalarOp::*;
        let (b, op) = (
            self.b,
            self.pick(&[
                Neg, Abs, Not, Sqrt, Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Sigmoid, Erf, Sin, Cos, Atan, Div, Pow,
            ]),
        );
        let (real, positive) = (self.real(x)?, b.add(b.unary(Abs, self.real(x)?)?, 1.0)?);
        let value = match op {
            Neg | Abs | Not => return Ok(Item { value: b.unary(op, x.value)?, ..x }),
            Sqrt | Log | Log1p => b.unary(op, positive)?,
            Exp | Expm1 => b.unary(op, b.min(real, 1.0)?)?,
            Div => b.div(real, positive)?,
            Pow => b.pow(positive, self.pick(&[-1.0, 0.3, 2.0]))?,
            _ => b.unary(op, real)?,
        };
        Ok(Item { value, is_exact: false })
    }

    fn exact(&self, x: Item) -> Item {
        if x.is_exact {
            x
        } else {
            self.pick(&self.items.borrow().iter().copied().filter(|item| item.is_exact).collect::<Vec<_>>())
        }
    }

    fn jump(&self, x: Item) -> Made {
        use ScalarOp::*;
        let (b, x) = (self.b, self.exact(x));
        let (y, op) = (self.partner(x)?, self.pick(&[Floor, Ceil, Round, Equal, Less, LessEqual, Select, Select, Rem]));
        let y = if y.is_exact { y } else { x };
        let value = match op {
            Floor | Ceil | Round => b.unary(op, x.value)?,
            Select => b.select(b.less(x.value, y.value)?, y.value, b.max(x.value, 1)?)?,
            Rem => b.map(op, &[x.value.into(), b.max(y.value, 1)?.into()])?,
            _ => b.map(op, &[x.value.into(), y.value.into()])?,
        };
        Ok(Item { value, is_exact: true })
    }

    fn cast(&self, x: Item) -> Made {
        let x = self.exact(x);
        Ok(Item { value: self.b.cast(x.value, self.pick(TYPES))?, ..x })
    }

    fn movement(&self, x: Item) -> Made {
        let (b, mut shape) = (self.b, self.b.shape(x.value));
        let axis = self.below(shape.len());
        let value = match self.below(6) {
            0 | 1 => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                self.rng.borrow_mut().shuffle(&mut order);
                b.transpose(x.value, &order)?
            }
            2 | 3 => {
                let mut rest = b.ty(x.value).len();
                let mut factor = || {
                    let factor =
                        self.pick(&(1..=rest.clamp(1, 64)).filter(|&n| rest.is_multiple_of(n)).collect::<Vec<_>>());
                    rest /= factor;
                    factor
                };
                let leading: Vec<usize> = (0..self.below(4)).map(|_| factor()).collect();
                b.reshape(x.value, &[leading, vec![rest]].concat())?
            }
            4 => {
                let (extent, step) = (b.extent(x.value, axis)?, self.pick(&[1usize, 1, 2, 3]));
                let start = self.below(extent);
                let value = b.strided_slice(
                    x.value,
                    axis,
                    start,
                    step as i64,
                    1 + self.below((extent - start).div_ceil(step)),
                )?;
                if self.below(4) == 0 { b.reverse(value, axis)? } else { value }
            }
            _ => {
                shape.insert(axis, self.pick(&[1, 2, 3, 9]));
                b.broadcast(b.unsqueeze(x.value, axis)?, &shape)?
            }
        };
        Ok(Item { value, ..x })
    }

    fn pad(&self, x: Item) -> Made {
        let rank = self.b.rank(x.value);
        let amount =
            |axis: usize| if axis + 2 < rank && self.below(4) > 0 { 0 } else { self.pick(&[-1, 0, 0, 1, 1, 2]) };
        let padding: Vec<[i64; 2]> = (0..rank).map(|axis| [amount(axis), amount(axis)]).collect();
        Ok(Item { value: self.b.pad(x.value, &padding, self.pick(&[0, 0, 1]))?, ..x })
    }

    fn concat(&self, x: Item) -> Made {
        let (b, axis) = (self.b, self.below(self.b.rank(x.value)));
        let mut parts = vec![x];
        for _ in 0..1 + self.below(2) {
            let part = if self.below(2) == 0 { self.arithmetic(x)? } else { self.partner(x)? };
            parts.insert(
                self.below(parts.len() + 1),
                Item { value: b.broadcast(part.value, &b.shape(x.value))?, ..part },
            );
        }
        let is_exact = parts.iter().all(|part| part.is_exact);
        let values =
            parts.iter().map(|&part| self.beside(Item { is_exact, ..x }, part)).collect::<Result<Vec<_>, _>>()?;
        Ok(Item { value: b.concat(&values, axis)?, is_exact })
    }

    fn reduce(&self, x: Item) -> Made {
        let (b, op) =
            (self.b, self.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product]));
        let axes: Vec<usize> = (0..b.rank(x.value)).filter(|_| self.below(2) == 0).collect();
        let count: usize = axes.iter().map(|&axis| b.shape(x.value)[axis]).product();
        let mut x = if matches!(op, ReduceOp::Max | ReduceOp::Min) && count > 0 { x } else { self.summable(x)? };
        x.value = match op {
            _ if x.is_exact => x.value,
            ReduceOp::Sum => b.div(x.value, (count.max(1) as f64).sqrt())?,
            ReduceOp::Product => b.add(b.div(b.clamp(x.value, -1, 1)?, count.max(1) as f64)?, 1.0)?,
            _ if count == 0 => return Err(Unfit),
            _ => x.value,
        };
        let value = match self.below(4) {
            0 if op != ReduceOp::Product || count < 100 => b.cumulate(op, x.value, *axes.first().ok_or(Unfit)?)?,
            _ if op == ReduceOp::Product && count > 500 => return Err(Unfit),
            1 => b.reduce_keeping(op, x.value, &axes)?,
            _ => b.reduce(op, x.value, &axes)?,
        };
        Ok(Item { value, ..x })
    }

    /// Weights for sums of `depth` terms.
    fn weights(&self, x: Item, shape: &[usize], depth: usize) -> Result<Value, Unfit> {
        let (element, scale) = (self.b.element(x.value), 1.0 / (depth.max(1) as f64).sqrt());
        if self.below(3) > 0 {
            return Ok(self.constant(element, shape, scale)?.value);
        }
        let weights = self.variable(&TensorType::new(element, shape))?.value;
        Ok(if x.is_exact { weights } else { self.b.clamp(weights, -scale, scale)? })
    }

    fn matmul(&self, x: Item) -> Made {
        let (b, x) = (self.b, self.summable(x)?);
        let shape = b.shape(x.value);
        let (depth, columns) = (*shape.last().ok_or(Unfit)?, self.pick(SIZES));
        let batch = if self.below(3) == 0 { &shape[..shape.len().saturating_sub(2)] } else { &[] };
        let right = match self.below(2) {
            0 => self.weights(x, &[batch, &[depth, columns]].concat(), depth)?,
            _ => b.move_axis(
                self.weights(x, &[batch, &[columns, depth]].concat(), depth)?,
                batch.len(),
                batch.len() + 1,
            )?,
        };
        Ok(Item { value: b.matmul(x.value, right)?, ..x })
    }

    /// `x` with spatial axes, and a window over them.
    fn windowed(&self, mut x: Value) -> Result<(Value, Vec<WindowAxis>), Unfit> {
        while self.b.rank(x) < 3 || (self.b.rank(x) == 3 && self.below(3) > 0) {
            x = self.b.unsqueeze(x, 0)?;
        }
        let is_pointwise = self.below(4) == 0;
        let axis = |&extent: &usize| {
            let (size, dilation) = (self.pick(&[1, 2, 3, 3, 3, 5, 9]).min(extent + 2), self.pick(&[1, 1, 1, 2]));
            let same = (size - 1) * dilation / 2;
            let padding = if self.below(2) == 0 { [same, same] } else { [self.below(3), self.below(3)] };
            if is_pointwise {
                WindowAxis::new(1)
            } else {
                WindowAxis { size, stride: self.pick(&[1, 1, 2, 3]), dilation, padding }
            }
        };
        let window: Vec<WindowAxis> = self.b.shape(x)[2..].iter().map(axis).collect();
        let taps: usize = window.iter().map(|axis| axis.size).product();
        if taps * self.b.ty(x).len() > 10 * MAX_ELEMENTS { Err(Unfit) } else { Ok((x, window)) }
    }

    fn conv(&self, x: Item) -> Made {
        let (b, x) = (self.b, self.summable(x)?);
        let (input, window) = self.windowed(x.value)?;
        let channels = b.shape(input)[1];
        let (groups, each) = match self.below(4) {
            0 => (channels.max(1), 1),
            1 => (
                self.pick(&(1..=channels.clamp(1, 70)).filter(|&n| channels.is_multiple_of(n)).collect::<Vec<_>>()),
                1 + self.below(9),
            ),
            _ => (1, self.pick(SIZES)),
        };
        let shape: Vec<usize> =
            [groups * each, channels / groups].into_iter().chain(window.iter().map(|axis| axis.size)).collect();
        let mut value = b.conv(input, self.weights(x, &shape, shape[1..].iter().product())?, &window, groups)?;
        for op in [ScalarOp::Add, ScalarOp::Mul, ScalarOp::Sub].into_iter().filter(|_| self.below(2) == 0) {
            let vector = self.constant(b.element(value), &shape[..1], 0.7)?.value;
            value = b.map(op, &[value.into(), b.broadcast_along(vector, 1, &b.shape(value))?.into()])?;
        }
        Ok(Item { value, ..x })
    }

    fn pool(&self, x: Item) -> Made {
        let op = self.pick(&[ReduceOp::Max, ReduceOp::Max, ReduceOp::Min, ReduceOp::Sum]);
        let x = if op == ReduceOp::Sum { self.summable(x)? } else { x };
        let (input, window) = self.windowed(x.value)?;
        // A window of nothing but padding gives an infinity.
        Ok(Item { value: self.b.clamp(self.b.pool(op, input, &window)?, -8, 8)?, ..x })
    }

    fn rows(&self, x: Item) -> Made {
        let (b, real) = (self.b, self.real(x)?);
        let axis = if self.below(2) == 0 { b.rank(real).saturating_sub(1) } else { self.below(b.rank(real)) };
        let value = match self.below(3) {
            0 => b.normalize(Normalization::Standard, real, axis, 0.1)?,
            1 => b.normalize(Normalization::RootMeanSquare, real, axis, 0.1)?,
            _ => b.softmax(real, axis)?,
        };
        Ok(Item { value, is_exact: false })
    }

    /// Indices of this shape, of which some are out of range.
    fn positions(&self, shape: &[usize]) -> Result<Value, Unfit> {
        let (b, source) = (self.b, self.exact(self.any()));
        let shift = b.reduce(ReduceOp::Max, source.value, &(0..b.rank(source.value)).collect::<Vec<_>>())?;
        let listed = self.constant(I64, shape, 1.0)?.value;
        Ok(if self.below(3) == 0 { listed } else { b.add(listed, b.clamp(b.cast(shift, I64)?, -1, 2)?)? })
    }

    fn index(&self, x: Item) -> Made {
        let (b, shape) = (self.b, self.b.shape(x.value));
        let axis = self.below(shape.len());
        let value = match self.below(4) {
            0 => b.take(x.value, axis, self.positions(self.pick(&[&[][..], &[5], &[2, 3]]))?)?,
            1 => b.gather(x.value, &b.indices_along(axis, self.positions(&shape)?)?)?,
            2 => {
                let x = self.exact(x);
                let axis = self.below(b.rank(x.value));
                let order = b.argsort(x.value, axis, self.pick(&[Order::Ascending, Order::Descending]))?;
                let value = if self.below(2) == 0 { order } else { b.gather(x.value, &b.indices_along(axis, order)?)? };
                return Ok(Item { value, ..x });
            }
            _ => {
                let op = self.pick(&[None, Some(ReduceOp::Sum), Some(ReduceOp::Max)]);
                let x = if op == Some(ReduceOp::Sum) { self.summable(x)? } else { x };
                let thinned: Vec<usize> =
                    (0..shape.len()).map(|a| if a == axis || self.below(2) == 0 { shape[a] } else { 1 }).collect();
                let indices = b.indices_along(axis, b.broadcast(self.positions(&thinned)?, &shape)?)?;
                return Ok(Item { value: b.scatter(op, x.value, b.reverse(x.value, axis)?, &indices)?, ..x });
            }
        };
        Ok(Item { value, ..x })
    }

    /// Adds overlapping windows back together, as a transposed convolution does.
    fn unview(&self, x: Item) -> Made {
        let (b, x) = (self.b, self.summable(x)?);
        let mut view = View::identity(&b.shape(x.value));
        let (mut shape, taps) = (view.shape.clone(), view.coordinates.pop().ok_or(Unfit)?);
        let (size, axis, stride) = (shape.pop().ok_or(Unfit)?, self.below(shape.len()), 1 + self.below(3));
        let coordinate = view.coordinates.get_mut(axis).ok_or(Unfit)?;
        coordinate.steps =
            coordinate.steps.iter().zip(taps.steps).map(|(own, tap)| own * stride as i64 + tap).collect();
        coordinate.offset = -(self.below(2) as i64);
        shape[axis] = (shape[axis] * stride + size).saturating_sub(self.below(4));
        Ok(Item { value: b.unview(x.value, view, &shape)?, ..x })
    }

    /// A value of the type of `x`, computed in a region that starts from it.
    fn region(&self, x: Item) -> Result<Value, Unfit> {
        let outer = self.items.borrow().len();
        self.items.borrow_mut().push(x);
        self.grow(self.below(4));
        let inside = self.items.borrow_mut().split_off(outer);
        let fits = |item: &&Item| self.b.ty(item.value) == self.b.ty(x.value) && (item.is_exact || !x.is_exact);
        let result = inside.iter().rfind(fits).ok_or(Unfit)?.value;
        Ok(if x.is_exact || result == x.value { result } else { self.b.clamp(result, -2, 2)? })
    }

    fn control(&self, x: Item) -> Made {
        let (b, x) = (self.b, if self.below(2) == 0 { x } else { self.summable(x)? });
        let bound = self.positions(&[])?;
        let value = if self.below(2) == 0 {
            b.branch(b.less(bound, 4)?, || self.region(x).map(|y| vec![y]), || self.region(x).map(|y| vec![y]))?[0]
        } else {
            // The two carried values change places, so that each is overwritten while the other still needs it.
            let results =
                b.repeat(self.below(4), b.less(bound, 7)?, &[x.value, x.value], |pass, carried| -> Result<_, Unfit> {
                    let next = self.region(Item { value: carried[0], ..x })?;
                    Ok(Iteration {
                        proceed: b.less(pass, bound)?,
                        carried: vec![carried[1], next],
                        stacked: vec![self.pick(&[next, carried[0]])],
                    })
                })?;
            self.pick(&results)
        };
        Ok(Item { value, ..x })
    }
}
