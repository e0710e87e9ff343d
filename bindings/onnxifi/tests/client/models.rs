//! The client's models. Each has one node.

use std::fs::{self, File};
use std::path::Path;

use castnet::{CompileOptions, ImportOptions, ModelFile, Target, compile};

const F32: u8 = 1;
const I64: u8 = 7;
const STRING: u8 = 8;
const COMPLEX: u8 = 14;

/// A protobuf field that holds a number below 128.
fn number(field: u8, value: u8) -> Vec<u8> {
    vec![field << 3, value]
}

/// One that holds a string or a message. Its length is always written in two bytes.
fn bytes(field: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[field << 3 | 2, content.len() as u8 | 0x80, (content.len() >> 7) as u8], content].concat()
}

/// A name, an element type, and the extents or symbols of the axes.
type Value<'a> = (&'a str, u8, &'a [&'a str]);

fn value_info(field: u8, (name, element, shape): Value) -> Vec<u8> {
    let axis = |axis: &&str| bytes(1, axis.parse().map_or_else(|_| bytes(2, axis), |extent| number(1, extent)));
    let tensor = [number(1, element), bytes(2, shape.iter().flat_map(axis).collect::<Vec<_>>())].concat();
    bytes(field, [bytes(1, name), bytes(2, bytes(1, tensor))].concat())
}

/// `extra` holds further fields of the node.
fn graph(operator: &str, inputs: &[Value], output: Value, extra: &[u8]) -> Vec<u8> {
    let mut node: Vec<u8> = inputs.iter().flat_map(|input| bytes(1, input.0)).collect();
    node.extend([bytes(2, "y"), bytes(3, "the node"), bytes(4, operator), extra.to_vec()].concat());
    let inputs = inputs.iter().flat_map(|&input| value_info(11, input)).collect();
    bytes(7, [bytes(1, node), inputs, value_info(12, output)].concat())
}

fn model(ir_version: u8, opset: u8, graph: &[u8]) -> Vec<u8> {
    [&number(1, ir_version), graph, &bytes(8, number(2, opset))].concat()
}

pub fn write(folder: &Path) {
    let [x, w, y]: [Value; 3] = ["x", "w", "y"].map(|name| (name, F32, &["2"][..]));
    let open: &[&str] = &["batch", "length"];
    let neg = graph("Neg", &[x], y, &[]);
    let integer_attribute = bytes(5, [bytes(1, "novel"), number(3, 1), vec![0xA0, 1, 2]].concat());
    let first_axis = bytes(5, [bytes(1, "axis"), number(3, 0), vec![0xA0, 1, 2]].concat());
    // A second graph is merged into the first. It gives `w` the default `[0, 0]`.
    let default = bytes(7, bytes(5, [number(1, 2), number(2, F32), bytes(8, "w"), bytes(9, [0; 8])].concat()));
    let graphs = [
        ("neg", neg.clone()),
        ("open_neg", graph("Neg", &[("x", F32, open)], ("y", F32, open), &[])),
        ("add", graph("Add", &[x, w], y, &[])),
        ("default", [graph("Add", &[x, w], y, &[]), default].concat()),
        ("open_add", graph("Add", &[("x", F32, &["n"]), w], y, &[])),
        ("append", graph("Concat", &[("x", F32, &["n"]), w], ("y", F32, &["m"]), &first_axis)),
        ("gather", graph("Gather", &[x, ("i", I64, &["1"])], ("y", F32, &["1"]), &[])),
        ("reshape", graph("Reshape", &[x, ("shape", I64, &["1"])], y, &[])),
        ("graphless", Vec::new()),
        ("dangling", graph("Add", &[x], y, &bytes(1, "nowhere"))),
        ("operator", graph("Novel", &[("x", F32, open)], y, &[])),
        ("attribute", graph("Neg", &[x], y, &integer_attribute)),
        ("strings", graph("Identity", &[("x", STRING, &["2"])], ("y", STRING, &["2"]), &[])),
        ("complex", graph("Identity", &[("x", COMPLEX, &["2"])], ("y", COMPLEX, &["2"]), &[])),
        ("output_shape", graph("Neg", &[x], ("y", F32, &["3"]), &[])),
        ("output_type", graph("Neg", &[x], ("y", I64, &["2"]), &[])),
    ];
    let models = graphs.map(|(name, graph)| (name, model(8, 29, &graph)));
    for (name, model) in models.into_iter().chain([("new_opset", model(8, 30, &neg)), ("new_ir", model(99, 29, &neg))])
    {
        fs::write(folder.join(format!("{name}.onnx")), model).unwrap();
    }

    let mut options = ImportOptions::default();
    options.dims = [("batch".to_owned(), vec![1]), ("length".to_owned(), vec![2, 3])].into();
    let module = ModelFile::open(folder.join("open_neg.onnx")).unwrap().import(&options).unwrap();
    let compiled = compile(&module, &CompileOptions::new(Target::host().unwrap())).unwrap();
    compiled.image().write_to(File::create(folder.join("neg.stream")).unwrap()).unwrap();

    let mut options = ImportOptions::default();
    options.ranges.insert("n".to_owned(), 0..=4);
    options.state.insert("x".to_owned(), "y".to_owned());
    let module = ModelFile::open(folder.join("append.onnx")).unwrap().import(&options).unwrap();
    let compiled = compile(&module, &CompileOptions::new(Target::host().unwrap())).unwrap();
    compiled.image().write_to(File::create(folder.join("append.stream")).unwrap()).unwrap();
}
