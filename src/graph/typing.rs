//! The type rule of each operation. The builder and the verifier both use it.

use super::{Graph, GraphError, Loop, Op, ReduceOp, Result, ScalarOp, Value, ValueType, View, WindowAxis, ensure};
use crate::size::{Shape, Size};
use crate::tensor::ElementType;

/// The most axes in a tensor.
pub(crate) const MAX_RANK: usize = 32;
/// The most elements in a tensor, counting an empty axis as one. Index arithmetic relies on it not to overflow.
pub(super) const MAX_ELEMENTS: usize = 1 << 36;

/// Whether operations compute on this type. The other types are only stored, moved and cast.
pub(super) fn is_computable(element: ElementType) -> bool {
    element == ElementType::Bool || element.bits() >= if element.is_float() { 32 } else { 8 }
}

pub(super) fn check_limits(ty: &ValueType) -> Result<()> {
    ensure!(ty.rank() <= MAX_RANK, Limit, "a tensor of rank {} exceeds the limit of {MAX_RANK} axes", ty.rank());
    let elements = ty.shape.iter().fold(1usize, |count, extent| count.saturating_mul(extent.room().max(1)));
    ensure!(ty.shape.iter().all(|extent| extent.most() >= 0), Misfit, "{ty} has a negative extent");
    ensure!(elements <= MAX_ELEMENTS, Limit, "{ty} is too large: the limit is {MAX_ELEMENTS} elements");
    Ok(())
}

pub(super) fn check_axis(axis: usize, ty: &ValueType) -> Result<()> {
    ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
    Ok(())
}

