//! The layers of language models that carry a state of fixed size from token to token.

use super::attention::{merge_heads, split_heads};
use super::checked::extents;
use super::prelude::*;
use crate::graph::{Iteration, WindowAxis};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("CausalConvWithState", 27, causal_convolution),
    Operator::multiple("LinearAttention", 27, linear_attention),
];

fn causal_convolution(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let filter = n.input(1)?;
    let [batch, channels, length] = extents(b, x)?;
    let [filters, depth, size] = extents(b, filter)?;
    let [filters, size] = [b.fixed(&filters)?, b.fixed(&size)?];
    let why = || format!("{} is no filter for {}", b.ty(filter), b.ty(x));
    ensure!(depth == 1 && size > 0, "{}", why());
    b.agree(channels, filters, why)?;
    let dilation = if n.opset >= 29 { n.attribute_or("dilation", 1usize)? } else { 1 };
    ensure!(dilation > 0, "the dilation must be positive");
    let window = WindowAxis { dilation: if size == 1 { 1 } else { dilation }, ..WindowAxis::new(size) };
    let history = window.span() - 1;
    let samples = b.concat(&[state(b, n, b.element(x), &[batch, filters.into(), history.into()])?, x], 2)?;

    let mut y = b.conv(b.widen(samples)?, b.widen(filter)?, &[window], filters.max(1))?;
    if let Some(bias) = n.optional_input(2)? {
        y = b.add(y, b.broadcast_along(b.widen(bias)?, 1, b.shape(y))?)?;
    }
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = b.mul(y, b.unary(ScalarOp::Sigmoid, y)?)?;
    }
    Ok(vec![b.narrow(y, b.element(x))?, b.strided_slice(samples, 2, length, 1, history)?])
}

/// The state that the node is given, or else zeros of `element`.
fn state(b: &Builder, n: &Node, element: ElementType, shape: &[Size]) -> Result<Value> {
    let Some(past) = n.optional_input(3)? else { return b.full(ValueType::new(element, shape), 0) };
    b.conform(past, shape, || format!("the past state must have the shape {shape:?}, but is {}", b.ty(past)))
}

fn linear_attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    n.ignore_attributes(&["chunk_size"]);
    let tokens = Tokens::read(b, n)?;
    let [length, batch, heads, group, key_depth] = extents(b, tokens.query)?;
    let element = b.element(n.input(0)?);
    let value_depth = b.extent(tokens.value, 4)?;
    let key_depth = b.fixed(&key_depth)?;
    let past = state(b, n, element, &[batch.clone(), heads.clone(), key_depth.into(), value_depth.clone()])?;
    let initial = b.widen(past)?;

    let results = if length == 0 {
        let none = |rows| {
            b.full(ValueType::new(element, [0.into(), batch.clone(), heads.clone(), rows, value_depth.clone()]), 0)
        };
        vec![initial, none(group)?, none(key_depth.into())?]
    } else {
        b.repeat(length, b.scalar(ElementType::Bool, true)?, &[initial], |token, carried| -> Result<_> {
            let state = tokens.update(b, token, carried[0])?;
            let mut stacked = vec![b.matmul(b.take(tokens.query, 0, token)?, state)?];
            stacked.extend(n.has_output(2).then_some(state));
            Ok(Iteration { proceed: b.scalar(ElementType::Bool, true)?, carried: vec![state], stacked })
        })?
    };

    let scale = Some(n.attribute_or("scale", 0.0f32)?).filter(|&scale| scale != 0.0);
    let y = b.mul(results[1], scale.map_or((key_depth as f64).sqrt().recip(), f64::from))?;
    let mut outputs =
        vec![merge_heads(b, b.move_axis(b.narrow(y, element)?, 0, 1)?)?, b.narrow(results[0], b.element(past))?];
    if let Some(&states) = results.get(2) {
        outputs.push(b.move_axis(b.narrow(states, b.element(past))?, 0, 1)?);
    }
    Ok(outputs)
}

/// What each token brings, as `[token, batch, state head, rows, columns]`. Only queries have several rows: one for
/// each query head that reads the state.
struct Tokens {
    query: Value,
    key: Value,
    value: Value,
    /// How much of the state survives, as a whole or along each element of a key.
    retention: Option<Value>,
    /// How much of the error in what the state recalls for the key is corrected.
    rate: Option<Value>,
}

