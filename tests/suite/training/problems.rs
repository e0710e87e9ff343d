//! Makes random functions of trainable placeholders, which give one number.

use std::cell::RefCell;

use castnet::graph::ScalarOp::{self, *};
use castnet::graph::{Affine, Builder, GraphError, Iteration, Normalization, Order, ReduceOp, Value, View, WindowAxis};
use castnet::{ElementType, Module, Status, Tensor, TensorType};

pub struct Problem {
    pub module: Module,
    pub inputs: Vec<Tensor>,
    /// The kinds of node that it has, where they are not empty.
    pub covered: Vec<String>,
}

type Made = Result<Value, GraphError>;
type Recipe = fn(&Maker, Value) -> Made;

/// Each with its share of the problems. Those that have regions come last.
const RECIPES: &[(usize, Recipe)] = &[
    (8, |m, x| m.scalar(x)),
    (4, |m, x| m.movement(x)),
    (3, |m, x| m.affine(x)),
    (2, |m, x| m.combine(x)),
    (3, |m, x| m.index(x)),
    (2, |m, x| m.dot(x)),
    (4, |m, x| m.conv(x)),
    (2, |m, x| m.pool(x)),
    (1, |m, x| m.rows(x)),
    (1, |m, x| m.attention(x)),
    (1, |m, x| m.branch(x)),
    (2, |m, x| m.repeat(x)),
];

/// How many different entries [`Problem::covered`] can have.
pub const KINDS: usize = 75;

const COMBINATIONS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max];

enum Start {
    Noise,
    Zeros,
}

struct Maker<'a> {
    b: &'a Builder,
    element: ElementType,
    rng: RefCell<fastrand::Rng>,
    /// The placeholders' values. A first round, which has none, finds their shapes.
    given: &'a [Value],
    shapes: RefCell<Vec<(Vec<usize>, Start)>>,
    covered: RefCell<Vec<String>>,
    regions: RefCell<usize>,
}

/// Seeded values between -1 and 1.
pub fn data(rng: &mut fastrand::Rng, ty: TensorType) -> Tensor {
    Tensor::from_fn(ty, |_| (rng.f64() * 2.0 - 1.0).into()).unwrap()
}

/// Odd seeds give one operation, and even ones several.
pub fn problem(seed: u64, element: ElementType) -> Problem {
    let build = |shapes: &[(Vec<usize>, Start)]| {
        let mut module = Module::new();
        let add = |(i, (shape, _)): (usize, &(Vec<usize>, Start))| {
            module.add_placeholder(&format!("w{i}"), TensorType::new(element, &shape[..]))
        };
        let placeholders: Vec<_> = shapes.iter().enumerate().map(add).collect();
        placeholders.iter().for_each(|&placeholder| module.mark_trainable(placeholder));
        let mut f = module.function("main");
        let given: Vec<Value> = placeholders.iter().map(|&placeholder| f.read(placeholder).unwrap()).collect();
        let rng = fastrand::Rng::with_seed(seed).into();
        let (shapes, covered, regions) = Default::default();
        let maker = Maker { b: &f, element, rng, given: &given, shapes, covered, regions };
        let total = maker.whole(if seed % 2 == 1 { 1 } else { 2 + maker.below(4) }).unwrap();
        let shapes = maker.shapes.into_inner();
        let covered = maker.covered.into_inner();
        f.output("total", total).unwrap();
        f.finish().unwrap();
        (module, shapes, covered)
    };
    let (module, shapes, covered) = build(&build(&[]).1);
    let mut rng = fastrand::Rng::with_seed(!seed);
    let input = |(shape, start): (Vec<usize>, Start)| match start {
        Start::Noise => data(&mut rng, TensorType::new(element, shape)),
        Start::Zeros => Tensor::zeros(TensorType::new(element, shape)).unwrap(),
    };
    let inputs = shapes.into_iter().map(input).collect();
    // Only the optimizer makes an attention node, and only in `f32`.
    let has_attention = element == ElementType::F32 && covered.iter().any(|kind| kind == "attention");
    Problem { module: if has_attention { castnet::optimize(&module).unwrap() } else { module }, inputs, covered }
}

