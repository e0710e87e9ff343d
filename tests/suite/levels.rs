//! Images with several levels over one copy of the weights, and how an object and a stream choose among them.

use castnet::ElementType::{I8, I32};
use castnet::graph::WindowAxis;
use castnet::stub::{Image, Level, Model, Processor, StreamError};
use castnet::{CompileOptions, Compiled, Module, Target, Tensor, TensorType, compile, interpret};

use crate::bytes;
use crate::support::{at_each_level, floats, jit, mismatch, module, noise, portable, run};

const LINUX: &str = "x86_64-unknown-linux-gnu";
const PADDED: [WindowAxis; 2] = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];

fn for_x86_64(module: &Module, cpu: Option<&str>) -> Compiled {
    let mut options = CompileOptions::new(Target::new(Some(LINUX), cpu).unwrap());
    options.instrument = true;
    compile(module, &options).unwrap()
}

fn names(image: &Image) -> Vec<&str> {
    image.levels().map(|(needs, _)| needs.level().name).collect()
}

fn product([rows, depth, columns]: [usize; 3]) -> Module {
    module(&[floats(&[rows, depth])], |f, x| Ok(vec![f.matmul(x[0], f.constant(noise(&[depth, columns], 1))?)?]))
}

fn byte_product() -> Module {
    module(&[TensorType::new(I8, [40, 64])], |f, x| {
        let weights = Tensor::from_fn(TensorType::new(I8, [64, 200]), |at| (at as i32 % 251 - 125).into())?;
        Ok(vec![f.matmul(f.cast(x[0], I32)?, f.cast(f.constant(weights)?, I32)?)?])
    })
}

fn convolution(shape: [usize; 4], filters: usize) -> Module {
    module(&[floats(&shape)], |f, x| {
        Ok(vec![f.conv(x[0], f.constant(noise(&[filters, shape[1], 3, 3], 1))?, &PADDED, 1)?])
    })
}

#[track_caller]
fn assert_each_level_agrees(module: &Module, inputs: &[Tensor], tolerance: f64) -> Vec<Model> {
    let expected = interpret(&module.functions()[0], inputs).unwrap();
    let models = at_each_level(&jit(module, &portable()));
    for model in &models {
        let found = run(model, inputs, None).unwrap();
        assert_eq!(mismatch(&found[0], &expected[0], tolerance), None, "at {}", model.level());
    }
    models
}

#[test]
fn only_a_model_with_byte_products_has_levels_for_them() {
    let bytes_without_a_product = module(&[TensorType::new(I8, [8])], |f, x| Ok(vec![f.add(x[0], x[0])?]));
    for module in [product([4, 8, 16]), bytes_without_a_product] {
        assert_eq!(names(for_x86_64(&module, None).image()), ["x86-64-v2", "x86-64-v3", "x86-64-v4"]);
        assert_eq!(names(for_x86_64(&module, Some("x86-64-v4+vnni")).image()), ["x86-64-v4+vnni"]);
    }
    let all = ["x86-64-v2", "x86-64-v3", "x86-64-v3+avxvnni", "x86-64-v4", "x86-64-v4+vnni"];
    assert_eq!(names(for_x86_64(&byte_product(), None).image()), all);
}

/// So it is as fast as it would be alone, on any processor.
#[test]
fn the_best_level_has_the_code_and_the_weights_that_it_would_have_alone() {
    let deep = product([40, 3000, 72]);
    for module in [product([1, 64, 300]), deep, byte_product(), convolution([1, 32, 12, 12], 48)] {
        let [shared, alone] = [None, Some("x86-64-v4+vnni")].map(|cpu| for_x86_64(&module, cpu).into_image());
        assert!(shared.weights == alone.weights && shared.code.starts_with(&alone.code));
        let (_, best) = shared.levels().next_back().unwrap();
        assert_eq!((best[0].entry, &best[0].kernels), (alone.functions[0].entry, &alone.functions[0].kernels));
    }
}