/// The type of `op` applied to `inputs`, which are nodes of `graph`.
pub(super) fn infer(graph: &Graph, op: &Op, inputs: &[Value]) -> Result<ValueType> {
    let operands: Vec<&ValueType> = inputs.iter().map(|&input| &graph[input].ty).collect();
    let ty = match (op, &operands[..]) {
        (Op::Constant(literal), []) => literal.tensor.ty().into(),
        (Op::Iota(length), []) => ValueType::new(ElementType::I64, [length.clone()]),
        (Op::Size(_), []) => ValueType::scalar(ElementType::I64),
        (Op::Define(_), [x]) if **x == ValueType::scalar(ElementType::I64) => token(),
        (Op::Map(op), _) if operands.len() == op.arity() => map(*op, &operands)?,
        (Op::View(view), [x]) => {
            check_view(view, x.element, &x.shape)?;
            ensure!(
                view.excesses(&x.shape).all(|excess| excess.is_open()),
                Misfit,
                "a view without a fill reads outside {x}"
            );
            ValueType::new(x.element, &view.shape[..])
        }
        (Op::View(view), [x, fill]) => {
            check_view(view, x.element, &x.shape)?;
            ensure!(**fill == ValueType::scalar(x.element), "the fill for {x} is {fill}, not a scalar of its type");
            ValueType::new(x.element, &view.shape[..])
        }
        (Op::Unview { view, shape }, [x]) => {
            check_view(view, x.element, shape)?;
            check_reducible(ReduceOp::Sum, x)?;
            ensure!(view.shape == x.shape, "{x} does not have the view's shape {:?}", view.shape);
            ValueType::new(x.element, &shape[..])
        }
        (Op::Reshape(shape), [x]) => {
            let ty = ValueType::new(x.element, &shape[..]);
            let surplus = ty.count() - x.count();
            ensure!(
                surplus.is_open() || surplus == 0,
                Misfit,
                "cannot reshape {x} to {shape:?}: the numbers of elements differ"
            );
            ty
        }
        (Op::Concat { axis }, [first, ..]) => concat(*axis, first, &operands)?,
        (Op::Reduce { op, axes }, [x]) => {
            check_reducible(*op, x)?;
            axes.iter().try_for_each(|&axis| check_axis(axis, x))?;
            ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} of a reduction are not distinct and ascending");
            let kept = (0..x.rank()).filter(|axis| !axes.contains(axis));
            ValueType::new(x.element, kept.map(|axis| &x.shape[axis]).collect::<Shape>())
        }
        (Op::Dot, [a, b]) => dot(a, b)?,
        (Op::Gather, [data, indices @ ..]) if !indices.is_empty() => {
            check_indices(data, indices, &indices[0].shape)?;
            ValueType::new(data.element, &indices[0].shape[..])
        }
        (Op::Scatter(op), [data, updates, indices @ ..]) => {
            op.map_or(Ok(()), |op| check_reducible(op, data))?;
            ensure!(data.element == updates.element, "cannot scatter {updates} into {data}");
            check_indices(data, indices, &updates.shape)?;
            (*data).clone()
        }
        (Op::Cumulate { op, axis }, [x]) => {
            check_reducible(*op, x)?;
            check_axis(*axis, x)?;
            (*x).clone()
        }
        (&Op::Sort { axis, ref count, .. }, [x]) => {
            check_reducible(ReduceOp::Max, x)?;
            check_axis(axis, x)?;
            let lack = count - &x.shape[axis];
            ensure!(
                lack.is_open() || lack.most() <= 0,
                Misfit,
                "axis {axis} of {x} does not have {count} entries to sort"
            );
            ValueType::new(
                ElementType::I64,
                [&x.shape[..axis], std::slice::from_ref(count), &x.shape[axis + 1..]].concat(),
            )
        }
        (Op::If { then, otherwise }, [condition, captured @ ..]) => {
            check_condition(condition)?;
            check_types("the first branch's parameters", &types(then, &then.parameters), captured)?;
            check_types("the second branch's parameters", &types(otherwise, &otherwise.parameters), captured)?;
            check_types(
                "the second branch's results",
                &types(otherwise, &otherwise.results),
                &types(then, &then.results),
            )?;
            token()
        }
        (Op::Loop(repeat), [proceed, rest @ ..]) if rest.len() >= repeat.carried => check_loop(repeat, proceed, rest)?,
        (Op::Result(position), [_]) => result(&graph[inputs[0]].op, *position)?,
        (Op::Check(_), [ok, x]) => {
            check_condition(ok)?;
            (*x).clone()
        }
        (Op::Conv { window, groups, .. }, [x, filter]) => conv(window, *groups, x, filter)?,
        (Op::Conv { window, groups, .. }, [x, filter, fill]) if x.element.bits() == 8 => {
            ensure!(**fill == ValueType::scalar(x.element), "the fill for {x} is {fill}, not a scalar of its type");
            conv(window, *groups, x, filter)?
        }
        (Op::Pool { op, window }, [x]) => {
            check_reducible(*op, x)?;
            slide(window, x)?
        }
        (Op::Softmax { axis } | Op::Normalize { axis, .. }, [x]) => {
            ensure!(matches!(x.element, ElementType::F32 | ElementType::F64), "{} needs floats, not {x}", op.name());
            check_axis(*axis, x)?;
            (*x).clone()
        }
        (Op::Attention(_), [queries, keys, values, bias, kept, fill, reach]) => {
            let scores = dot(queries, keys)?;
            let rows = ValueType::new(ElementType::I32, &scores.shape[..scores.rank() - 1]);
            ensure!(**reach == rows, "the reach of attention must be {rows}, not {reach}");
            map(ScalarOp::Select, &[kept, &map(ScalarOp::Add, &[&scores, bias])?, fill])?;
            dot(&map(ScalarOp::Exp, &[&scores])?, values)?
        }
        (Op::Dequantize(coding), _) => coding.result(&operands)?,
        _ => return Err(GraphError::Invalid(format!("{} cannot take {} operands", op.name(), operands.len()))),
    };
    check_limits(&ty)?;
    Ok(ty)
}

