//! Tests of the file format and of a model's interface. The operators are tested against the references, in `checks/`.

use castnet_runtime_stub::Quantization;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

use crate::graph::Module;
use crate::import::{Dimension, ImportError, ImportOptions, ModelFile};
use crate::interpret::interpret;
use crate::tensor::Tensor;

/// A field of a table.
#[derive(Clone)]
enum Item {
    Byte(i8),
    Int(i32),
    Long(i64),
    Text(&'static str),
    Bytes(Vec<i8>),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    Floats(Vec<f32>),
    Table(Fields),
    Tables(Vec<Fields>),
}
use Item::*;

type Fields = Vec<(u16, Item)>;

fn write(out: &mut FlatBufferBuilder, fields: &Fields) -> WIPOffset<UnionWIPOffset> {
    let child = |(_, item): &(u16, Item)| match item {
        Byte(_) | Int(_) | Long(_) => None,
        Text(text) => Some(out.create_string(text).as_union_value()),
        Bytes(values) => Some(out.create_vector(values).as_union_value()),
        Ints(values) => Some(out.create_vector(values).as_union_value()),
        Longs(values) => Some(out.create_vector(values).as_union_value()),
        Floats(values) => Some(out.create_vector(values).as_union_value()),
        Table(fields) => Some(write(out, fields)),
        Tables(tables) => {
            let tables: Vec<_> = tables.iter().map(|fields| write(out, fields)).collect();
            Some(out.create_vector(&tables).as_union_value())
        }
    };
    let children: Vec<_> = fields.iter().map(child).collect();
    let start = out.start_table();
    for ((slot, item), child) in fields.iter().zip(children) {
        let offset = field_index_to_field_offset(*slot);
        match *item {
            Byte(number) => out.push_slot_always(offset, number),
            Int(number) => out.push_slot_always(offset, number),
            Long(number) => out.push_slot_always(offset, number),
            _ => out.push_slot_always(offset, child.unwrap()),
        }
    }
    out.end_table(start).as_union_value()
}

const WEIGHTS: [i8; 4] = [1, 2, 3, 4];

/// `y = x·wᵀ` on `i8`, with an open batch size, by each of `codes` in turn.
fn model(codes: &[Fields], buffer: Fields) -> Vec<u8> {
    let tensor = |name, rows: i32, buffer, scale, zero_point| {
        let quantization = Table(vec![(2, Floats(vec![scale])), (3, Longs(vec![zero_point]))]);
        let shape = Ints(vec![rows.abs(), 2]);
        let signature = Ints(vec![rows, 2]);
        vec![(0, shape), (1, Byte(9)), (2, Int(buffer)), (3, Text(name)), (4, quantization), (7, signature)]
    };
    let tensors = vec![tensor("x", -1, 0, 0.5, 1), tensor("w", 2, 1, 2.0, 0), tensor("y", -1, 0, 1.0, -3)];
    let operation = |code| {
        vec![(0, Int(code as i32)), (1, Ints(vec![0, 1, -1])), (2, Ints(vec![2])), (4, Table(vec![(0, Byte(0))]))]
    };
    let operations = Tables((0..codes.len()).map(operation).collect());
    let graph = vec![(0, Tables(tensors)), (1, Ints(vec![0])), (2, Ints(vec![2])), (3, operations)];
    let named = |name, tensor| Tables(vec![vec![(0, Text(name)), (1, Int(tensor))]]);
    let signatures = Tables(vec![vec![(0, named("rows", 0)), (1, named("sums", 2)), (2, Text("project"))]]);
    let buffers = Tables(vec![vec![], buffer]);
    let root = vec![(0, Int(3)), (1, Tables(codes.to_vec())), (2, Tables(vec![graph])), (4, buffers), (7, signatures)];
    finish(&root, "TFL3")
}

fn finish(root: &Fields, identifier: &str) -> Vec<u8> {
    let mut out = FlatBufferBuilder::new();
    let root = write(&mut out, root);
    out.finish(root, Some(identifier));
    out.finished_data().to_vec()
}

fn plain() -> Vec<u8> {
    model(&[vec![(0, Byte(9))]], vec![(0, Bytes(WEIGHTS.to_vec()))])
}

fn import(file: &[u8], options: &ImportOptions) -> Result<Module, ImportError> {
    ModelFile::from_bytes(file)?.import(options)
}

fn rows(values: &[i8]) -> Tensor {
    Tensor::new([values.len() / 2, 2], values).unwrap()
}

fn run(file: &[u8], options: &ImportOptions, inputs: &[Tensor]) -> Tensor {
    interpret(&import(file, options).unwrap().functions()[0], inputs).unwrap().remove(0)
}

#[test]
fn scales_reach_the_symbols() {
    let module = import(&plain(), &ImportOptions::default()).unwrap();
    let found: Vec<_> = module.functions()[0].symbols(&module).iter().map(|symbol| symbol.quantization).collect();
    assert_eq!(found, [(0.5, 1), (1.0, -3)].map(|(scale, zero_point)| Some(Quantization { scale, zero_point })));
}

#[test]
fn a_file_gives_the_scales_and_the_sample_rate_of_its_inputs() {
    let scales = ModelFile::from_bytes(plain()).unwrap().input_quantization();
    assert_eq!(scales, [("x".to_owned(), Quantization { scale: 0.5, zero_point: 1 })].into());

    let properties = |kind, length: usize| {
        let content = Table(vec![(0, Byte(kind)), (1, Table(vec![(0, Int(8000))]))]);
        let metadata = finish(&vec![(3, Tables(vec![vec![(2, Tables(vec![vec![], vec![(3, content)]]))]]))], "M001");
        let buffers =
            Tables(vec![vec![], vec![(0, Bytes(metadata.iter().take(length).map(|&byte| byte as i8).collect()))]]);
        let entries = Tables(vec![vec![(0, Text("TFLITE_METADATA")), (1, Int(1))]]);
        let file = finish(&vec![(0, Int(3)), (2, Tables(vec![vec![]])), (4, buffers), (6, entries)], "TFL3");
        ModelFile::from_bytes(file).unwrap().metadata().properties
    };
    assert_eq!(properties(4, usize::MAX), [("sample_rate".to_owned(), "8000".to_owned())].into());
    assert!(properties(2, usize::MAX).is_empty() && properties(4, 30).is_empty());
}

#[test]
fn options_set_sizes_inputs_and_weights() {
    let file = plain();
    let mut options = ImportOptions::default();
    let declared = ModelFile::from_bytes(&file[..]).unwrap().inputs()[0].shape.clone();
    assert_eq!(declared, Some(vec![Dimension::Unnamed, Dimension::Fixed(2)]));
    assert_eq!(run(&file, &options, &[rows(&[2, 3])]), rows(&[2, 8]));
    options.shapes.insert("x".into(), vec![2, 2]);
    assert_eq!(run(&file, &options, &[rows(&[2, 3, 1, 0])]), rows(&[2, 8, -5, -7]));
    options.constants.insert("x".into(), rows(&[2, 3, 1, 0]));
    options.params.insert("w".into(), rows(&[1, 0, 0, 1]));
    assert_eq!(run(&file, &options, &[]), rows(&[-2, -1, -3, -4]));
    options.params.insert("w".into(), rows(&[1, 0]));
    assert!(matches!(import(&file, &options), Err(ImportError::Options(_))));
}

#[test]
fn a_signature_names_the_function_and_its_tensors() {
    let options = ImportOptions { signatures: vec!["project".into()], ..ImportOptions::default() };
    let module = import(&plain(), &options).unwrap();
    let function = &module.functions()[0];
    let names: Vec<_> = function.symbols(&module).into_iter().map(|symbol| symbol.name).collect();
    assert_eq!((function.name(), names), ("project", vec!["rows".to_owned(), "sums".to_owned()]));
    assert_eq!(run(&plain(), &options, &[rows(&[2, 3])]), rows(&[2, 8]));
}

#[test]
fn weights_can_follow_the_flatbuffer() {
    let mut file = model(&[vec![(3, Int(9))]], vec![(1, Long(1024)), (2, Long(4))]);
    file.resize(1024, 0);
    file.extend(WEIGHTS.map(|weight| weight as u8));
    assert_eq!(run(&file, &ImportOptions::default(), &[rows(&[2, 3])]), rows(&[2, 8]));
    assert!(ModelFile::from_bytes(&file[..1027]).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn unsupported_operators_are_listed_together() {
    let custom = vec![(0, Byte(32)), (1, Text("Mine"))];
    let codes = [custom.clone(), vec![(0, Byte(30))], vec![(0, Byte(127)), (3, Int(9000))], custom];
    let Err(ImportError::UnsupportedOperators(list)) = import(&model(&codes, vec![]), &ImportOptions::default()) else {
        panic!("the model must be refused");
    };
    let expected = [
        r#"SKIP_GRAM: 1 node, "y""#,
        r#"the builtin operator with the code 9000: 1 node, "y""#,
        r#"the custom operator "Mine": 2 nodes, such as "y""#,
    ];
    assert_eq!(list, expected);
}

#[test]
fn a_cut_file_is_refused() {
    let file = plain();
    for length in 8..file.len() {
        let error = ModelFile::from_bytes(&file[..length]).unwrap_err().to_string();
        assert!(error.contains("a TFLite model that is cut short or corrupt"), "{length}: {error}");
    }
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    let file = plain();
    let signed = ImportOptions { signatures: vec!["project".into()], ..ImportOptions::default() };
    let mut refused = 0;
    for (position, byte) in
        (0..file.len()).flat_map(|position| [0, 1, 4, 0x7f, 0x80, 0xff].map(|byte| (position, byte)))
    {
        let mut damaged = file.clone();
        damaged[position] = byte;
        refused +=
            [&ImportOptions::default(), &signed].iter().filter(|options| import(&damaged, options).is_err()).count();
    }
    assert!(refused > 2 * file.len(), "only {refused} were refused");
}
