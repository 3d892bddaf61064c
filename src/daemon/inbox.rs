//! Where a cluster's events wait for its loop. A burst takes no more room than its latest values.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};

use super::control::MOST_NODES_IN_A_SERIES;
use super::demands::MOST_DEMANDS;
use super::locked;
use crate::model::{Name, Sample, Series};
use crate::platform::{Absorbed, Platform};
use crate::policy::Policy;
use crate::source::{Command, Demand, Fault, Rejection};

const MOST_REQUESTS: usize = 1_000;

pub(super) enum Request {
    Command(Command, oneshot::Sender<Result<String, Rejection>>),
    /// Which node runs this task?
    Locate(String, oneshot::Sender<Option<Name>>),
    Reload(Policy, Arc<dyn Platform>),
    Stop,
}

#[derive(Default)]
pub(super) struct Mail {
    pub samples: BTreeMap<Name, Series>,
    pub demands: BTreeMap<Name, Demand>,
    pub view_changed: bool,
    pub read_needed: bool,
    pub requests: VecDeque<Request>,
}

#[derive(Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    arrived: Notify,
}

fn full(what: &str) -> Rejection {
    Rejection::new(
        Fault::Unavailable,
        format!("too many {what} are waiting; send it again shortly"),
    )
}

impl Inbox {
    fn post<T>(&self, write: impl FnOnce(&mut Mail) -> T) -> T {
        let posted = write(&mut locked(&self.mail));
        self.arrived.notify_one();
        posted
    }

    pub fn sample(&self, metric: Name, node: Option<&Name>, sample: Sample) {
        self.post(|mail| {
            let series = mail.samples.entry(metric).or_default();
            if series.by_node.len() < MOST_NODES_IN_A_SERIES
                || node.is_none_or(|node| series.by_node.contains_key(node))
            {
                series.record(node, sample);
            }
        });
    }

    pub fn demand(&self, demand: Demand) -> Result<(), Rejection> {
        self.post(|mail| {
            if mail.demands.len() >= MOST_DEMANDS {
                return Err(full("demands"));
            }
            mail.demands.insert(demand.id.clone(), demand);
            Ok(())
        })
    }

    pub fn absorbed(&self, absorbed: Absorbed) {
        match absorbed {
            Absorbed::Ignored => {}
            Absorbed::Updated => self.post(|mail| mail.view_changed = true),
            Absorbed::ReadNeeded => {
                self.post(|mail| (mail.view_changed, mail.read_needed) = (true, true))
            }
        }
    }

    /// For a reload or a stop, which no flood may keep out.
    pub fn tell(&self, request: Request) {
        self.post(|mail| mail.requests.push_back(request));
    }

    pub async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T, Rejection> {
        let (reply, answer) = oneshot::channel();
        self.post(|mail| {
            (mail.requests.len() < MOST_REQUESTS).then(|| mail.requests.push_back(request(reply)))
        })
        .ok_or_else(|| full("requests"))?;
        answer.await.map_err(|_| {
            Rejection::new(
                Fault::Unavailable,
                "the cluster's loop is stopping or restarting; send it again shortly",
            )
        })
    }

    pub async fn wait(&self) {
        self.arrived.notified().await;
    }

    pub fn take(&self) -> Mail {
        std::mem::take(&mut locked(&self.mail))
    }
}
