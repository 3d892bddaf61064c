//! Models of native autoscalers, written from their documentation. They are not the products.

mod managed_scaling;

pub use managed_scaling::{ManagedScaling, Reading, Tuning};
