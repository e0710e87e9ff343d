//! The calls about graphs.

use std::sync::Arc;

use super::{BACKENDS, EVENTS, GRAPHS, Out, create, model_bytes};
use crate::descriptor::{Buffers, Descriptor, Fence, check_fence, read_all};
use crate::error::{Result, Status, boundary, ensure};
use crate::graph::Graph;
use crate::handle::Handle;
use crate::{properties, run};

#[unsafe(export_name = "onnxInitGraph")]
unsafe extern "C" fn init(
    backend: Handle,
    list: *const u64,
    size: usize,
    model: *const u8,
    weight_count: u32,
    weights: *const Descriptor,
    graph: Out<Handle>,
) -> Status {
    boundary(|| {
        create(&GRAPHS, graph, || {
            let host = BACKENDS.get(backend)?;
            // SAFETY: the standard has each be null or valid during the call, and the graph keeps only copies.
            let (properties, bytes, weights) =
                unsafe { (properties::read_graph(list)?, model_bytes(model, size)?, read_all(weights, weight_count)?) };
            // SAFETY: the same holds for the buffers of weights.
            let weights = weights.into_iter().map(|(name, buffer)| Ok((name, unsafe { buffer.to_tensor() }?)));
            let weights = weights.collect::<Result<_>>()?;
            // SAFETY: the header allows the property of a block stream only for one that the program trusts.
            unsafe { Graph::new(host, bytes, weights, properties) }.map(Arc::new)
        })
    })
}

/// # Safety
///
/// Each array is fit for [`read_all`].
unsafe fn buffers(
    input_count: u32,
    inputs: *const Descriptor,
    output_count: u32,
    outputs: *const Descriptor,
) -> Result<(Buffers, Buffers)> {
    ensure!(!outputs.is_null(), INVALID_POINTER, "outputDescriptors is null");
    // SAFETY: the caller's promise is the same.
    unsafe { Ok((read_all(inputs, input_count)?, read_all(outputs, output_count)?)) }
}

#[unsafe(export_name = "onnxSetGraphIO")]
unsafe extern "C" fn set_io(
    graph: Handle,
    input_count: u32,
    inputs: *const Descriptor,
    output_count: u32,
    outputs: *const Descriptor,
) -> Status {
    // SAFETY: the standard has the descriptors be null or valid during the call.
    boundary(|| GRAPHS.get(graph)?.set_io(unsafe { buffers(input_count, inputs, output_count, outputs) }).map(drop))
}

#[unsafe(export_name = "onnxRunGraph")]
unsafe extern "C" fn run_graph(graph: Handle, input: *const Fence, output: *mut Fence) -> Status {
    boundary(|| {
        let graph = GRAPHS.get(graph)?;
        // SAFETY: the standard has each be null or a fence, and the event is read only once its fence is checked.
        let input = EVENTS.get(unsafe { check_fence(input).and(check_fence(output)).map(|()| (*input).event) }?)?;
        let run = graph.new_run(graph.io()?)?;
        // SAFETY: the fence has been checked, and is the caller's place for the event.
        unsafe { (*output).event = EVENTS.insert(run.output.clone()) };
        input.then(run);
        Ok(())
    })
}

#[unsafe(export_name = "onnxSetIOAndRunGraph")]
pub(super) unsafe extern "C" fn set_io_and_run(
    graph: Handle,
    input_count: u32,
    inputs: *const Descriptor,
    output_count: u32,
    outputs: *const Descriptor,
    output: *mut Fence,
) -> Status {
    boundary(|| {
        let graph = GRAPHS.get(graph)?;
        // SAFETY: the standard has the descriptors be null or valid during the call.
        let io = graph.set_io(unsafe { buffers(input_count, inputs, output_count, outputs) })?;
        // SAFETY: the standard has it be null or a fence.
        unsafe { check_fence(output) }?;
        let run = graph.new_run(io)?;
        // SAFETY: the fence has been checked, and is the caller's place for the event.
        unsafe { (*output).event = EVENTS.insert(run.output.clone()) };
        run::proceed(vec![run], &Ok(()));
        Ok(())
    })
}

#[unsafe(export_name = "onnxReleaseGraph")]
extern "C" fn release(graph: Handle) -> Status {
    boundary(|| GRAPHS.remove(graph).map(|graph| graph.runs.close()))
}
