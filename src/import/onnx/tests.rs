//! Tests of what all operators share: files, options, names and errors.

mod control;
mod counts;
mod cut;
mod functions;
mod open;
mod random;
mod sequences;
mod training;

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;

use super::proto::{SparseTensorProto, TensorProto, TypeProto};
use super::testing::{TestModel, counting, floats, tensor};
use crate::tensor::proto::Entry;
use crate::{ImportOptions, ModelFile, Tensor, interpret};

fn with_x() -> TestModel {
    TestModel::new(17).input("x", counting(&[2]))
}

#[test]
fn nodes_may_come_in_any_order_but_not_in_a_cycle() {
    let unsorted = with_x().node("Add", &["a", "a"], &["y"]).node("Neg", &["x"], &["a"]);
    assert_eq!(unsorted.value("y"), floats(&[2], &[-0.0, -2.0]));
    let cyclic = with_x().node("Add", &["x", "a"], &["y"]).node("Neg", &["y"], &["a"]);
    cyclic.refuses("y", r#"cycle: the node "y" reads "a" reads "y""#);
}

#[test]
fn outputs_may_be_inputs_or_constants_and_unused_inputs_stay() {
    let model = with_x().input("z", counting(&[3])).ints("c", &[7]).output("z").output("c").output("z");
    assert_eq!(model.try_run().unwrap(), [counting(&[3]), Tensor::vector(&[7i64]), counting(&[3])]);
}

#[test]
fn every_unsupported_operator_is_listed() {
    let model = with_x().node("Warp", &["x"], &["a"]).node("Warp", &["a"], &["b"]).node("Weft", &["b"], &["y"]);
    model.refuses("y", "Warp: 2 nodes, such as \"a\"\n  Weft: 1 node, \"y\"");
}

#[test]
fn what_an_operator_does_not_read_is_an_error() {
    with_x().node("Relu", &["x"], &["y"]).with("alpha", 0.5).refuses("y", r#"node "y" (Relu): the attribute "alpha""#);
    with_x().node("Relu", &["x", "x"], &["y"]).refuses("y", "its input 1");
    with_x().node("Relu", &["x"], &["y", "z"]).refuses("y", "its output 1");
    with_x().node("LeakyRelu", &["x"], &["y"]).with("alpha", 1).refuses("y", "must be of type Float, not Int");
}

#[test]
fn open_sizes_name_their_flags_and_shapes_bind_symbols() {
    let model = TestModel::new(17).declared_input("a", &["n", ""], counting(&[2, 3]));
    let mut model = model.declared_input("b", &["n", "m"], counting(&[2, 1]));
    model.clone().refuses("b", "--shape a=1x128 --dim n=1 --dim m=128");
    model.options.shapes.insert("a".into(), vec![2, 3]);
    model.options.dims.insert("m".into(), vec![1]);
    assert_eq!(model.clone().value("b"), counting(&[2, 1]));
    model.options.dims.insert("n".into(), vec![5]);
    model.clone().refuses("b", r#""n" is 5 by --dim, but 2 by the shape 2x3 of "a""#);
    model.options.dims.insert("k".into(), vec![5]);
    model.refuses("b", r#"no symbolic dimension "k""#);
}

#[test]
fn a_dimension_for_a_model_that_names_none_points_to_the_other_flag() {
    let mut model = with_x();
    model.options.dims.insert("batch".into(), vec![1]);
    model.refuses("x", "they have none. Leave out --dim: --shape sets");
}

#[test]
fn a_shape_from_an_input_needs_its_value() {
    let mut model = with_x().input("s", Tensor::vector(&[2i64, 1])).node("Reshape", &["x", "s"], &["y"]);
    model.clone().refuses("y", "--const s=FILE");
    model.options.constants.insert("s".into(), Tensor::vector(&[1i64, 2]));
    assert_eq!(model.value("y"), counting(&[1, 2]));
}

#[test]
fn initializers_load_when_used_and_can_be_replaced() {
    let mut model = with_x().initializer("w", counting(&[2])).node("Add", &["x", "w"], &["y"]);
    model.graph.initializer[0].raw_data.truncate(4);
    assert_eq!(model.clone().value("x"), counting(&[2]));
    model.clone().refuses("y", r#"the initializer "w": f32[2] needs 8 bytes"#);
    model.options.params.insert("w".into(), floats(&[2], &[5.0, 7.0]));
    assert_eq!(model.clone().value("y"), floats(&[2], &[5.0, 8.0]));
    model.options.params.insert("w".into(), counting(&[1]));
    model.refuses("y", "is f32[2], but is given f32[1]");
}

#[test]
fn external_data_is_read_from_the_models_folder_alone() {
    let root = tempfile::tempdir().unwrap();
    let blob = root.path().join("blob");
    let folder = root.path().join("model");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(&blob, [&[9; 3], counting(&[2]).bytes(), &[9]].concat()).unwrap();
    symlink(&blob, folder.join("weights")).unwrap();
    let load = |location: &str, offset: &str| {
        let mut model = TestModel::new(17).initializer("w", floats(&[2], &[4.0; 2])).output("w");
        let entries = [("location", location), ("offset", offset)];
        let tensor = &mut model.graph.initializer[0];
        tensor.external_data = entries.map(|(key, value)| Entry { key: key.into(), value: value.into() }).into();
        tensor.data_location = TensorProto::EXTERNAL;
        std::fs::write(folder.join("model.onnx"), model.bytes()).unwrap();
        let module = ModelFile::open(folder.join("model.onnx")).unwrap().import(&ImportOptions::default());
        module.map(|module| interpret(&module.functions()[0], &[]).unwrap()).map_err(|error| error.to_string())
    };
    assert_eq!(load("./weights", "3").unwrap(), [counting(&[2])]);
    assert!(load("weights", "5").unwrap_err().contains("cut short"));
    assert!(load("absent.bin", "0").unwrap_err().contains("absent.bin"));
    assert!(load("../blob", "3").unwrap_err().contains("outside"));
    assert!(load(blob.to_str().unwrap(), "3").unwrap_err().contains("outside"));
}

#[test]
fn a_file_that_is_no_model_is_called_what_it_is() {
    let complaint = |bytes: &[u8]| ModelFile::from_bytes(bytes).unwrap_err().to_string();
    let files: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch"),
        (b"\x80\x02}q\x00.", "pickle"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x1f\x8b\x08", "gzip"),
    ];
    for (bytes, expected) in files {
        assert!(complaint(bytes).contains(expected), "{}", complaint(bytes));
    }
    let whole = with_x().output("x").bytes();
    assert!((1..whole.len()).all(|length| complaint(&whole[..length]).contains("cut short")));
    let folder = tempfile::tempdir().unwrap();
    assert!(ModelFile::open(folder.path()).unwrap_err().to_string().contains("it is a folder"));
}

#[test]
fn a_model_and_its_data_may_be_links_as_in_the_hugging_face_cache() {
    let root = tempfile::tempdir().unwrap();
    let blobs = root.path().join("blobs");
    let snapshot = root.path().join("snapshots/main");
    let mut model = TestModel::new(17).initializer("w", floats(&[2], &[4.0; 2])).output("w");
    model.graph.initializer[0].external_data = vec![Entry { key: "location".into(), value: "model.onnx_data".into() }];
    model.graph.initializer[0].data_location = TensorProto::EXTERNAL;
    [&blobs, &snapshot].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
    for (name, blob, bytes) in
        [("model.onnx", "1f", &model.bytes()[..]), ("model.onnx_data", "2e", counting(&[2]).bytes())]
    {
        std::fs::write(blobs.join(blob), bytes).unwrap();
        symlink(format!("../../blobs/{blob}"), snapshot.join(name)).unwrap();
    }
    let file = ModelFile::open(snapshot.join("model.onnx")).unwrap();
    let module = file.import(&ImportOptions::default()).unwrap();
    assert_eq!(interpret(&module.functions()[0], &[]).unwrap(), [counting(&[2])]);
    assert_eq!(file.external_files(), [snapshot.join("model.onnx_data")]);
}

#[test]
fn sparse_initializers_become_dense() {
    let model = |dims: &[i64], indices: Tensor| {
        let values = TensorProto::new("w", &floats(&[2], &[5.0, 7.0]));
        let indices = TensorProto::new("", &indices);
        let mut model = TestModel::new(17);
        model.graph.sparse_initializer.push(SparseTensorProto { values, indices: Some(indices), dims: dims.into() });
        model
    };
    let dense = floats(&[2, 3], &[0.0, 5.0, 0.0, 0.0, 0.0, 7.0]);
    assert_eq!(model(&[2, 3], Tensor::vector(&[1i64, 5])).value("w"), dense);
    assert_eq!(model(&[2, 3], tensor(&[2, 2], &[0i64, 1, 1, 2])).value("w"), dense);
    model(&[2, 3], tensor(&[2, 2], &[0i64, 3, 1, 2])).refuses("w", "index 3 is outside");
    model(&[2, 3], Tensor::vector(&[1i64])).refuses("w", "do not place 2 values");
    model(&[1 << 40, 1 << 40], Tensor::vector(&[1i64, 5])).refuses("w", "passes the limit");
}

#[test]
fn what_is_left_out_on_purpose_says_why() {
    with_x().node("StringSplit", &["x"], &["y"]).refuses("y", "castnet has no strings");
    with_x().node("ImageDecoder", &["x"], &["y"]).refuses("y", "decode the image before the model");

    let mut model = with_x();
    model.graph.input[0].ty.as_mut().unwrap().tensor_type.as_mut().unwrap().elem_type = 8;
    model.clone().refuses("x", r#"the input "x" holds strings"#);
    model.graph.input[0].ty = Some(TypeProto::default());
    model.refuses("x", "a sequence, an optional, a map");
}

fn sized(rows: &[usize], columns: &[usize]) -> TestModel {
    let mut model = TestModel::new(17).declared_input("x", &["n", "m"], counting(&[1, 1]));
    model.options.dims = [("n".into(), rows.into()), ("m".into(), columns.into())].into();
    model.initializer("w", floats(&[1], &[2.0])).node("Mul", &["x", "w"], &["y"])
}

#[test]
fn each_combination_of_sizes_is_a_function_and_they_share_the_weights() {
    let import = |model: TestModel| ModelFile::from_bytes(model.bytes()).unwrap().import(&model.options).unwrap();
    let names = |module: &crate::Module| module.functions().iter().map(|f| f.name().to_owned()).collect::<Vec<_>>();
    assert_eq!(names(&import(sized(&[3], &[2]).output("y"))), ["main"]);
    assert_eq!(names(&import(sized(&[3, 1], &[2]).output("y"))), ["n_3", "n_1"]);
    let module = import(sized(&[3, 1], &[2, 4]).output("y"));
    assert_eq!(names(&module), ["m_2_n_3", "m_2_n_1", "m_4_n_3", "m_4_n_1"]);
    assert_eq!(module.constants().count(), 1);
    let results = interpret(&module.functions()[3], &[counting(&[1, 4])]).unwrap();
    assert_eq!(results, [floats(&[1, 4], &[0.0, 2.0, 4.0, 6.0])]);
}

#[test]
fn sizes_must_be_distinct_few_and_fit_the_model() {
    sized(&[2, 2], &[1]).refuses("y", "distinct sizes");
    sized(&[], &[1]).refuses("y", "one or more");
    let many: Vec<usize> = (1..=17).collect();
    sized(&many, &many).refuses("y", "limit of 256 functions");
    sized(&[2, 3], &[1]).ints("s", &[2]).node("Reshape", &["y", "s"], &["z"]).refuses("z", r#"for n_3: node "z""#);
    let mut model = sized(&[2, 3], &[1]);
    model.options.shapes.insert("x".into(), vec![2, 1]);
    model.refuses("y", r#""n" is 3 by --dim, but 2"#);
}

#[test]
fn sizes_that_are_only_called_open_may_differ() {
    for open in ["-1", "None", "*", "?", "", "<unknown>"] {
        let model = TestModel::new(17).declared_input("a", &[open, open], counting(&[1, 2]));
        let model = model.declared_input("b", &[open, "2"], counting(&[2, 2]));
        let mut model = model.node("Concat", &["a", "b"], &["y"]).with("axis", 0);
        model.options.shapes.insert("a".into(), vec![1, 2]);
        model.clone().refuses("y", "--shape b=1x2");
        model.options.shapes.insert("b".into(), vec![2, 2]);
        assert_eq!(model.value("y").shape(), [3, 2]);
    }
}

#[test]
fn such_a_size_can_still_be_set_by_its_name() {
    let mut model = TestModel::new(17).declared_input("x", &["None"], counting(&[3])).node("Neg", &["x"], &["y"]);
    model.options.dims.insert("None".into(), vec![3]);
    assert_eq!(model.value("y").shape(), [3]);
}