fn map(op: ScalarOp, operands: &[&ValueType]) -> Result<ValueType> {
    use ScalarOp::*;
    let (condition, values) = operands.split_at(usize::from(op == Select));
    let x = values[0];
    for other in operands {
        ensure!(other.shape == x.shape, "the operands of {op:?} have different shapes: {x} and {other}");
    }
    for other in values {
        ensure!(other.element == x.element, "the operands of {op:?} have different types: {x} and {other}");
    }
    let from = x.element;
    let computable = is_computable(x.element);
    let (allowed, element) = match op {
        Sqrt | Floor | Ceil | Round | Exp | Expm1 | Log | Log1p | Tanh | Sigmoid | Erf | Sin | Cos | Atan => {
            (computable && from.is_float(), from)
        }
        Neg | Abs | Add | Sub | Mul | Div | Rem | Pow => (computable && from != ElementType::Bool, from),
        Min | Max => (computable, from),
        Not | And | Or | Xor => (computable && !from.is_float(), from),
        MulFixed => (from == ElementType::I32, from),
        Shl | Shr => (computable && from.is_integer(), from),
        Equal | Less | LessEqual => (computable, ElementType::Bool),
        Select => {
            ensure!(condition[0].element == ElementType::Bool, "the condition of Select is {}, not bool", condition[0]);
            (true, from)
        }
        // A float that is only stored converts to and from f32 alone.
        Cast(to) => {
            let direct = |a: ElementType, b| is_computable(a) || !a.is_float() || b == ElementType::F32;
            (direct(from, to) && direct(to, from), to)
        }
        Bitcast(to) => (from.bits() == to.bits(), to),
    };
    ensure!(allowed, "{op:?} is not defined on {from}");
    Ok(ValueType::new(element, &x.shape[..]))
}

fn check_view(view: &View, element: ElementType, source: &[Size]) -> Result<()> {
    check_limits(&ValueType::new(element, &view.shape[..]))?;
    ensure!(view.coordinates.len() == source.len(), "a view needs one coordinate for each axis of {source:?}");
    for coordinate in &view.coordinates {
        ensure!(coordinate.steps.len() == view.shape.len(), "a view needs one step for each axis of {:?}", view.shape);
        let (low, high) = coordinate.range(&view.shape);
        ensure!(
            high.most().max(low.least().saturating_neg()) <= MAX_ELEMENTS as i64,
            Limit,
            "a view reaches beyond the limit of {MAX_ELEMENTS} elements"
        );
    }
    Ok(())
}

fn check_reducible(op: ReduceOp, x: &ValueType) -> Result<()> {
    map(op.scalar_op(), &[x, x]).map(drop)
}

fn concat(axis: usize, first: &ValueType, parts: &[&ValueType]) -> Result<ValueType> {
    check_axis(axis, first)?;
    let mut ty = first.clone();
    for &part in parts {
        ty.shape[axis] = part.shape.get(axis).cloned().unwrap_or_default();
        ensure!(*part == ty, Misfit, "cannot concatenate {first} and {part} along axis {axis}");
    }
    ty.shape[axis] = parts.iter().map(|part| &part.shape[axis]).sum();
    Ok(ty)
}

fn product_element(left: &ValueType, right: &ValueType) -> Option<ElementType> {
    match (left.element, right.element) {
        (ElementType::U8 | ElementType::I8, ElementType::I8) => Some(ElementType::I32),
        (ElementType::BF16, ElementType::F32) => Some(ElementType::F32),
        (left, right) => (left == right).then_some(left),
    }
}

fn dot(a: &ValueType, b: &ValueType) -> Result<ValueType> {
    check_reducible(ReduceOp::Sum, b)?;
    match (&a.shape[..], &b.shape[..]) {
        ([batch @ .., m, k], [other @ .., depth, n])
            if batch == other
                && k == depth
                && let Some(element) = product_element(a, b) =>
        {
            Ok(ValueType::new(element, [batch, &[m.clone(), n.clone()]].concat()))
        }
        _ => Err(GraphError::Invalid(format!("cannot multiply the matrices {a} and {b}"))),
    }
}

fn check_indices(data: &ValueType, indices: &[&ValueType], shape: &[Size]) -> Result<()> {
    let expected = ValueType::new(ElementType::I64, shape);
    check_types(&format!("the indices into {data}"), indices, &vec![&expected; data.rank()])?;
    ensure!(expected.count().least() <= 0 || !data.is_empty(), Misfit, "cannot index {data}, which has no elements");
    Ok(())
}

