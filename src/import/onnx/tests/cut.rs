//! Tests of outputs other than the model's own.

use super::super::proto::TensorTypeProto;
use super::super::testing::{TestModel, counting, floats};
use super::with_x;
use crate::{ElementType, ImportOptions, ModelFile, Tensor, interpret};

/// The names of the inputs that are left, and the values of `outputs`.
fn cut(model: &TestModel, outputs: &[&str], value_of: impl Fn(&str) -> Tensor) -> (Vec<String>, Vec<Tensor>) {
    let options = ImportOptions { outputs: outputs.iter().map(|&name| name.into()).collect(), ..model.options.clone() };
    let module = ModelFile::from_bytes(model.bytes()).unwrap().import(&options).unwrap();
    let function = &module.functions()[0];
    let names: Vec<String> = function.inputs().iter().map(|&input| module.placeholder(input).name.clone()).collect();
    let arguments: Vec<Tensor> = names.iter().map(|name| value_of(name)).collect();
    (names, interpret(function, &arguments).unwrap())
}

#[test]
fn random_cuts_give_the_values_of_the_whole_model() {
    const INPUTS: usize = 3;
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let values: Vec<Tensor> = (0..INPUTS).map(|_| floats(&[2, 2], &[(); 4].map(|()| random.f32() - 0.5))).collect();
        let names: Vec<String> = (0..16).map(|number| number.to_string()).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut model = TestModel::new(17).initializer("yes", Tensor::scalar(ElementType::Bool, 1));
        // The inputs behind each tensor, as bits.
        let mut behind = Vec::new();
        for (number, value) in values.iter().enumerate() {
            model = model.input(names[number], value.clone());
            behind.push(1 << number);
        }
        for number in INPUTS..names.len() {
            let [a, b] = [random.usize(..number), random.usize(..number)];
            let side = |operand: usize| TestModel::new(17).node("Tanh", &[names[operand]], &["r"]).output("r");
            let result = &names[number..=number];
            model = match random.choice(["Add", "Mul", "MatMul", "Max", "If"]).unwrap() {
                "If" => model.node("If", &["yes"], result).with("then_branch", side(a)).with("else_branch", side(b)),
                operator => model.node(operator, &[names[a], names[b]], result),
            };
            behind.push(behind[a] | behind[b]);
        }
        random.shuffle(&mut model.graph.node);
        let all = model.clone().outputs(&names).try_run().unwrap();

        let model = model.node("Warp", &names, &["y"]).output("y");
        let mut chosen = random.choose_multiple(0..names.len(), 1 + seed as usize % 3);
        random.shuffle(&mut chosen);
        let outputs: Vec<&str> = chosen.iter().map(|&number| names[number]).collect();
        let (inputs, found) = cut(&model, &outputs, |name| values[name.parse::<usize>().unwrap()].clone());
        assert_eq!(found, chosen.iter().map(|&number| all[number].clone()).collect::<Vec<_>>(), "seed {seed}");
        let needed = (0..INPUTS).filter(|input| chosen.iter().any(|&number| behind[number] >> input & 1 == 1));
        assert_eq!(inputs, needed.map(|input| names[input]).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn what_is_cut_off_need_not_be_supported_or_sized() {
    let endless = TestModel::new(17).parameters(&["a"]).node("Endless", &["a"], &["r"]).output("r");
    let model = with_x().declared_input("text", &["words", ""], counting(&[1, 1])).parameters(&["list"]);
    let model = model.function("Endless", endless).node("Endless", &["x"], &["e"]).node("Neg", &["x"], &["a"]);
    let mut model = model.node("Warp", &["a", "e", "text", "list"], &["y"]).output("y");
    model.graph.input[1].ty.as_mut().unwrap().tensor_type.as_mut().unwrap().elem_type = TensorTypeProto::STRING;
    model.graph.node[2].domain = "example.vendor".into();
    assert_eq!(cut(&model, &["a", "a"], |_| counting(&[2])), (vec!["x".to_owned()], vec![floats(&[2], &[-0.0, -1.0])]));
}

#[test]
fn options_for_the_whole_model_serve_a_part() {
    let model = TestModel::new(17).declared_input("x", &["n"], counting(&[2]));
    let model = model.declared_input("u", &["n", "m"], counting(&[2, 1])).declared_input("v", &["k"], counting(&[1]));
    let model = model.input("c", counting(&[1])).initializer("w", counting(&[1])).node("Neg", &["x"], &["a"]);
    let mut model = model.node("Sum", &["a", "u", "v", "c", "w"], &["y"]).output("y");
    model.options.shapes.insert("u".into(), vec![2, 1]);
    model.options.ranges.insert("k".into(), 1..=2);
    model.options.constants.insert("c".into(), counting(&[1]));
    model.options.params.insert("w".into(), counting(&[1]));
    model.options.bounds.insert("y".into(), 4);
    assert_eq!(cut(&model, &["a"], |_| counting(&[2])).1, [floats(&[2], &[-0.0, -1.0])]);
    model.options.outputs.push("a".into());
    model.options.dims.insert("q".into(), vec![1]);
    model.refuses("y", r#"no symbolic dimension "q""#);
}

#[test]
fn a_wrong_name_is_explained() {
    let side = TestModel::new(17).node("Neg", &["x"], &["inside"]).output("inside");
    let mut model = with_x().node("If", &["c"], &["embedding"]).with("then_branch", side);
    model.graph.node[0].name = "choice".into();
    for (name, expected) in [
        ("embeding", r#"no tensor "embeding" to be an output; did you mean "embedding"?"#),
        ("choice", r#"is a node, and an output is a tensor: it gives ["embedding"]"#),
        ("inside", r#"lies inside node "choice" (If), which gives ["embedding"]"#),
        ("", r#"no tensor """#),
    ] {
        model.options.outputs = vec![name.into()];
        model.clone().refuses("embedding", expected);
    }
}
