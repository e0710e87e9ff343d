//! Differentiation, and the training steps that are built from it.

mod gradients;
mod lengths;
mod problems;
mod state;
mod steps;
mod weights;