impl Maker<'_> {
    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().u32(..limit.max(1) as u32) as usize
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn shape(&self, rank: usize) -> Vec<usize> {
        let extents: &[usize] = if rank > 2 { &[1, 2, 2, 3, 4, 5] } else { &[1, 2, 3, 4, 5, 7, 9, 17] };
        (0..rank).map(|_| if self.below(50) == 0 { 0 } else { self.pick(extents) }).collect()
    }

    fn note(&self, kind: impl ToString, y: Value) -> Made {
        self.covered.borrow_mut().push(if self.b.ty(y).is_empty() { "empty".to_owned() } else { kind.to_string() });
        Ok(y)
    }

    fn variable(&self, shape: &[usize]) -> Made {
        self.placeholder(shape, Start::Noise)
    }

    fn placeholder(&self, shape: &[usize], start: Start) -> Made {
        let mut shapes = self.shapes.borrow_mut();
        shapes.push((shape.to_vec(), start));
        let stand_in = || self.b.full(TensorType::new(self.element, shape), 1);
        self.given.get(shapes.len() - 1).copied().map_or_else(stand_in, Ok)
    }

    fn constant(&self, shape: &[usize]) -> Made {
        self.b.constant(data(&mut self.rng.borrow_mut(), TensorType::new(self.element, shape)))
    }

    /// `shape`, with some extents changed to 1.
    fn thinned(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&extent| if self.below(3) == 0 { 1 } else { extent }).collect()
    }

    /// A value of this shape that depends on as much of `x` as fits.
    fn fitted(&self, x: Value, shape: &[usize]) -> Made {
        let b = self.b;
        let count = shape.iter().product::<usize>();
        let kept = count.min(b.ty(x).room().len());
        let part = b.slice(b.reshape(x, &[b.ty(x).room().len()])?, 0, 0..kept)?;
        b.reshape(if kept == count { part } else { b.concat(&[part, self.variable(&[count - kept])?], 0)? }, shape)
    }

    /// `x` if it has an axis, with one of its axes.
    fn with_axis(&self, x: Value) -> Result<(Value, usize), GraphError> {
        let x = if self.b.rank(x) == 0 { self.fitted(x, &self.shape(2))? } else { x };
        Ok((x, self.below(self.b.rank(x))))
    }

    /// For a product, `x` with some elements replaced by those of a placeholder that holds zeros.
    fn terms(&self, op: Option<ReduceOp>, x: Value) -> Made {
        let b = self.b;
        let shape = self.b.shape(x).room();
        if op != Some(ReduceOp::Product) {
            return Ok(x);
        }
        b.select(b.less(self.constant(&shape)?, -0.6)?, self.placeholder(&shape, Start::Zeros)?, b.unary(Sin, x)?)
    }

    fn whole(&self, length: usize) -> Made {
        let b = self.b;
        let first = self.variable(&self.shape(self.below(5)))?;
        let y = (0..length).try_fold(first, |x, _| self.any(x))?;
        b.reduce(ReduceOp::Sum, b.mul(y, self.constant(&b.shape(y).room())?)?, &(0..b.rank(y)).collect::<Vec<_>>())
    }

    fn any(&self, x: Value) -> Made {
        let allowed = &RECIPES[..RECIPES.len() - if *self.regions.borrow() < 2 { 0 } else { 2 }];
        let weighted: Vec<Recipe> = allowed.iter().flat_map(|&(share, recipe)| vec![recipe; share]).collect();
        let is_unwieldy = self.b.ty(x).room().len() > 400 || self.b.rank(x) > 4;
        self.pick(&weighted)(self, if is_unwieldy { self.fitted(x, &[5, 13])? } else { x })
    }

    fn scalar(&self, x: Value) -> Made {
        const OPS: &[ScalarOp] = &[
            Neg,
            Abs,
            Sqrt,
            Floor,
            Ceil,
            Round,
            Exp,
            Expm1,
            Log,
            Log1p,
            Tanh,
            Sigmoid,
            Erf,
            Sin,
            Cos,
            Atan,
            Add,
            Sub,
            Mul,
            Div,
            Rem,
            Min,
            Max,
            Pow,
            Select,
            Cast(ElementType::I32),
        ];
        let b = self.b;
        let op = self.pick(OPS);
        let positive = |x: Value| b.add(b.unary(Sin, x)?, 1.5);
        let partner = || self.variable(&self.thinned(&b.shape(x).room()));
        let y = match op {
            Sqrt | Log | Log1p => b.unary(op, positive(x)?)?,
            Exp | Expm1 => b.unary(op, b.unary(Atan, x)?)?,
            Floor | Ceil | Round | Cast(_) => {
                b.mul(x, b.cast(b.unary(op, b.add(b.mul(x, 3)?, 0.123)?)?, self.element)?)?
            }
            Div | Rem => b.map(op, &[b.mul(x, 4)?.into(), positive(partner()?)?.into()])?,
            Pow => b.pow(positive(x)?, partner()?)?,
            Select => b.select(b.less(x, 0.1)?, partner()?, x)?,
            Min | Max if self.below(2) == 0 => b.map(op, &[x.into(), 0.2.into()])?,
            Add | Sub | Mul | Min | Max => {
                b.map(op, &[x.into(), if self.below(5) == 0 { x } else { partner()? }.into()])?
            }
            _ => b.unary(op, x)?,
        };
        self.note(format!("{op:?}"), y)
    }

    fn movement(&self, x: Value) -> Made {
        let b = self.b;
        let (x, axis) = self.with_axis(x)?;
        let mut shape = b.shape(x).room();
        let extent = b.shape(x).room()[axis];
        match self.below(7) {
            0 => self.note("transpose", b.move_axis(x, axis, self.below(shape.len()))?),
            1 if extent > 0 => {
                let start = self.below(extent);
                let step = self.pick(&[-2i64, -1, 1, 2, 3]);
                let room = if step < 0 { start + 1 } else { extent - start };
                self.note("slice", b.strided_slice(x, axis, start, step, room.div_ceil(step.unsigned_abs() as usize))?)
            }
            2 => {
                shape.insert(axis, 3);
                self.note("broadcast", b.broadcast(b.unsqueeze(x, axis)?, &shape)?)
            }
            3 => {
                let amounts = |&extent: &usize| [self.pick(&[0, 1, -i64::from(extent > 0)]), self.pick(&[0, 2])];
                self.note("pad", b.pad(x, &shape.iter().map(amounts).collect::<Vec<_>>(), self.variable(&[])?)?)
            }
            4 => {
                shape[axis] = self.below(3);
                self.note("concat", b.concat(&[x, self.variable(&shape)?, x], axis)?)
            }
            5 => self.note("check", b.check(b.less(x, 1e30)?, Status::IndexOutOfRange, x)?),
            _ => self.note("reshape", b.reshape(x, shape.into_iter().rev().collect::<Vec<_>>())?),
        }
    }

    /// Any view at all: it may overlap itself, run backward or along a diagonal, and leave its source.
    fn affine(&self, x: Value) -> Made {
        let b = self.b;
        let other = self.shape(self.below(4));
        let is_adjoint = self.below(3) == 0;
        let (source, shape) = if is_adjoint { (other, b.shape(x).room()) } else { (b.shape(x).room(), other) };
        let coordinate = |&extent: &usize| {
            let offset = (self.below(extent + 1) as i64 - self.pick(&[0, 0, 1, 2])).into();
            match self.below(2) {
                0 if !shape.is_empty() => Affine { offset, ..Affine::axis(self.below(shape.len()), shape.len()) },
                _ => Affine { offset, steps: shape.iter().map(|_| self.pick(&[0, 0, 0, 1, 1, -1, 2])).collect() },
            }
        };
        let view = View { coordinates: source.iter().map(coordinate).collect(), shape: shape.into() };
        match is_adjoint {
            true => self.note("unview", b.unview(x, view, &source)?),
            false => self.note("view", b.view_or(x, view, self.variable(&[])?)?),
        }
    }

    fn combine(&self, x: Value) -> Made {
        let b = self.b;
        let op = self.pick(&COMBINATIONS);
        let (x, axis) = self.with_axis(x)?;
        let x = self.terms(Some(op), x)?;
        if self.below(2) == 0 {
            return self.note(format!("cumulate {op:?}"), b.cumulate(op, x, axis)?);
        }
        let axes: Vec<usize> = (0..b.rank(x)).filter(|&other| other == axis || self.below(3) == 0).collect();
        self.note(format!("reduce {op:?}"), b.clamp(b.reduce(op, x, &axes)?, -9, 9)?)
    }

    fn index(&self, x: Value) -> Made {
        let b = self.b;
        let (x, axis) = self.with_axis(x)?;
        let x = if b.ty(x).is_empty() { self.fitted(x, &vec![2; b.rank(x)])? } else { x };
        let shape = self.shape(self.below(3));
        // Many are equal, and some are clamped.
        let positions = |&extent: &usize| {
            let ty = TensorType::new(ElementType::I64, &shape[..]);
            b.constant(Tensor::from_fn(ty, |_| (self.below(extent.min(3) + 2) as i64 - 1).into()).unwrap())
        };
        let indices = b.shape(x).room().iter().map(positions).collect::<Result<Vec<_>, _>>()?;
        match self.below(8) {
            0 => self.note("gather", b.gather(x, &indices)?),
            1 => self.note("take", b.take(x, axis, indices[axis])?),
            2 => self.note("sort", b.gather(x, &b.indices_along(axis, b.argsort(x, axis, Order::Descending)?)?)?),
            choice => {
                let op = COMBINATIONS.get(choice - 3).copied();
                let updates = self.terms(op, self.variable(&shape)?)?;
                self.note(format!("scatter {op:?}"), b.scatter(op, self.terms(op, x)?, updates, &indices)?)
            }
        }
    }

    fn dot(&self, x: Value) -> Made {
        let b = self.b;
        let batch = self.shape(self.below(3));
        let mut sizes = self.shape(3);
        let is_wide = batch.len() < 2 && self.below(2) == 0;
        if is_wide {
            sizes[self.below(3)] = self.pick(&[33, 70, 131, 259]);
            sizes[self.below(3)] += 12;
        }
        let operand = |rows: usize, columns: usize, make: &dyn Fn(&[usize]) -> Made| {
            let batch = self.thinned(&batch[self.below(2).min(batch.len())..]);
            match self.below(2) {
                0 => make(&[&batch[..], &[rows, columns]].concat()),
                _ => b.move_axis(make(&[&batch[..], &[columns, rows]].concat())?, batch.len(), batch.len() + 1),
            }
        };
        let left = operand(sizes[0], sizes[1], &|shape| self.fitted(x, shape))?;
        let right = operand(sizes[1], sizes[2], &|shape| self.variable(shape))?;
        self.note(if is_wide { "wide dot" } else { "dot" }, b.matmul(left, right)?)
    }

    /// `x` as images with this many channels, and a window over them.
    fn images(&self, x: Value, channels: usize) -> Result<(Value, Vec<WindowAxis>), GraphError> {
        let rank = 1 + self.below(3);
        let mut shape = vec![self.pick(&[1, 1, 1, 2, 2, 2, 3, 3, 3, 0]), channels];
        let axis = |_| {
            let size = 1 + self.below(if rank == 3 { 2 } else { 3 });
            let stride = self.pick(&[1, 1, 2, 3]);
            let dilation = self.pick(&[1, 1, 2]);
            let padding = [0; 2].map(|_| self.pick(&[0, 0, 1, 5 - rank.max(2)]));
            let least = ((size - 1) * dilation + 1).saturating_sub(padding[0] + padding[1]).max(1);
            shape.push(least + self.below(8 / rank));
            WindowAxis { size, stride, dilation, padding }
        };
        let window = (0..rank).map(axis).collect();
        Ok((self.fitted(x, &shape)?, window))
    }

    fn conv(&self, x: Value) -> Made {
        let (kind, groups, inputs, outputs) = match self.below(3) {
            0 => ("dense", 1, self.pick(&[1, 2, 3, 5]), self.pick(&[1, 2, 5, 17])),
            1 => ("grouped", 2, 1 + self.below(3), 2 + self.below(2)),
            _ => ("depthwise", self.pick(&[2, 3, 9]), 1, 1),
        };
        let (x, window) = self.images(x, groups * inputs)?;
        let shape: Vec<usize> =
            [groups * outputs, inputs].into_iter().chain(window.iter().map(|axis| axis.size)).collect();
        self.note(format!("{kind} conv {}", window.len()), self.b.conv(x, self.variable(&shape)?, &window, groups)?)
    }

    fn pool(&self, x: Value) -> Made {
        let op = self.pick(&COMBINATIONS);
        let (x, window) = self.images(x, self.pick(&[1, 2, 9]))?;
        // A window that is all padding has an infinite extreme.
        self.note(format!("pool {op:?}"), self.b.clamp(self.b.pool(op, self.terms(Some(op), x)?, &window)?, -9, 9)?)
    }

    fn rows(&self, x: Value) -> Made {
        let (x, axis) = self.with_axis(x)?;
        match self.pick(&[None, Some(Normalization::Standard), Some(Normalization::RootMeanSquare)]) {
            None => self.note("softmax", self.b.softmax(x, axis)?),
            Some(kind) => self.note(format!("{kind:?}"), self.b.normalize(kind, x, axis, 0.05)?),
        }
    }

    fn attention(&self, x: Value) -> Made {
        let b = self.b;
        let [queries, keys, depth] = [0; 3].map(|_| self.pick(&[2, 3, 5, 9]));
        let columns = b.move_axis(self.variable(&[2, keys, depth])?, 1, 2)?;
        let scores = b.mul(b.matmul(self.fitted(x, &[2, queries, depth])?, columns)?, 0.5)?;
        let kept = b.less_equal(b.iota(&[queries, keys], 1)?, b.iota(&[queries, keys], 0)?)?;
        let scores = b.select(kept, b.add(scores, self.variable(&[keys])?)?, f64::NEG_INFINITY)?;
        self.note("attention", b.matmul(b.softmax(scores, 2)?, self.variable(&[2, keys, 3])?)?)
    }

    /// Something computed from `x` inside a region, in the shape of `x`. It is often another region.
    fn inner(&self, x: Value) -> Made {
        let is_outermost = self.regions.replace_with(|depth| *depth + 1) == 0;
        let y = if is_outermost && self.below(4) == 0 { self.repeat(x) } else { self.any(x) }?;
        *self.regions.borrow_mut() -= 1;
        self.b.unary(Sin, self.b.add(self.fitted(y, &self.b.shape(x).room())?, x)?)
    }

    fn branch(&self, x: Value) -> Made {
        let b = self.b;
        let switch = self.variable(&[])?;
        let then = || Ok::<_, GraphError>(vec![self.inner(x)?, switch]);
        let results = b.branch(b.less(switch, 0.1)?, then, || Ok(vec![x, b.mul(switch, self.variable(&[])?)?]))?;
        self.note("if", b.mul(results[0], results[1])?)
    }

    fn repeat(&self, x: Value) -> Made {
        let b = self.b;
        let limit = self.pick(&[0, 1, 2, 3, 3, 4]);
        let shape = self.b.shape(x).room();
        let passes = self.pick(&[None, None, None, Some(0), Some(1), Some(2)]);
        let rows = self.variable(&[4])?;
        let goes_on = |pass: Value| passes.map_or_else(|| b.scalar(ElementType::Bool, true), |n: i64| b.less(pass, n));
        let zero = b.scalar(ElementType::I64, 0)?;
        let initial = [x, self.constant(&shape)?, zero];
        let results = b.repeat(limit, goes_on(zero)?, &initial, |pass, carried| -> Result<_, GraphError> {
            let next = b.add(self.inner(carried[0])?, b.mul(carried[1], b.take(rows, 0, pass)?)?)?;
            let count = b.add(carried[2], 1)?;
            Ok(Iteration {
                proceed: goes_on(count)?,
                carried: vec![next, carried[0], count],
                stacked: vec![b.mul(next, x)?],
            })
        })?;
        let last = b.unsqueeze(results[self.below(2)], 0)?;
        let kind = match passes {
            _ if *self.regions.borrow() > 0 => "nested loop",
            Some(passes) if passes < limit as i64 => "loop that exits early",
            _ => "loop",
        };
        self.note(kind, if self.below(3) == 0 { last } else { b.concat(&[last, results[3]], 0)? })
    }
}
