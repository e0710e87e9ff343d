//! Convolutions and pools over volumes, over very many pixels, and with weights that are not finite.

use castnet::ElementType::{I8, I32, U8};
use castnet::graph::{ReduceOp, WindowAxis};
use castnet::{CompileOptions, Module, Target, Tensor, TensorType, compile, interpret};

use crate::support::{assert_agrees, floats, module, noise, workspace};

const SAME: WindowAxis = WindowAxis { padding: [1, 1], ..WindowAxis::new(3) };

/// The first word of each kernel's name, and the size of the code.
fn kernels(module: &Module) -> (Vec<String>, usize) {
    let compiled = compile(module, &CompileOptions::new(Target::host().unwrap())).unwrap();
    let kinds = compiled.image().functions[0].kernels.iter().filter_map(|kernel| kernel.name.split(' ').next());
    (kinds.map(str::to_owned).collect(), compiled.image().code.len())
}

fn convolution(shape: &[usize], filters: usize, window: &[WindowAxis], groups: usize) -> Module {
    let filter: Vec<usize> =
        [filters, shape[1] / groups].into_iter().chain(window.iter().map(|axis| axis.size)).collect();
    module(&[floats(shape)], |f, x| Ok(vec![f.conv(x[0], f.constant(noise(&filter, 1))?, window, groups)?]))
}

#[test]
fn volumes_run_on_the_kernels_of_planes() {
    let sparse = WindowAxis { size: 2, stride: 2, dilation: 3, padding: [2, 1] };
    for (shape, window, groups, kind) in [
        (&[2, 6, 5, 4, 7][..], &[SAME; 3][..], 1, "conv"),
        (&[1, 6, 7, 4, 5], &[sparse, SAME, WindowAxis::new(1)], 2, "conv"),
        (&[1, 6, 4, 3, 3], &[SAME, WindowAxis::new(1), WindowAxis::new(1)], 1, "conv"),
        (&[2, 6, 4, 3, 3], &[WindowAxis::new(1); 3], 1, "matmul"),
        (&[2, 6, 5, 4, 7], &[sparse, SAME, SAME], 6, "depthwise"),
        (&[1, 6, 3, 5, 3, 4], &[SAME, sparse, SAME, SAME], 1, "conv"),
        (&[1, 6, 3, 5, 3, 4], &[SAME, sparse, SAME, SAME], 6, "depthwise"),
    ] {
        let module = convolution(shape, 6, window, groups);
        assert_agrees(&module, &[noise(shape, 0)]);
        assert!(kernels(&module).0.contains(&kind.to_owned()), "{shape:?} has {:?}", kernels(&module));
    }

    let shape = [2, 5, 6, 4, 5];
    let pools = module(&[floats(&shape)], |f, x| {
        [ReduceOp::Max, ReduceOp::Sum].into_iter().map(|op| f.pool(op, x[0], &[sparse, SAME, SAME])).collect()
    });
    assert_agrees(&pools, &[noise(&shape, 0)]);
    assert!(kernels(&pools).0.contains(&"pool".to_owned()));
}

#[test]
fn a_volume_of_bytes_is_exact() {
    let bytes = |element, shape: &[usize]| {
        Tensor::from_fn(TensorType::new(element, shape), |i| (i as i64 * 37).into()).unwrap()
    };
    for channels in [3, 8] {
        let input = bytes(U8, &[2, channels, 4, 5, 6]);
        let module = module(&[input.ty().clone()], |f, x| {
            let filter = f.cast(f.constant(bytes(I8, &[5, channels, 3, 3, 3]))?, I32)?;
            Ok(vec![f.conv(f.sub(f.cast(x[0], I32)?, f.cast(f.scalar(U8, 9)?, I32)?)?, filter, &[SAME; 3], 1)?])
        });
        assert_agrees(&module, &[input]);
        assert!(kernels(&module).0.contains(&"conv_int8".to_owned()));
    }
}

#[test]
fn a_volume_needs_little_more_than_a_copy_of_its_input_and_one_of_its_output() {
    for (images, groups) in [(1, 1), (2, 1), (1, 32)] {
        let shape = [images, 32, 24, 24, 24];
        assert!(workspace(&convolution(&shape, 32, &[SAME; 3], groups)) < floats(&shape).byte_size() * 9 / 4);
    }
}

#[test]
fn code_does_not_grow_with_the_pixels() {
    for (shape, window, groups) in [
        ([17, 3, 2048, 2048], [SAME; 2], 1),
        ([64, 8, 4096, 4096], [WindowAxis::new(1); 2], 1),
        ([1, 32, 30_001, 20_001], [SAME; 2], 1),
        ([1, 32, 2, 1 << 29], [SAME; 2], 32),
    ] {
        let (_, code) = kernels(&convolution(&shape, 32, &window, groups));
        assert!(code < 1 << 20, "{shape:?} takes {code} bytes");
    }
}

#[test]
fn a_window_over_an_empty_input_still_multiplies_its_padding() {
    let window = [SAME, WindowAxis { padding: [2, 1], ..SAME }];
    for (shape, groups) in [([1, 2, 4, 0], 1), ([1, 2, 4, 0], 2), ([1, 0, 4, 2], 1)] {
        let filter = noise(&[2, shape[1] / groups, 3, 3], 1);
        let filter =
            Tensor::from_fn(filter.ty().clone(), |at| if at == 0 { f32::INFINITY } else { 1.0 }.into()).unwrap();
        let inputs = [noise(&shape, 0), filter.clone()];
        let module = module(&[floats(&shape), filter.ty().clone()], |f, x| {
            Ok(vec![f.conv(x[0], f.constant(filter.clone())?, &window, groups)?, f.conv(x[0], x[1], &window, groups)?])
        });
        let first = interpret(&module.functions()[0], &inputs).unwrap()[0].as_slice::<f32>().unwrap()[0];
        assert_eq!(first.is_nan(), shape[1] > 0);
        assert_agrees(&module, &inputs);
    }
}

#[test]
fn an_infinite_weight_over_the_padding_gives_nan() {
    for (shape, groups) in [(&[1, 32, 12, 12][..], 1), (&[1, 4, 5, 5], 4), (&[1, 2, 9], 1), (&[1, 2, 3, 3, 3], 1)] {
        let window = vec![SAME; shape.len() - 2];
        let mut filter = noise(&[&[shape[1], shape[1] / groups], &vec![3; window.len()][..]].concat(), 1);
        filter.as_slice_mut::<f32>().unwrap()[0] = f32::INFINITY;
        let inputs = [noise(shape, 0), filter.clone()];
        let module = module(&[floats(shape), filter.ty().clone()], |f, x| {
            Ok(vec![f.conv(x[0], f.constant(filter.clone())?, &window, groups)?, f.conv(x[0], x[1], &window, groups)?])
        });
        assert!(interpret(&module.functions()[0], &inputs).unwrap()[0].as_slice::<f32>().unwrap()[0].is_nan());
        assert_agrees(&module, &inputs);
    }
}
