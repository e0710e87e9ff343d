//! Carries a size that depends on the data through the nodes that follow it.
//!
//! A rule runs the node's own operator on padded tensors, and says which axis of each result is bounded, and by which
//! count. Padding may hold anything, so a rule fills it wherever it could reach a result or a check. An input that a
//! rule does not replace stays bounded, and the operator refuses it.

mod along;
mod batch;
mod branch;
mod indexing;
mod layout;
mod padded;
mod site;
mod sizes;
#[cfg(test)]
mod tests;

use site::Site;

use super::importer::Importer;
use super::node::Node;
use super::operators;
use super::proto::{NodeProto, canonical_domain};
use super::scope::{Binding, Scope};
use crate::graph::Result;

type Rule = fn(&Site) -> Result<Vec<Binding>>;

/// The rule for an operator of the default domain. Without one, the operator gets its inputs as they are.
fn rule(operator: &str) -> Option<Rule> {
    Some(match operator {
        "Abs" | "Acos" | "Acosh" | "Add" | "And" | "Asin" | "Asinh" | "Atan" | "Atanh" | "BitShift" | "BitwiseAnd"
        | "BitwiseNot" | "BitwiseOr" | "BitwiseXor" | "Cast" | "Ceil" | "Celu" | "Clip" | "Cos" | "Cosh" | "Div"
        | "Elu" | "Equal" | "Erf" | "Exp" | "Floor" | "Gelu" | "Greater" | "GreaterOrEqual" | "HardSigmoid"
        | "HardSwish" | "Identity" | "IsInf" | "IsNaN" | "LeakyRelu" | "Less" | "LessOrEqual" | "Log" | "Max"
        | "Mean" | "Min" | "Mish" | "Mod" | "Mul" | "Neg" | "Not" | "Or" | "Pow" | "PRelu" | "Reciprocal" | "Relu"
        | "Round" | "Selu" | "Shrink" | "Sigmoid" | "Sign" | "Sin" | "Sinh" | "Softplus" | "Softsign" | "Sqrt"
        | "Sub" | "Sum" | "Swish" | "Tan" | "Tanh" | "ThresholdedRelu" | "Where" | "Xor" => layout::elementwise,
        "CastLike" => layout::cast_like,
        "Concat" => layout::concat,
        "ConstantOfShape" => sizes::constant_of_shape,
        "Expand" => layout::expand,
        "Flatten" => layout::flatten,
        "If" => branch::branch,
        "Pad" => layout::pad,
        "Range" => sizes::range,
        "Reshape" => layout::reshape,
        "Shape" => sizes::shape,
        "Size" => sizes::size,
        "Squeeze" => layout::squeeze,
        "Transpose" => layout::transpose,
        "Unsqueeze" => layout::unsqueeze,

        "Gather" => indexing::gather,
        "GatherElements" => indexing::gather_elements,
        "GatherND" => indexing::gather_nd,
        "Scatter" | "ScatterElements" => indexing::scatter_elements,
        "ScatterND" => indexing::scatter_nd,
        "Slice" => indexing::slice,
        "Split" => along::split,

        "ArgMax" | "ArgMin" => along::arg_extreme,
        "Compress" => along::compress,
        "NonMaxSuppression" => along::non_max_suppression,
        "NonZero" => along::non_zero,
        "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceSum" | "ReduceSumSquare" => along::reduce_sum,
        "ReduceLogSumExp" | "ReduceMax" => along::reduce_max,
        "ReduceMean" => along::reduce_mean,
        "ReduceMin" => along::reduce_min,
        "ReduceProd" => along::reduce_product,
        "LogSoftmax" | "Softmax" => along::softmax,
        "TopK" => along::top_k,

        "AveragePool" | "Conv" | "ConvTranspose" | "GlobalAveragePool" | "GlobalMaxPool" => batch::layer,
        "Gemm" => batch::gemm,
        "MatMul" => batch::matmul,
        "RoiAlign" => batch::roi_align,
        _ => return None,
    })
}

/// The results of a node, any of whose inputs may be bounded.
pub(super) fn import(importer: &Importer, proto: &NodeProto, scope: &Scope) -> Result<Vec<Binding>> {
    let rule = rule(&proto.op_type).filter(|_| canonical_domain(&proto.domain).is_empty());
    let results = match (rule, operators::find(proto, importer.opsets(scope))) {
        (Some(rule), Ok((_, opset))) => {
            let site =
                Site { b: importer.builder, n: Node::new(importer, scope, proto, opset), importer, proto, scope };
            let results = if is_concerned(&site)? { rule(&site)? } else { operators::apply(importer, proto, scope)? };
            results.into_iter().map(|result| sizes::settled(&site, result)).collect::<Result<_>>()?
        }
        _ => operators::apply(importer, proto, scope)?,
    };
    let is_output = |name: &String| importer.model.graph.output.iter().any(|output| output.name == *name);
    // Suppression can have room for millions of rows, and leaves zeros in those that it does not use.
    let is_zeroed = proto.op_type == "NonMaxSuppression";
    let finish = |(index, result)| match result {
        Binding::Bounded(x) if !is_zeroed && proto.output.get(index).is_some_and(is_output) => {
            Ok(x.with(x.filled(importer.builder, 0)?))
        }
        other => Ok(other),
    };
    results.into_iter().enumerate().map(finish).collect()
}

/// Whether an input is bounded, or gives a size that follows from a count.
fn is_concerned(site: &Site) -> Result<bool> {
    for index in site.inputs() {
        if site.bounded(index)?.is_some() {
            return Ok(true);
        }
    }
    let sizes = match site.proto.op_type.as_str() {
        "ConstantOfShape" => 0,
        "Expand" | "Range" | "TopK" => 1,
        "Slice" => 2,
        "If" => return branch::is_concerned(site),
        _ => return Ok(false),
    };
    Ok(site.n.has_input(sizes) && sizes::is_open(site, site.n.input(sizes)?))
}