impl Tokens {
    fn read(b: &Builder, n: &Node) -> Result<Self> {
        let query_heads: usize = n.attribute("q_num_heads")?;
        let key_heads: usize = n.attribute("kv_num_heads")?;
        let value_heads = if n.opset >= 29 { n.attribute_or("v_num_heads", 0usize)? } else { 0 };
        let heads = if value_heads == 0 { key_heads } else { value_heads };
        ensure!(
            key_heads > 0 && query_heads.is_multiple_of(key_heads),
            "{query_heads} query heads cannot share {key_heads}"
        );
        let shares_keys = value_heads == 0 || (query_heads == key_heads && heads % key_heads == 0);
        ensure!(shares_keys, "{heads} value heads cannot share {query_heads} query heads and {key_heads} key heads");
        let rules =
            [("gated_delta", [true; 2]), ("gated", [true, false]), ("delta", [false, true]), ("linear", [false; 2])];
        let follows_rule = n.choice("update_rule", &rules)? == [n.has_input(4), n.has_input(5)];
        ensure!(follows_rule, "decay must be given for exactly the gated rules, and beta for exactly the delta rules");

        let [batch, length, _] = extents(b, n.input(0)?)?;
        // An input of `count` heads, in groups of `rows`, each of which serves as many state heads as it must.
        let arrange = |index: usize, count: usize, rows: usize| {
            let x = split_heads(b, b.widen(n.input(index)?)?, count)?;
            let groups = count / rows;
            let depth = b.fixed(&b.extent(x, 3)?)?;
            let given = b.ty(n.input(index)?);
            let why = || format!("its input {index}, {given}, must hold floats for each token");
            ensure!(given.element.is_float() && depth > 0, "{}", why());
            let of_tokens = |rest: &[usize]| {
                [&length, &batch].into_iter().cloned().chain(rest.iter().map(Size::from)).collect::<Shape>()
            };
            let x = b.conform(b.move_axis(x, 1, 0)?, of_tokens(&[count, depth]), why)?;
            let x = b.reshape(x, of_tokens(&[groups, 1, rows, depth]))?;
            let x = b.broadcast(x, of_tokens(&[groups, heads / groups, rows, depth]))?;
            b.reshape(x, of_tokens(&[heads, rows, depth]))
        };
        let query = arrange(0, query_heads, (query_heads / key_heads).max(1))?;
        let key = arrange(1, key_heads, 1)?;
        let value = arrange(2, heads, 1)?;
        ensure!(b.shape(query)[4] == b.shape(key)[4], "the heads of queries and of keys must be of one size");
        let retention = n.has_input(4).then(|| b.unary(ScalarOp::Exp, arrange(4, heads, 1)?)).transpose()?;
        let rate = n.optional_input(5)?.map(|beta| {
            let [_, _, count] = extents(b, beta)?;
            let count = b.fixed(&count)?;
            ensure!(count == 1 || count == heads, "beta must hold 1 or {heads} rates for a token, not {count}");
            arrange(5, count, 1)
        });
        if let Some(width) = retention.map(|retention| b.shape(retention).remove(4)) {
            ensure!(width == 1 || width == b.shape(key)[4], "decay must be per head or per element of a key");
        }
        Ok(Self { query, key, value, retention, rate: rate.transpose()? })
    }

    /// The state after `token`.
    fn update(&self, b: &Builder, token: Value, mut state: Value) -> Result<Value> {
        let row = |x: Value| b.take(x, 0, token);
        let column = |x: Value| b.move_axis(row(x)?, 3, 2);
        if let Some(retention) = self.retention {
            state = b.mul(state, column(retention)?)?;
        }
        let mut value = row(self.value)?;
        if let Some(rate) = self.rate {
            value = b.mul(b.sub(value, b.matmul(row(self.key)?, state)?)?, row(rate)?)?;
        }
        b.add(state, b.mul(column(self.key)?, value)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    fn recall(rule: &'static str, inputs: &[&str]) -> TestModel {
        TestModel::new(29)
            .input("one", floats(&[1, 3, 1], &[1.0; 3]))
            .input("v", floats(&[1, 3, 1], &[3.0, 5.0, 7.0]))
            .node("LinearAttention", inputs, &["y", "state"])
            .with("q_num_heads", 1)
            .with("kv_num_heads", 1)
            .with("update_rule", rule)
    }

    #[test]
    fn the_linear_rule_accumulates_and_the_delta_rule_overwrites() {
        assert_eq!(recall("linear", &["one", "one", "v"]).value("y"), floats(&[1, 3, 1], &[3.0, 8.0, 15.0]));
        assert_eq!(
            recall("delta", &["one", "one", "v", "", "", "one"]).value("y"),
            floats(&[1, 3, 1], &[3.0, 5.0, 7.0])
        );
        recall("gated", &["one", "one", "v"]).refuses("y", "decay must be given");
    }

    #[test]
    fn a_short_input_keeps_part_of_the_history() {
        let model = TestModel::new(29)
            .input("x", floats(&[1, 1, 1], &[5.0]))
            .input("w", floats(&[1, 1, 2], &[10.0, 1.0]))
            .input("past", floats(&[1, 1, 2], &[2.0, 3.0]))
            .node("CausalConvWithState", &["x", "w", "", "past"], &["y", "present"]);
        assert_eq!(model.clone().with("dilation", 2).value("y"), floats(&[1, 1, 1], &[25.0]));
        assert_eq!(model.clone().with("dilation", 2).value("present"), floats(&[1, 1, 2], &[3.0, 5.0]));
        model.with("dilation", i64::MAX).refuses("y", "the past state must have the shape");
    }
}
