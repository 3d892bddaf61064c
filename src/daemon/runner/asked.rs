//! A command, from its arrival in the loop to its record and its answer.

use serde_json::json;
use tokio::sync::oneshot;
use tracing::info;

use crate::daemon::calls::{Answer, Asker};
use crate::daemon::hub::{Cluster, Hub};
use crate::model::{Span, Time};
use crate::source::{Command, Fault, Rejection};
use crate::store::{CommandRecord, Documents, Store};

/// No command is carried out as long as this after it was sent.
const ECHOES_END: Span = Span::hours(1);
const OBEYED: &str = "obeyed";

pub(super) struct Asked {
    id: Option<String>,
    order: String,
    asker: Asker,
    reply: oneshot::Sender<Answer>,
}

impl Asked {
    pub fn new(command: &Command, asker: Asker, reply: oneshot::Sender<Answer>) -> Asked {
        Asked { id: command.id.clone(), order: json!(command.order).to_string(), asker, reply }
    }

    /// Gives an echo the answer that the command had the first time.
    pub async fn unless_echo(self, store: &Store, cluster: &str, now: Time) -> Option<Asked> {
        let Some(id) = self.id.as_ref().filter(|_| self.asker.is_echoed) else { return Some(self) };
        let answer = match store.command(cluster, id, now - ECHOES_END).await {
            Ok(None) => return Some(self),
            Ok(Some(first)) if first.outcome == OBEYED => Ok(first.detail),
            Ok(Some(first)) => Err(Rejection::new(Fault::Conflict, first.detail)),
            Err(error) => Err(Rejection::new(Fault::Unavailable, error.to_string())),
        };
        _ = self.reply.send(answer);
        None
    }

    /// `documents` hold the command's effect, if it had any.
    pub async fn settle(
        self,
        hub: &Hub,
        store: &Store,
        cluster: &Cluster,
        documents: &Documents,
        answer: Answer,
    ) {
        let (outcome, detail) = match &answer {
            Ok(done) => (OBEYED, done.clone()),
            Err(refusal) => ("refused", refusal.message.clone()),
        };
        let Asked { id, order: command, asker: Asker { name: by, .. }, reply } = self;
        answer.iter().for_each(|done| info!(by, "{done}"));
        let (time, outcome) = (hub.clock.now(), outcome.to_owned());
        let record = CommandRecord { time, id, by, command, outcome, detail };
        let stored = store.save_command(&cluster.name, documents, &record).await;
        _ = reply.send(match (answer, hub.note_stored(cluster, stored)) {
            // It is sent again, to whichever replica runs the cluster by then.
            (Ok(_), false) if store.is_shared() => {
                Err(Rejection::new(Fault::Unavailable, "the command could not be stored"))
            }
            (Ok(_), false) => Err(Rejection::new(
                Fault::NotStored,
                "the command is in force, but could not be stored and will not survive a restart",
            )),
            (answer, _) => answer,
        });
    }
}
