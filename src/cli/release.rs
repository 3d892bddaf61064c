//! `headroomd release`

use std::path::PathBuf;

use serde_json::json;

use super::connect::connect;
use super::options::{StateFlag, TestClock};
use super::{Failure, output};
use crate::daemon::views::Explanation;
use crate::daemon::{Ledger, handback};
use crate::model::{Action, Clock, Knob, KnobValue, Op, PoolState, Snapshot, Span, Time, counted};
use crate::planner::Memory;
use crate::platform::Platform;
use crate::policy::Policy;
use crate::store::{Decision, Document, Documents, Entry, Location, Store};

/// For an operation of the cloud's to end.
const LONGEST_WAIT: Span = Span::minutes(10);
const LOOK_EVERY: Span = Span::seconds(5);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    state: StateFlag,
    /// Say what would be restored, and change nothing
    #[arg(long, env = "HEADROOMD_DRY_RUN")]
    dry_run: bool,
    /// Print JSON
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
    #[command(flatten)]
    clock: TestClock,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let (entries, notes) =
        super::runtime()?.block_on(release(args, &Policy::load(&args.config)?))?;
    if args.json {
        output::json(&json!({"dry_run": args.dry_run, "actions": entries, "notes": notes}))?;
    } else {
        entries.iter().try_for_each(|entry| output::line(entry.sentence()))?;
        if entries.is_empty() {
            output::line("Nothing is left to restore.")?;
        }
        notes.iter().try_for_each(output::line)?;
    }
    match entries.iter().filter(|entry| entry.detail.is_some()).count() {
        0 => Ok(()),
        failed => Err(Failure::failed(format!(
            "{} failed; run release again once the cause is mended",
            counted(failed as u64, "write")
        ))),
    }
}

async fn release(args: &Args, policy: &Policy) -> Result<(Vec<Entry>, Vec<String>), Failure> {
    let state = args.state.location()?;
    let work = async |store: &Store| hand_back(args, policy, &state, store).await;
    if args.dry_run {
        return work(&Store::open_to_read(&state).await?).await;
    }
    let store = Store::open_existing(&state).await?;
    let done = store.alone_with(&policy.base().name, work).await;
    store.close().await;
    done
}

async fn hand_back(
    args: &Args,
    policy: &Policy,
    state: &Location,
    store: &Store,
) -> Result<(Vec<Entry>, Vec<String>), Failure> {
    let (settings, clock) = (policy.base(), args.clock.clock());
    let no_journal = || {
        Failure::failed(format!(
            "{state}: the journal has no write to cluster {}, so there is nothing to hand back",
            settings.name
        ))
    };
    let mut ledger = store
        .load::<Ledger>(&settings.name, Document::Ledger)
        .await?
        .filter(Ledger::has_written)
        .ok_or_else(no_journal)?;
    let mut memory: Memory =
        store.load(&settings.name, Document::Memory).await?.unwrap_or_default();

    let platform = connect(settings.clone(), clock).await?;
    let mut view = platform.observe().await?;
    if view.partial {
        return Err(Failure::failed(
            "the cluster could not be read in full, so nothing was changed; try again",
        ));
    }
    handback::claim_ours(&ledger, &mut view);
    let handback::Release { actions, mut notes } =
        handback::release(&ledger, &memory, &view, settings);
    for pool in &settings.pools {
        let remedy = platform.how_to_enable_native(&pool.name).filter(|_| {
            view.pools.get(&pool.name).is_some_and(|state| !ends_autoscaled(state, &actions))
        });
        notes.extend(remedy.map(|remedy| {
            format!("Pool {} is left with no autoscaler. To turn one on: {remedy}", pool.name)
        }));
    }

    let (id, now) = (ledger.next_decision(), clock.now());
    let outcome = if args.dry_run { "withheld" } else { "intended" };
    let mut entries: Vec<Entry> =
        actions.iter().map(|action| Entry::new(id, now, action, outcome)).collect();
    if !args.dry_run {
        let explanation = Explanation::of_release(&settings.name, id, now, &actions);
        let decision = Decision {
            id,
            time: now,
            entries: entries.clone(),
            explanation: json!(explanation).to_string(),
        };
        let save = async |documents: Documents, decision: Option<&Decision>, now: Time| {
            store.save(&settings.name, now, &documents, decision).await
        };
        save(ledger.documents_with(&memory), Some(&decision), now).await?;
        apply(&*platform, &view, clock, &mut entries).await;
        store.record_outcomes(&settings.name, &entries).await?;
        if entries.iter().all(|entry| entry.detail.is_none()) {
            ledger.release(settings, &view);
            memory.release();
            save(ledger.documents_with(&memory), None, now).await?;
        }
    }
    Ok((entries, notes))
}

fn ends_autoscaled(state: &PoolState, actions: &[Action]) -> bool {
    let switched = actions.iter().rev().find_map(|action| match &action.op {
        Op::Set { pool, knob, value } if *pool == state.name => match knob {
            Knob::NativeScaling => (*value == KnobValue::Switch(true)).then_some(true),
            Knob::MaxSize if state.zero_max_suspends => Some(*value != KnobValue::Number(0)),
            _ => None,
        },
        _ => None,
    });
    switched.unwrap_or(state.native_autoscaler.is_some())
}

/// One failure does not stop the rest: as much as can be is handed back.
async fn apply(platform: &dyn Platform, view: &Snapshot, clock: Clock, entries: &mut [Entry]) {
    let mut is_patient = true;
    for run in entries.chunk_by_mut(|first, next| platform.shares_call(&first.op, &next.op)) {
        let ops: Vec<Op> = run.iter().map(|entry| entry.op.clone()).collect();
        if let Some(op) = ops.first().filter(|op| !view.pools_occupied_by(op).is_empty()) {
            is_patient = is_patient && await_turn(platform, clock, op).await;
        }
        let outcome = platform.apply_together(&ops).await;
        for entry in run {
            (entry.outcome, entry.detail) =
                (<&str>::from(&outcome).to_owned(), outcome.fault().map(str::to_owned));
        }
    }
}

/// Says whether the turn came. If not, the write's own refusal gives the cause.
async fn await_turn(platform: &dyn Platform, clock: Clock, op: &Op) -> bool {
    let is_held = |view: Snapshot| view.pool_written_by(op).is_some_and(|pool| pool.holds_back(op));
    for look in 0..LONGEST_WAIT.millis() / LOOK_EVERY.millis() {
        if !platform.observe().await.is_ok_and(is_held) {
            return true;
        } else if look == 0 {
            eprintln!("Waiting up to {LONGEST_WAIT} for an operation to end, to {op}");
        }
        tokio::time::sleep(clock.real(LOOK_EVERY)).await;
    }
    false
}
