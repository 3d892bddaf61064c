//! How long to wait before trying a link again.

use std::time::Duration;

use backon::ExponentialBuilder;

const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Pauses that add up to about a minute, which covers a restart of the other end.
pub const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(9);

/// For what is never given up.
#[cfg(any(feature = "aws", feature = "kafka"))]
pub struct Backoff(backon::ExponentialBackoff);

#[cfg(any(feature = "aws", feature = "kafka"))]
impl Backoff {
    pub fn new() -> Backoff {
        Backoff(backon::BackoffBuilder::build(RETRIES.with_jitter()))
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}