#[test]
fn tiles_of_each_level_walk_the_panels_of_the_best() {
    for rows in [1, 2, 13, 40] {
        for columns in [7, 40, 88, 150, 272] {
            assert_each_level_agrees(&product([rows, 19, columns]), &[noise(&[rows, 19], 0)], 1e-5);
        }
    }
    let layers = bytes::matrix_products().chain(bytes::convolutions()).chain(bytes::wide_convolutions());
    for problem in layers.step_by(4) {
        assert_each_level_agrees(&problem.module, &problem.inputs, 0.0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_lower_level_makes_the_filters_that_the_best_does_not_store() {
    for (shape, filters) in [([1, 200, 6, 7], 230), ([2, 260, 4, 4], 150)] {
        let module = convolution(shape, filters);
        let mut input = noise(&shape, 0);
        let lowest = assert_each_level_agrees(&module, &[input.clone()], 2e-5).remove(0);
        assert!(lowest.functions()[0].kernels.iter().any(|kernel| kernel.name.starts_with("winograd")));
        let plain = 4 * 9 * shape[1] * filters.next_multiple_of(16);
        assert!(lowest.description().weights_size < plain as u64 * 101 / 100);
        // A patch that holds this is convolved directly.
        input.as_slice_mut::<f32>().unwrap()[5] = f32::NAN;
        assert_each_level_agrees(&module, &[input], 2e-5);
    }
}

#[test]
fn a_stream_runs_the_best_level_within_its_limit() {
    let mut stream = Vec::new();
    compile(&byte_product(), &portable()).unwrap().image().write_to(&mut stream).unwrap();
    // SAFETY: it has just been compiled.
    let model = unsafe { Model::from_bytes(&stream) }.unwrap();
    let own = Processor::host().unwrap().level();
    let (best, _) = model.description().levels().rfind(|(needs, _)| own.features.contains(needs.features)).unwrap();
    assert_eq!(model.level(), best.level());
    let lowest = model.description().processor.level();
    assert_eq!(model.limited_to(lowest).unwrap().level(), lowest);
    let foreign = Level::ALL.iter().find(|level| level.architecture != own.architecture).unwrap();
    assert!(matches!(model.limited_to(*foreign), Err(StreamError::ForeignLevel { .. })));
    // The function of any level names it.
    assert!(model.session(&model.description().functions[0]).is_ok());
}

#[test]
#[cfg(all(feature = "cli", target_arch = "x86_64", target_os = "linux"))]
fn the_command_shows_the_levels_and_runs_the_one_asked_for() {
    let desk = crate::cli::Desk::new();
    let inspect = |words: &str| {
        serde_json::from_str::<serde_json::Value>(&desk.expect(0, &format!("inspect --json {words}"))).unwrap()
    };
    for _ in 0..2 {
        desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb --dump-dir stages");
    }
    for subject in ["m.cnb", "m.onnx --dim batch=1"] {
        assert_eq!(inspect(subject)["levels"], serde_json::json!(["x86-64-v2", "x86-64-v3", "x86-64-v4"]));
        assert_eq!(inspect(&format!("{subject} --level x86-64-v4"))["level"], "x86-64-v4");
    }
    assert!(desk.expect(0, "inspect m.cnb").contains("x86-64-v2, x86-64-v3, x86-64-v4"));
    assert_eq!(desk.outputs_of("run m.cnb --inputs in.npz --level x86-64-v2"), crate::cli::outputs());
    assert!(desk.expect(1, "inspect m.cnb --level x86-64-v4+vnni").contains("has no code for"));
    assert!(desk.expect(1, "run m.cnb --inputs in.npz --level armv8-a").contains("aarch64"));
    assert!(desk.expect(2, "run m.onnx --inputs in.npz --level x86-64-v2").contains("--cpu"));
    assert!(!desk.expect(0, "run m.onnx --inputs in.npz --dump program").contains("// x86-64"));
    // A level that the model can have no use for is not even lowered.
    let lowered = desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb --dump program");
    assert!(lowered.contains("// x86-64-v4\n") && !lowered.contains("// x86-64-v4+"));
}

/// Links `selector.c` with an object whose questions to the processor trap, so that the program can answer as any.
#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn an_object_picks_its_level_from_the_answers_of_any_processor() {
    use std::fs;
    use std::process::Command;

    use castnet::Weights;

    let folder = tempfile::tempdir().unwrap();
    for (name, cpu) in [("all", None), ("v4", Some("x86-64-v4"))] {
        let compiled = for_x86_64(&byte_product(), cpu);
        let mut object = Vec::new();
        compiled.write_object(name, Weights::Embedded, &mut object).unwrap();
        // Each follows a move into ecx. `ud2` takes the place of `cpuid`, and `ud2; nop` that of `xgetbv`.
        for at in 0..object.len() {
            match object[at..] {
                [0xb9, 0 | 1, 0, 0, 0, 0x0f, 0xa2, ..] => object[at + 6] = 0x0b,
                [0xb9, 0, 0, 0, 0, 0x0f, 0x01, 0xd0, ..] => object[at + 6..][..2].copy_from_slice(&[0x0b, 0x90]),
                _ => {}
            }
        }
        fs::write(folder.path().join(format!("{name}.o")), object).unwrap();
        fs::write(folder.path().join(format!("{name}.h")), compiled.header(name, Weights::Embedded).unwrap()).unwrap();
    }
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/selector.c");
    let mut build = Command::new("cc");
    build.args(["-Wall", "-Wextra", "-Werror", "-I.", source, "all.o", "v4.o"]);
    for mut command in [build, Command::new(folder.path().join("a.out"))] {
        let output = command.current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    }
}
