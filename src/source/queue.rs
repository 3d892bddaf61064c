//! What the readers of queues share.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::{Event, Fault, Intake, Origin};
use crate::model::{Clock, Name, Span, Time};

/// Pauses between the attempts of something that is never given up.
pub struct Backoff(backon::ExponentialBackoff);

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(15);

    pub fn new() -> Backoff {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
        Backoff(pauses.with_max_delay(Self::LONGEST).with_jitter().without_max_times().build())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(Self::LONGEST)).await;
    }
}

/// How long ago a broker says that a message was sent, in milliseconds since 1970.
pub fn age(sent: Option<i64>) -> Span {
    let sent = sent.filter(|&millis| millis > 0);
    sent.map_or(Span::ZERO, |millis| Clock::WALL.now() - Time::from_millis(millis))
}

/// Returns once each event has been taken or refused for good.
pub async fn hand_over(intake: &dyn Intake, origin: Origin, events: &[(Name, Event)]) {
    // A refusal ends a delivery, so what may be refused travels alone.
    let is_bulk = |event: &Event| matches!(event, Event::Sample { .. } | Event::Notice(_));
    for run in events.chunk_by(|(_, first), (_, second)| is_bulk(first) && is_bulk(second)) {
        let mut backoff = Backoff::new();
        while let Err(rejection) = intake.deliver(origin, run.to_vec()).await {
            if rejection.fault != Fault::Unavailable {
                intake.rejected(origin, &rejection);
                break;
            }
            backoff.wait().await;
        }
    }
}
