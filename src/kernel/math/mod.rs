use super::builder::Builder;
use super::ir::Reg;
pub(super) fn exp(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn exp_of_negative(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn expm1(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn log(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn log1p(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn tanh(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn sigmoid(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn erf(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn sin(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn cos(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn atan(_: &Builder, _: Reg) -> Reg {
    todo!()
}
pub(super) fn pow(_: &Builder, _: Reg, _: Reg) -> Reg {
    todo!()
}
pub(super) fn remainder(_: &Builder, _: Reg, _: Reg) -> Reg {
    todo!()
}
pub(super) fn widen(_: &Builder, _: crate::ElementType, _: Reg) -> Reg {
    todo!()
}
pub(super) fn narrow(_: &Builder, _: crate::ElementType, _: Reg) -> Reg {
    todo!()
}
