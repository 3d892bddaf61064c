//! Network plumbing that the platforms, the event sources and the notifications share.

mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod retry;

pub use http::{Endpoint, TIMEOUT, bounded_body, client, describe};

/// A published decision's CloudEvents `source` is this prefix followed by the cluster's name.
/// Incoming events with such a source are refused, so that headroomd never reads its own output.
pub const DECISION_SOURCE_PREFIX: &str = "/headroomd/clusters/";
