//! A simulated cluster: the traces that load it, the autoscalers that run it, and what came of it.

pub mod native;
