//! Takes events and calls from any replica to the one that runs their cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::{Replica, outbox};
use crate::daemon::calls::{Answer, Call};
use crate::daemon::hub::{Cluster, Hub};
use crate::daemon::views::Status;
use crate::source::{Event, Fault, Origin, Rejection};
use crate::store::{LETTER_LIFE, Letter, StoreError};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Whoever collected the letter may have died with it.
const SEND_AGAIN_AFTER: Duration = Duration::from_secs(3);
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);
const POSTS_AT_ONCE: usize = 4;
const LINK: &str = "relay";
/// A letter's id starts with its kind.
const EVENTS: &str = "events";
const CALL: &str = "call";

fn new_id(kind: &str) -> String {
    format!("{kind}-{:032x}", fastrand::u128(..))
}

fn unavailable(cause: impl ToString) -> Rejection {
    Rejection::new(Fault::Unavailable, cause.to_string())
}

impl Replica {
    /// For a cluster that this replica does not run.
    pub fn pass_on(
        &self,
        cluster: &Cluster,
        origin: Origin,
        event: Event,
    ) -> Result<(), Rejection> {
        // Every replica reads all of Kafka, so this one only gets ready to take over.
        match (origin, event) {
            (Origin::Kafka, sample @ Event::Sample { .. }) => cluster.take(sample),
            (Origin::Kafka, event) => {
                cluster.outbox.overhear(event);
                Ok(())
            }
            (_, event) => self.roster().and_then(|_| cluster.outbox.add(event)),
        }
    }

    /// Has the call answered by whichever replica runs the cluster, or is next to.
    pub async fn call(&self, hub: &Hub, cluster: &Cluster, mut call: Call) -> Answer {
        let busy = |_| Rejection::new(Fault::Busy, "too many calls are waiting for other replicas");
        let _turn =
            (!cluster.is_held()).then(|| self.calls.try_acquire()).transpose().map_err(busy)?;
        let id = new_id(CALL);
        call.make_repeatable(&id);
        let answered = async {
            loop {
                let answer = match cluster.is_held() {
                    true => Some(call.answer(hub, cluster).await),
                    false => self.ask(hub, cluster, &id, &call).await?,
                };
                match answer {
                    Some(Err(refusal)) if refusal.fault == Fault::Unavailable => {
                        sleep(LOOK_EVERY).await
                    }
                    Some(answer) => return answer,
                    None => {}
                }
            }
        };
        timeout(call.patience(), answered).await.unwrap_or_else(|_| {
            let doubt = match call {
                Call::Command(..) => "; `status` shows whether the command was carried out",
                _ => "",
            };
            Err(unavailable(format!("no replica has answered for cluster {}{doubt}", cluster.name)))
        })
    }

    async fn ask(
        &self,
        hub: &Hub,
        cluster: &Cluster,
        id: &str,
        call: &Call,
    ) -> Result<Option<Answer>, Rejection> {
        self.roster()?;
        let asked = async {
            hub.store.post(id, &cluster.name, &json!(call).to_string()).await?;
            let deadline = Instant::now() + SEND_AGAIN_AFTER;
            while Instant::now() < deadline {
                sleep(LOOK_EVERY / 2).await;
                if let Some(answer) = hub.store.answer_to(id).await? {
                    return Ok(Some(serde_json::from_str(&answer)?));
                }
            }
            Ok::<_, StoreError>(None)
        };
        asked.await.map_err(unavailable)
    }

    /// Those of the other replicas' clusters, by name. It takes one call to each replica.
    pub async fn statuses_of_others(&self, hub: &Hub) -> BTreeMap<String, Status> {
        let roster = self.roster().unwrap_or_default();
        let others = roster.leases.iter().filter(|(_, (holder, _))| *holder != self.member.id);
        let one_of_each: BTreeMap<_, _> = others
            .filter_map(|(name, (holder, _))| Some((holder, hub.cluster(name).ok()?)))
            .collect();
        let calls = one_of_each.values().map(|cluster| self.call(hub, cluster, Call::Statuses));
        let answers = join_all(calls).await.into_iter().flatten();
        let statuses = answers.flat_map(|answer| serde_json::from_str::<Vec<Status>>(&answer));
        statuses.flatten().map(|status| (status.name.clone(), status)).collect()
    }
}

pub(super) async fn post_events(hub: Arc<Hub>) {
    loop {
        sleep(LOOK_EVERY).await;
        flush(&hub).await;
    }
}

pub(super) async fn flush(hub: &Hub) {
    let post = |cluster: Arc<Cluster>| async move {
        let lines = cluster.outbox.take();
        // An empty letter shows that a link works again, though no more events may come.
        if !lines.is_empty() || cluster.is_failing(LINK) {
            let posted = hub.store.post(&new_id(EVENTS), &cluster.name, &lines).await;
            cluster.set_link(LINK, posted.map_err(|error| error.to_string()));
        }
    };
    stream::iter(hub.all()).for_each_concurrent(POSTS_AT_ONCE, post).await;
}

/// Handles the letters to the clusters that this replica holds.
pub(super) async fn collect(hub: Arc<Hub>, replica: Arc<Replica>) {
    let (mut answering, mut sweep_due) = (JoinSet::new(), Instant::now());
    loop {
        while answering.try_join_next().is_some() {}
        let letters = async {
            if sweep_due <= Instant::now() {
                hub.store.sweep().await?;
                sweep_due = Instant::now() + LETTER_LIFE / 6;
            }
            hub.store.collect(&replica.member.id).await
        };
        match letters.await {
            Ok(letters) if letters.is_empty() => sleep(LOOK_EVERY).await,
            Ok(letters) => {
                for letter in letters {
                    if letter.id.starts_with(CALL) {
                        answering.spawn(answer(hub.clone(), letter));
                    } else if let Err(cause) = take_events(&hub, &letter) {
                        warn!(cluster = %letter.cluster, cause, "a replica's events were dropped");
                    }
                }
            }
            Err(error) => {
                // The keeper says so too, and only once.
                debug!(%error, "letters cannot be collected");
                sleep(AFTER_A_FAILURE).await;
            }
        }
    }
}

fn take_events(hub: &Hub, letter: &Letter) -> Result<(), String> {
    let cluster = hub.cluster(&letter.cluster).map_err(|refusal| refusal.message)?;
    let take = |line| {
        let event = outbox::read(line, letter.age).map_err(|error| error.to_string())?;
        // The cluster may be changing hands.
        let taken = if cluster.is_held() { cluster.take(event) } else { cluster.outbox.add(event) };
        taken.map_err(|refusal| refusal.message)
    };
    let outcomes: Vec<Result<(), String>> = letter.body.lines().map(take).collect();
    outcomes.into_iter().collect()
}

async fn answer(hub: Arc<Hub>, letter: Letter) {
    let answer = match (serde_json::from_str::<Call>(&letter.body), hub.cluster(&letter.cluster)) {
        (Ok(call), _) if letter.age.to_std() > call.patience() => return,
        (Ok(call), Ok(cluster)) if cluster.is_held() => call.answer(&hub, &cluster).await,
        (Ok(_), _) => Err(unavailable("the cluster is changing hands")),
        (Err(error), _) => Err(Rejection::new(
            Fault::Malformed,
            format!("the cluster's replica runs another version, and cannot read this: {error}"),
        )),
    };
    if let Err(error) = hub.store.answer(&letter.id, &json!(answer).to_string()).await {
        debug!(%error, "an answer was not stored");
    }
}
