//! What an operator can tell a running loop.

use serde_json::Value;

use super::Control;
use crate::daemon::ledger::Pause;
use crate::model::{Span, Time};
use crate::policy::{MAX_OVERRIDE, Override, Problem, RollRequest, did_you_mean};
use crate::source::{Command, Fault, Order, Rejection};

const MOST_OVERRIDES: usize = 100;
const MOST_TEXT_BYTES: usize = 512;
const MOST_OVERRIDE_BYTES: usize = 64 << 10;

fn invalid(problems: Vec<Problem>) -> Rejection {
    Rejection::new(
        Fault::Invalid,
        problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"),
    )
}

fn check_length(what: &str, text: Option<&str>, most: usize) -> Result<(), Rejection> {
    match text {
        Some(text) if text.len() > most => {
            Err(Rejection::new(Fault::TooLarge, format!("{what} may be {most} bytes at most")))
        }
        _ => Ok(()),
    }
}

fn check_expiry(lasts: Span) -> Result<(), Rejection> {
    if lasts > Span::ZERO && lasts <= MAX_OVERRIDE {
        return Ok(());
    }
    Err(Rejection::new(
        Fault::Invalid,
        format!("for: {lasts} is out of range; use more than 0s and at most {MAX_OVERRIDE}"),
    ))
}

/// The dotted keys that a partial policy sets.
fn keys_of(set: &Value) -> Vec<String> {
    let within = |(key, value): (&String, &Value)| match keys_of(value) {
        inner if inner.is_empty() => vec![key.clone()],
        inner => inner.into_iter().map(|inner| format!("{key}.{inner}")).collect(),
    };
    set.as_object().into_iter().flatten().flat_map(within).collect()
}

impl Control {
    /// Says what was done. A refusal changes nothing.
    pub(super) fn obey(&mut self, command: Command, now: Time) -> Result<String, Rejection> {
        check_length("a command's id", command.id.as_deref(), MOST_TEXT_BYTES)?;
        if command.id.as_ref().is_some_and(|id| self.ledger.has_obeyed(id, now)) {
            return Ok("this command has already been carried out".to_owned());
        }
        let done = match command.order {
            Order::Set { name, set, lasts } => self.set(name, set, lasts, now)?,
            Order::Unset { name } => self.unset(&name)?,
            Order::Roll { roll } => self.roll(roll, now)?,
            Order::StopRoll {} if self.memory.is_rolling() => {
                self.memory.stop_roll();
                let capabilities = self.policy.base().platform.kind.capabilities();
                if capabilities.drain_is_final {
                    "the roll is stopping; nodes that it has drained still power down".to_owned()
                } else if capabilities.manages_nodes {
                    "the roll is stopping; the platform finishes the batch under way".to_owned()
                } else {
                    "the roll is stopping, and its drains are undone".to_owned()
                }
            }
            Order::StopRoll {} => {
                return Err(Rejection::new(Fault::Conflict, "no roll is under way"));
            }
            Order::Pause { lasts } => self.pause(lasts, now)?,
            Order::Resume {} if self.ledger.pause.is_some() => {
                self.resume();
                "resumed".to_owned()
            }
            Order::Resume {} => "it was not paused".to_owned(),
        };
        command.id.into_iter().for_each(|id| self.ledger.note_obeyed(id, now));
        Ok(done)
    }

    fn set(
        &mut self,
        name: Option<String>,
        set: Value,
        lasts: Span,
        now: Time,
    ) -> Result<String, Rejection> {
        check_expiry(lasts)?;
        check_length("an override's name", name.as_deref(), MOST_TEXT_BYTES)?;
        check_length("an override", Some(&set.to_string()), MOST_OVERRIDE_BYTES)?;
        let name = name.unwrap_or_else(|| keys_of(&set).join(","));
        let others: Vec<Override> = self
            .memory
            .overrides()
            .iter()
            .filter(|one| one.name != name && one.expires > now)
            .cloned()
            .collect();
        self.policy.check_override_over(&set, &others, now).map_err(invalid)?;
        if others.len() >= MOST_OVERRIDES {
            return Err(Rejection::new(
                Fault::Conflict,
                format!("{MOST_OVERRIDES} overrides are in force already; unset one"),
            ));
        }
        let expires = now + lasts;
        let done = format!("override `{name}` is in force until {expires}");
        self.memory.add_override(Override { name, set, expires, at_least: false });
        Ok(done)
    }

    fn unset(&mut self, name: &str) -> Result<String, Rejection> {
        if self.memory.remove_override(name) {
            return Ok(format!("override `{name}` has ended"));
        }
        let names: Vec<&str> =
            self.memory.overrides().iter().map(|one| one.name.as_str()).collect();
        Err(Rejection::new(
            Fault::Invalid,
            format!(
                "no override is called `{name:.100}`{}",
                did_you_mean(&format!("{name:.100}"), &names)
            ),
        ))
    }

    fn roll(&mut self, roll: RollRequest, now: Time) -> Result<String, Rejection> {
        self.policy.check_roll(&roll).map_err(invalid)?;
        check_length("a comment", roll.comment.as_deref(), MOST_TEXT_BYTES)?;
        let obstacles = [
            (self.is_dry_run(), "a dry run replaces no node; turn it off first"),
            (self.ledger.pause.is_some(), "the cluster is paused; resume it first"),
            (self.memory.is_rolling(), "a roll is under way; wait for it, or stop it first"),
        ];
        if let Some((_, obstacle)) = obstacles.into_iter().find(|&(holds, _)| holds) {
            return Err(Rejection::new(Fault::Conflict, obstacle));
        }
        self.memory.start_roll(roll, now);
        Ok("the roll has started".to_owned())
    }

    fn pause(&mut self, lasts: Option<Span>, now: Time) -> Result<String, Rejection> {
        lasts.map_or(Ok(()), check_expiry)?;
        let until = lasts.map(|lasts| now + lasts);
        self.ledger.pause = Some(Pause { until });
        self.memory.abandon_removals();
        Ok(until.map_or_else(
            || "paused until resumed".to_owned(),
            |until| format!("paused until {until}"),
        ))
    }

    /// Nodes that others added meanwhile get their full evaluation period.
    pub(super) fn resume(&mut self) {
        self.ledger.pause = None;
        self.memory.restart_waiting_periods();
        (self.plan_due, self.has_unsaved_changes) = (Time::MIN, true);
    }
}
