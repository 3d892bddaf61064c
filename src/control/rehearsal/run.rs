//! Goes through the steps of a rehearsal. A failed step does not stop the others, so that one run
//! finds every fault and puts back all that it can.

use serde::Serialize;

use super::goals::{Goals, Progress, Sent, Write};
use super::launch::Launched;
use crate::control::ownership::marks::MarkWrite;
use crate::control::state::rehearsal::{Launch, Rehearsal, Step, Written};
use crate::control::write_tracker::MAX_READ_LAG;
use crate::model::{FlagOp, NodeState, Op, Snapshot, Span, Time, counted};
use crate::platform::Outcome;

/// A write that got no answer may still take effect for this long.
const MAX_WRITE_DELAY: Span = Span::minutes(2);

/// The caller must store `Run::rehearsal` before it acts on any of these.
pub(crate) enum Next {
    /// Make the write, pass its outcome to `Run::settle`, and read the cluster again.
    Write(Write),
    /// Read the cluster again a little later. The text says what is awaited.
    Wait(String),
    /// A step has ended. The same read will do for the next step.
    Report(StepReport),
    End,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct StepReport {
    pub step: String,
    pub result: Verdict,
    pub detail: String,
    #[serde(skip)]
    pub undoes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Verdict {
    Planned,
    Pass,
    Fail,
    Skipped,
}

impl StepReport {
    fn new(step: &Step, result: Verdict, detail: String) -> StepReport {
        StepReport { step: step.to_string(), result, detail, undoes: step.undoes() }
    }

    pub fn planned(step: &Step) -> StepReport {
        match step {
            Step::Skip { why, .. } => StepReport::new(step, Verdict::Skipped, why.clone()),
            _ => StepReport::new(step, Verdict::Planned, String::new()),
        }
    }

    pub fn sentence(&self) -> String {
        let separator = if self.detail.is_empty() { "" } else { ": " };
        format!("{:7}  {}{separator}{}", <&str>::from(self.result), self.step, self.detail)
    }
}

pub(crate) struct Run {
    pub rehearsal: Rehearsal,
    /// Once this is set, only the steps that put things back are run.
    pub is_stopping: bool,
    /// A step has failed to put something back, and may succeed when it is run again.
    pub has_leftovers: bool,
    position: usize,
    /// The present step began at this time, and has made the writes in `sent`.
    since: Option<Time>,
    sent: Vec<Sent>,
    /// This is what `Rehearsal::written` returns to if the write in flight is refused.
    before_write: Written,
    cordoned_since: Option<Time>,
}

impl Run {
    pub fn new(rehearsal: Rehearsal) -> Run {
        Run {
            rehearsal,
            is_stopping: false,
            has_leftovers: false,
            position: 0,
            since: None,
            sent: Vec::new(),
            before_write: Written::default(),
            cordoned_since: None,
        }
    }

    /// `view` must be a whole read that began after the last write, and have the time when it began.
    pub fn next(&mut self, view: &Snapshot) -> Next {
        let Some(step) = self.rehearsal.steps.get(self.position).cloned() else { return Next::End };
        self.follow_node(view);
        let (now, state) = (view.time, view.pools.get(&self.rehearsal.pool));
        let is_overdue = now >= self.deadline(&step, now);
        self.sent.retain(|sent| is_overdue || !is_repeated(sent) || now - sent.at < MAX_READ_LAG);
        let is_lagging = self.rehearsal.written.last.is_some_and(|at| now - at < MAX_READ_LAG);
        let awaited = match self.progress(&step, view) {
            Progress::Done(detail) => {
                let fault = self.sent.last().and_then(|sent| sent.outcome.fault());
                let doubt = fault.map(|why| format!("it took effect, but the answer was: {why}"));
                return self.end(&step, Verdict::Pass, doubt.unwrap_or(detail));
            }
            Progress::Skips(why) => return self.end(&step, Verdict::Skipped, why),
            Progress::Fails(why) => return self.fail(&step, why),
            Progress::Abandons(why) => return self.end(&step, Verdict::Fail, why),
            Progress::WaitsFor(what) => what,
            Progress::Unneeded if is_lagging || state.is_some_and(|it| it.is_operating()) => {
                "reads to catch up with the last write".to_owned()
            }
            Progress::Unneeded => {
                return self.end(&step, Verdict::Skipped, "there is nothing to do".to_owned());
            }
            Progress::Needs(write) => match self.sent.iter().find(|sent| sent.write == write) {
                Some(Sent { outcome: Outcome::Unknown(why), at, .. })
                    if now - *at > MAX_WRITE_DELAY =>
                {
                    let why = why.clone();
                    return self.fail(&step, why);
                }
                Some(sent) => match sent.outcome.fault() {
                    Some(why) => format!("the write to take effect, after the answer: {why}"),
                    None => "a read to show the write, which was accepted".to_owned(),
                },
                None if is_held_back(&write, view) => "an operation on the pool to end".to_owned(),
                None => return self.intend(&step, write, view),
            },
        };
        if is_overdue {
            return self.fail(&step, format!("gave up waiting for {awaited}"));
        }
        Next::Wait(awaited)
    }

    /// Lists the steps that have yet to put something back, and names the node that would go.
    pub fn leftovers(mut self, view: &Snapshot) -> Vec<StepReport> {
        self.follow_node(view);
        let is_left = |step: &&Step| {
            step.undoes()
                && !matches!(self.progress(step, view), Progress::Unneeded | Progress::Skips(_))
        };
        let planned = |step: &Step| match (step, self.rehearsal.launched(view)) {
            (Step::Terminate | Step::PowerDown, Launched::Node(node)) => {
                let tasks = counted(node.workload_count(), "task");
                StepReport::new(step, Verdict::Planned, format!("{}, which runs {tasks}", node.id))
            }
            _ => StepReport::planned(step),
        };
        self.rehearsal.steps.iter().filter(is_left).map(planned).collect()
    }

    pub fn settle(&mut self, write: Write, outcome: Outcome, now: Time) {
        match outcome {
            Outcome::Refused(_) => self.rehearsal.written = self.before_write.clone(),
            Outcome::Accepted | Outcome::Unknown(_) => self.rehearsal.written.last = Some(now),
        }
        self.sent.push(Sent { write, at: now, outcome });
    }

    fn follow_node(&mut self, view: &Snapshot) {
        self.rehearsal.identify(view);
        let launched = self.rehearsal.launched(view);
        let is_cordoned = matches!(launched, Launched::Node(it) if it.state == NodeState::Cordoned);
        self.cordoned_since = self.cordoned_since.or(Some(view.time)).filter(|_| is_cordoned);
    }

    /// The node is billed, so the steps between its join and its removal share one timeout.
    fn deadline(&mut self, step: &Step, now: Time) -> Time {
        let (since, rehearsal) = (*self.since.get_or_insert(now), &self.rehearsal);
        let latest = match step {
            Step::Terminate | Step::PowerDown => Time::MAX,
            Step::Join => rehearsal.after_timeouts(1),
            _ => rehearsal.after_timeouts(2),
        };
        (since + rehearsal.timeout).min(latest.max(since + MAX_WRITE_DELAY))
    }

    fn progress(&self, step: &Step, view: &Snapshot) -> Progress {
        let Run { rehearsal, sent, cordoned_since, .. } = self;
        // The node must join and be drained before it can be terminated safely.
        let is_needed =
            step.undoes() || matches!(step, Step::Join | Step::Drain | Step::Skip { .. });
        // The step after `Join` repeats its early cordon, and reports any refusal.
        let is_final = |sent: &&Sent| *step != Step::Join && !is_repeated(sent);
        let refusal = sent.iter().filter(is_final).find_map(|sent| match &sent.outcome {
            Outcome::Refused(why) => Some(why.clone()),
            _ => None,
        });
        if self.is_stopping && sent.is_empty() && !is_needed {
            return Progress::Skips("the rehearsal was interrupted".to_owned());
        } else if self.has_leftovers && matches!(step, Step::Unmark(_)) {
            return Progress::Skips("it stays until everything is put back".to_owned());
        } else if let Some(why) = refusal {
            return Progress::Fails(why);
        }
        let Some(state) = view.pools.get(&rehearsal.pool) else {
            return Progress::Fails("the platform does not list the pool".to_owned());
        };
        // The new node may itself be the pool's problem, which must not keep the settings changed.
        let restores = matches!(step, Step::Restore { .. } | Step::Unmark(_) | Step::DeleteWakeUp);
        match state.problem.as_ref().filter(|_| !restores) {
            Some(problem) => Progress::Fails(problem.to_string()),
            None => {
                Goals { rehearsal, view, state, sent, cordoned_since: *cordoned_since }.of(step)
            }
        }
    }

    fn intend(&mut self, step: &Step, write: Write, view: &Snapshot) -> Next {
        let Rehearsal { written, pool, .. } = &mut self.rehearsal;
        self.before_write = written.clone();
        written.last = Some(view.time);
        if let Step::Grow(_) = step {
            written.launch = Some(Launch::new(view, pool));
        }
        match &write {
            Write::Mark(MarkWrite::WakeUp(_, Some(_))) => written.wake_up = true,
            Write::Op(Op::ProviderFlag(FlagOp::Hold { .. })) => written.hold = true,
            Write::Op(Op::Undrain { .. }) => self.cordoned_since = None,
            _ => {}
        }
        Next::Write(write)
    }

    fn fail(&mut self, step: &Step, why: String) -> Next {
        self.has_leftovers |= step.undoes();
        self.end(step, Verdict::Fail, why)
    }

    fn end(&mut self, step: &Step, verdict: Verdict, detail: String) -> Next {
        if matches!(step, Step::Terminate | Step::PowerDown) && !self.has_leftovers {
            self.rehearsal.written.launch = None;
        }
        (self.position, self.since) = (self.position + 1, None);
        self.sent.clear();
        Next::Report(StepReport::new(step, verdict, detail))
    }
}

/// A budget may put off an eviction, and a group cannot be deleted while its machine shuts down.
fn is_repeated(sent: &Sent) -> bool {
    match sent.write {
        Write::Op(Op::Evict { .. }) => sent.outcome == Outcome::Accepted,
        Write::Op(Op::DeleteGroup { .. }) => sent.outcome != Outcome::Accepted,
        _ => false,
    }
}

fn is_held_back(write: &Write, view: &Snapshot) -> bool {
    let Write::Op(op) = write else { return false };
    view.pool_written_by(op).is_some_and(|pool| pool.busy || pool.holds_back(op))
}
