//! Asks the daemon to release machines that have left the policy, one release at a time.

use serde_json::json;

use super::{Control, Effect};
use crate::control::ownership::release::Released;
use crate::control::views::{ActionExplanation, Explanation};
use crate::model::{Reason, Span, Time};
use crate::platform::PlatformError;
use crate::store::{Decision, Entry};

pub(crate) const RETRY_RELEASE_AFTER: Span = Span::minutes(1);
/// Machines that cannot be released for this long have most likely been deleted.
pub(crate) const GIVE_UP_RELEASE_AFTER: Span = Span::hours(72);

#[derive(Debug, Default)]
pub(super) struct Releases {
    is_under_way: bool,
    /// The time of the last try and its error, if that try failed.
    failure: Option<(Time, String)>,
}

impl Control {
    pub(super) fn begin_release_if_due(&mut self, now: Time) {
        let rests = |&(at, _): &(Time, String)| (at..at + RETRY_RELEASE_AFTER).contains(&now);
        // The first read under a policy may find a pool that has just left the policy's file.
        let is_unread = self.view.is_none() || self.reads.is_read_required();
        let may_return = self.policy.base().finds_pools && (is_unread || self.next_view.is_some());
        let waits = may_return
            || self.releases.is_under_way
            || self.releases.failure.as_ref().is_some_and(rests);
        let next = self.state.pending_releases.first().filter(|_| self.is_acting() && !waits);
        if let Some(pending) = next.cloned() {
            self.releases.is_under_way = true;
            self.save(None, now);
            self.effects.push(Effect::Release(Box::new(pending)));
        }
    }

    pub(super) fn finish_release(&mut self, released: Result<Released, PlatformError>, now: Time) {
        let was_under_way = std::mem::take(&mut self.releases.is_under_way);
        if !was_under_way || self.state.pending_releases.is_empty() {
            return;
        }
        let pending = self.state.pending_releases.remove(0);
        let failure = match &released {
            Ok(released) => released.failures().next(),
            Err(error) => Some(error.to_string()),
        };
        let (subject, is_late) = (pending.subject(), now - pending.since >= GIVE_UP_RELEASE_AFTER);
        let warning = match &failure {
            None => Some(format!("{subject} has left the policy, and has been released")),
            Some(why) if is_late => {
                Some(format!("{subject} has left the policy, and its release is given up: {why}"))
            }
            Some(why) => {
                self.state.pending_releases.push(pending);
                self.releases.failure.is_none().then(|| not_released(&subject, why))
            }
        };
        self.releases.failure = failure.map(|why| (now, not_released(&subject, &why)));
        let Released { mut entries, notes, .. } = released.unwrap_or_default();
        self.has_unsaved_changes = true;
        if !entries.is_empty() {
            let id = self.state.next_decision();
            entries.iter_mut().for_each(|entry| entry.decision = id);
            let action =
                |it: &Entry| ActionExplanation { op: it.op.clone(), reason: it.reason.clone() };
            let mut explanation = Explanation::of_release(&self.policy.base().name, id, now, &[]);
            explanation.actions = entries.iter().map(action).collect();
            let explanation = json!(explanation).to_string();
            self.save(Some(Decision { id, time: now, entries, explanation }), now);
        }
        self.effects.extend(warning.into_iter().chain(notes).map(Effect::Warn));
    }

    pub(super) fn release_note(&self) -> Option<Reason> {
        let (_, message) =
            self.releases.failure.as_ref().filter(|_| !self.state.pending_releases.is_empty())?;
        Some(Reason::NotHonoured(message.into()))
    }
}

fn not_released(subject: &str, why: &str) -> String {
    format!("{subject} has left the policy, and its release will be tried again: {why}")
}
