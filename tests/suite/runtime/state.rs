//! State that grows, in contexts and networks.

use castnet::runtime::*;
use castnet::{Status, Tensor};

use super::fixtures::{add, add_cut, assert_fails, backends, bound, compiled, finish, inline_host};
use crate::sessions::appender;

fn rows(values: &[f32]) -> Tensor {
    Tensor::new([2, values.len() / 2], values).unwrap()
}

#[test]
fn by_name_it_is_dense_and_grows_until_it_is_full() {
    for backend in backends() {
        let host = inline_host(backend);
        add(&host, "net", &appender()).unwrap();
        for mut bindings in [Bindings::for_module(&appender()), Bindings::for_symbols(&host.dag("net").unwrap().io)] {
            bindings.insert("x", rows(&[1.0, 2.0, 3.0, 10.0, 20.0, 30.0])).unwrap();
            bindings.allocate_all().unwrap();
            let context =
                (0..2).fold(ExecutionContext::new(bindings), |context, _| finish(host.run("net", context, 0)));
            assert_eq!(bound(&context, "y"), Tensor::vector(&[12.0f32, 120.0]));
            let Completion { result, context, .. } = host.run("net", context, 0).wait();
            assert_fails!(result, Stopped(Status::StateFull));
            assert_eq!(
                bound(&context, "cache"),
                rows(&[1.0, 2.0, 3.0, 1.0, 2.0, 3.0, 10.0, 20.0, 30.0, 10.0, 20.0, 30.0])
            );
        }
        let cut = add_cut(&inline_host(backends()[0].clone()), &appender(), &[&["join"], &["sum"]]);
        assert_fails!(cut, Partition(text) if text.contains("\"cache\" grows"));
    }
}

#[test]
fn as_an_external_it_is_its_room() {
    for backend in backends() {
        let function = compiled(&*backend, &appender());
        let mut context = ExecutionContext::default();
        context.set_external(0, Some(rows(&[3.0, 30.0]).into()));
        context.set_external(1, Some(rows(&[1.0; 4]).into()));
        assert_fails!(function.execute(&mut context), UnknownLength(_));
        context.set_external(2, Some(Tensor::vector(&[1i64, 2]).into()));
        assert_fails!(function.execute(&mut context), WrongType { .. });
        context.set_external(1, Some(rows(&[1.0; 12]).into()));
        function.execute(&mut context).unwrap();
        let room = context.external(1).unwrap().to_tensor();
        let room = room.as_slice::<f32>().unwrap();
        assert_eq!([&room[..3], &room[6..9]], [[1.0, 1.0, 3.0], [1.0, 1.0, 30.0]]);
    }
}
