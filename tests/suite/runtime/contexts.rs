//! Execution contexts, and what they bind.

use std::any::Any;
use std::sync::Arc;

use castnet::Tensor;
use castnet::runtime::*;

use super::fixtures::*;
use super::mocks::Hooked;
use crate::support::floats;

#[derive(Clone, Debug)]
struct Runs(u32);

impl DeviceBindings for Runs {
    fn backend_name(&self) -> &str {
        "hooked"
    }

    fn clone_box(&self) -> Box<dyn DeviceBindings> {
        Box::new(self.clone())
    }
}

fn runs(context: &mut ExecutionContext) -> &mut u32 {
    &mut (context.device_bindings_mut().unwrap() as &mut dyn Any).downcast_mut::<Runs>().unwrap().0
}

#[test]
fn a_handle_and_a_name_reach_one_tensor() {
    let module = double();
    let x = module.functions()[0].inputs()[0];
    let mut bindings = Bindings::for_module(&module);
    assert_eq!(bindings.insert(x, pair(1.0)).unwrap(), None);
    assert_eq!(bindings.insert("x0", pair(2.0)).unwrap(), Some(pair(1.0)));
    assert_eq!(bindings.remove(x), Some(pair(2.0)));
    assert_eq!(bindings.get("x0"), None);
    assert_fails!(Bindings::default().insert(x, pair(1.0)), UnknownPlaceholder(_));
}

#[test]
fn one_placeholder_is_allocated_or_all_that_are_unbound() {
    let mut bindings = Bindings::for_symbols(compiled(&InterpreterBackend, &double()).bundle().io());
    bindings.allocate("x0").unwrap().as_slice_mut().unwrap().fill(3.0f32);
    assert_eq!(bindings.iter().count(), 1);
    bindings.allocate_all().unwrap();
    assert!(bindings.iter().eq([("x0", &pair(3.0)), ("y0", &pair(0.0))]));
    assert_fails!(bindings.allocate("z"), UnknownPlaceholder(_));
}

#[test]
fn bindings_check_types_and_an_update_binds_all_or_none() {
    let module = double();
    let mut bindings = Bindings::for_module(&module);
    assert_fails!(bindings.insert("x0", Tensor::vector(&[1i32, 2])), WrongType { .. });
    assert_fails!(bindings.update(&[("x0", &pair(1.0)), ("y0", &Tensor::vector(&[1.0f32]))]), WrongType { .. });
    assert_fails!(bindings.update(&[("x0", &pair(1.0)), ("z", &pair(1.0))]), UnknownPlaceholder(_));
    assert_eq!(bindings.iter().count(), 0);
    bindings.update(&[("y0", &pair(2.0))]).unwrap();
    bindings.update(&[(module.functions()[0].inputs()[0], &pair(1.0))]).unwrap();
    assert!(bindings.iter().eq([("x0", &pair(1.0)), ("y0", &pair(2.0))]));
}

#[test]
fn external_bindings_go_by_position_and_come_before_names() {
    for backend in backends() {
        let mut context = request(9.0);
        let output = vec![0.0f32; 2];
        let address = output.as_ptr();
        context.set_external(0, Some(pair(2.0).into()));
        context.set_external(1, Some(External::from_vec([2], output).unwrap()));
        compiled(&*backend, &double()).execute(&mut context).unwrap();
        let output = context.set_external(1, None).unwrap().into_vec::<f32>().unwrap();
        assert_eq!((output.as_ptr(), &output[..]), (address, &[4.0, 4.0][..]));
        assert_eq!(context.bindings().get("y0"), None);
    }
}

#[test]
fn external_memory_is_checked() {
    let memory = [0.0f32; 3];
    // SAFETY: an address that is accepted has two floats, which outlive their use.
    let at = |start: *const u8| unsafe { External::from_ptr(floats(&[2]), start) };
    assert_fails!(at(std::ptr::null()), BadPointer(_));
    assert_fails!(at(memory.as_ptr().cast::<u8>().wrapping_add(1)), BadPointer(_));
    assert_fails!(External::from_vec([3], vec![0.0f32; 2]), Tensor(_));
    for backend in backends() {
        let function = compiled(&*backend, &double());
        let mut context = request(1.0);
        context.set_external(1, Some(at(memory.as_ptr().cast()).unwrap()));
        assert_fails!(function.execute(&mut context), ReadOnly(_));
        context.set_external(1, Some(Tensor::vector(&[0.0f32]).into()));
        assert_fails!(function.execute(&mut context), WrongType { .. });
    }
}

#[test]
fn device_bindings_reach_the_backend_and_setting_returns_the_old_ones() {
    let host = inline_host(Arc::new(Hooked::new(|context| {
        *runs(context) += 1;
        Ok(())
    })));
    add(&host, "net", &double()).unwrap();
    let mut context = request(1.0);
    assert!(context.set_device_bindings(Some(Box::new(Runs(4)))).is_none());
    let mut context = finish(host.run("net", context, 0));
    assert_eq!(*runs(&mut context), 5);
    assert_eq!(context.set_device_bindings(None).unwrap().backend_name(), "hooked");
    assert!(context.device_bindings().is_none());
}

#[test]
fn a_context_is_pinned_once() {
    let mut context = ExecutionContext::default();
    context.pin(DeviceId(1)).unwrap();
    assert_fails!(context.pin(DeviceId(0)), AlreadyPinned(DeviceId(1)));
    assert_eq!(context.pinned_device(), Some(DeviceId(1)));
}

#[test]
fn a_clone_has_everything_and_shares_data_until_it_is_written() {
    let mut original = request(1.0);
    original.pin(DeviceId(2)).unwrap();
    original.set_trace(Some(TraceContext::new(TraceLevel::ALL)));
    original.set_device_bindings(Some(Box::new(Runs(7))));
    original.set_external(1, Some(External::from_vec([2], vec![5.0f32; 2]).unwrap()));

    let mut clone = original.clone();
    assert_eq!(bound(&clone, "x0").bytes().as_ptr(), bound(&original, "x0").bytes().as_ptr());
    assert_eq!((clone.pinned_device(), *runs(&mut clone)), (Some(DeviceId(2)), 7));
    assert_eq!(clone.external(1).unwrap().to_tensor(), pair(5.0));
    clone.bindings_mut().get_mut("x0").unwrap().bytes_mut().fill(0);
    clone.external_mut(1).unwrap().bytes_mut().unwrap().fill(0);
    clone.event(TraceLevel::DEBUG, EventKind::Instant, "cloned", &[]);
    assert_eq!([bound(&original, "x0"), original.external(1).unwrap().to_tensor()], [pair(1.0), pair(5.0)]);
    assert_eq!(original.trace().unwrap().events().len(), 1);
}