fn check_condition(condition: &ValueType) -> Result<()> {
    ensure!(*condition == ValueType::scalar(ElementType::Bool), "a condition must be bool[], not {condition}");
    Ok(())
}

pub(super) fn types<'a>(graph: &'a Graph, values: &[Value]) -> Vec<&'a ValueType> {
    values.iter().map(|&value| &graph[value].ty).collect()
}

pub(super) fn check_types(what: &str, found: &[&ValueType], expected: &[&ValueType]) -> Result<()> {
    let list = |types: &[&ValueType]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    ensure!(found == expected, "{what} are ({}), but must be ({})", list(found), list(expected));
    Ok(())
}

fn check_loop(Loop { body, carried, limit }: &Loop, proceed: &ValueType, rest: &[&ValueType]) -> Result<ValueType> {
    check_condition(proceed)?;
    ensure!(limit.most() >= 0, "a loop cannot count to {limit}");
    let iteration = ValueType::scalar(ElementType::I64);
    check_types("the loop's parameters", &types(body, &body.parameters), &[&[&iteration], rest].concat())?;
    let results = types(body, &body.results[..body.results.len().min(1 + carried)]);
    check_types("the values that the loop carries", &results, &[&[proceed], &rest[..*carried]].concat())?;
    let is_inner = |variable| body.definition(&variable).is_some();
    let varies = body.results.iter().any(|&result| body[result].ty.shape.variables().any(is_inner));
    ensure!(!varies, NotConstant, "each pass of the loop gives a tensor of a length of its own");
    Ok(token())
}

fn token() -> ValueType {
    ValueType::new(ElementType::Bool, &[0])
}

fn result(producer: &Op, position: usize) -> Result<ValueType> {
    let ty = match producer {
        Op::If { then, .. } => then.results.get(position).map(|&result| then[result].ty.clone()),
        Op::Loop(Loop { body, carried, limit }) => body.results.get(1 + position).map(|&result| {
            let mut ty = body[result].ty.clone();
            if position >= *carried {
                ty.shape.insert(0, limit.clone());
            }
            ty
        }),
        _ => None,
    };
    ty.ok_or_else(|| GraphError::Invalid(format!("{} has no result {position}", producer.name())))
}

/// `x` with each spatial axis replaced by the positions of the window.
fn slide(window: &[WindowAxis], x: &ValueType) -> Result<ValueType> {
    ensure!(x.rank() == window.len() + 2, "a window of {} axes does not fit {x}", window.len());
    let mut ty = x.clone();
    for (extent, axis) in ty.shape[2..].iter_mut().zip(window) {
        let [before, after] = axis.padding;
        ensure!(
            axis.size.min(axis.stride).min(axis.dilation) > 0,
            "a window's size, stride and dilation must not be 0"
        );
        let largest = axis.span().max(axis.stride).max(axis.dilation).max(before).max(after);
        ensure!(largest <= MAX_ELEMENTS, Limit, "a window exceeds the limit of {MAX_ELEMENTS} elements");
        *extent = axis.positions(extent);
    }
    Ok(ty)
}

fn conv(window: &[WindowAxis], groups: usize, x: &ValueType, filter: &ValueType) -> Result<ValueType> {
    check_reducible(ReduceOp::Sum, filter)?;
    let mut ty = slide(window, x)?;
    let element = product_element(x, filter);
    let taps = filter.shape.fixed().unwrap_or_default();
    let fits = element.is_some()
        && taps.len() == x.rank()
        && groups > 0
        && taps[0].is_multiple_of(groups)
        && taps[2..].iter().eq(window.iter().map(|axis| &axis.size));
    let why = || format!("the filter {filter} does not fit the input {x} in {groups} group(s)");
    ensure!(fits, "{}", why());
    ensure!(x.shape[1] == taps[1].saturating_mul(groups), Misfit, "{}", why());
    ty.element = element.unwrap_or(x.element);
    ty.shape[1] = taps[0].into();
    Ok(ty)
}
