//! `headroomd plan` runs the planner on snapshots from a file or from standard input.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde_json::json;
use tokio::runtime::Runtime;

use super::{Failure, output};
use crate::control::views::Explanation;
use crate::model::wire::{WirePlan, WireSnapshot};
use crate::model::{Plan, Reason, Snapshot};
use crate::planner::{self, PlannerState};
use crate::platform;
use crate::policy::{Policy, Pool};
use crate::store::{Document, Location, Store};
use crate::text;

const MAX_SNAPSHOT_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The cluster's policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// The snapshot file, or - for standard input. Standard input may hold a series of snapshots,
    /// and each plan then builds on the earlier plans
    #[arg(long, env = "HEADROOMD_SNAPSHOT", value_name = "FILE")]
    snapshot: PathBuf,
    /// Keep the planner's state in this file between runs. Each plan is recorded as if it had been
    /// carried out, so a daemon's state file is refused
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Print each plan as one line of JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

struct Planner {
    policy: Policy,
    state: PlannerState,
    previous: Option<Snapshot>,
    store: Option<(Runtime, Store)>,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let mut planner = Planner {
        policy: Policy::load(&args.config, platform::kinds())?,
        state: PlannerState::default(),
        previous: None,
        store: None,
    };
    if let Some(path) = &args.state {
        output::refuse_overwrite(path, &[&args.config, &args.snapshot])?;
        let runtime = super::runtime()?;
        let store = runtime.block_on(Store::open(&Location::File(path.clone())))?;
        let name = &planner.policy.base().name;
        if runtime.block_on(store.load::<IgnoredAny>(name, Document::ControlState))?.is_some() {
            runtime.block_on(store.close());
            let cause = "this is a daemon's state, and would record the plan as carried out; pass another file";
            return Err(bad(&path.display().to_string(), cause));
        }
        planner.state = runtime.block_on(store.load_or_default(name, Document::PlannerState))?;
        planner.store = Some((runtime, store));
    }
    let mut answer = |wire: WireSnapshot, origin: &str| {
        let plan = planner.plan(planner.read(wire).map_err(|cause| bad(origin, cause))?)?;
        if args.json {
            output::json_line(&WirePlan::from(&plan))
        } else {
            let settings = planner.policy.base();
            let plan = if settings.dry_run { as_dry_run(plan) } else { plan };
            super::explain::print(&Explanation::of(&settings.name, &plan), "")
        }
    };
    if args.snapshot == Path::new("-") {
        for (number, wire) in (1..).zip(read_stream(io::stdin().lock())) {
            let origin = format!("standard input, snapshot {number}");
            answer(wire.map_err(|cause| bad(&origin, cause))?, &origin)?;
        }
    } else {
        let origin = args.snapshot.display().to_string();
        answer(read_file(&args.snapshot).map_err(|cause| bad(&origin, cause))?, &origin)?;
    }
    if let Some((runtime, store)) = &planner.store {
        runtime.block_on(store.close());
    }
    Ok(())
}

/// Rewrites a plan as a daemon in a dry run would report it, with its launches withheld.
fn as_dry_run(mut plan: Plan) -> Plan {
    plan.notes.insert(0, Reason::DryRun);
    plan.withhold_launches(Reason::DryRun);
    plan
}

fn bad(origin: &str, cause: impl Display) -> Failure {
    Failure::bad_input(format!("{origin}: {cause}"))
}

/// Yields each snapshot as soon as it ends, since the sender may wait for its plan before sending more.
fn read_stream(input: impl Read) -> impl Iterator<Item = serde_json::Result<WireSnapshot>> {
    let mut input = BufReader::new(text::decoder(input));
    std::iter::from_fn(move || {
        let limited = input.by_ref().take(MAX_SNAPSHOT_BYTES);
        serde_json::Deserializer::from_reader(limited).into_iter().next()
    })
}

fn read_file(path: &Path) -> Result<WireSnapshot, String> {
    let text = File::open(path)
        .and_then(|file| text::read(file, MAX_SNAPSHOT_BYTES))
        .map_err(|cause| format!("cannot read it as a UTF-8 snapshot: {cause}"))?
        .ok_or("a snapshot may be 512 MiB at most")?;
    serde_json::from_str(&text).map_err(|cause| cause.to_string())
}

impl Planner {
    fn read(&self, wire: WireSnapshot) -> Result<Snapshot, String> {
        let (snapshot, settings) = (Snapshot::try_from(wire)?, self.policy.base());
        // A snapshot may have pools that the policy lacks, so only a near misspelling is refused.
        let named = snapshot.pools.keys().chain(snapshot.nodes.values().map(|node| &node.pool));
        for name in named.filter(|name| settings.pool(name).is_none()) {
            let is_near = |pool: &&Pool| pool.name.eq_ignore_ascii_case(name.trim());
            if let Some(Pool { name: near, .. }) = settings.pools.iter().find(is_near) {
                return Err(format!(
                    "it has pool `{name}`, and the policy has `{near}`; spell them alike"
                ));
            }
        }
        Ok(snapshot)
    }

    fn plan(&mut self, mut snapshot: Snapshot) -> Result<Plan, Failure> {
        if let Some(policy) = self.state.follow_pools(&self.policy, &snapshot) {
            self.policy = policy;
        }
        let settings = self.policy.base();
        if snapshot.capabilities == Default::default() {
            snapshot.capabilities = settings.kind.capabilities();
        }
        if let Some(previous) = self.previous.take() {
            snapshot.derive_events(previous);
        }
        let mut plan = planner::plan(&self.policy, &snapshot, &mut self.state);
        let effective = self.state.effective(&self.policy, snapshot.time);
        platform::steer(&mut plan, &snapshot, &Default::default(), &effective.settings);
        if let Some((runtime, store)) = &self.store {
            let documents = vec![(Document::PlannerState, json!(self.state).to_string())];
            runtime.block_on(store.save(&settings.name, snapshot.time, &documents, None))?;
        }
        snapshot.events.clear();
        self.previous = Some(snapshot);
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_snapshots_may_start_with_a_byte_order_mark() {
        let one = json!(WireSnapshot::from(&Snapshot::default()));
        let text = format!("\u{feff}{one}\r\n{one}\r\n");
        let read: Result<Vec<_>, _> = read_stream(text.as_bytes()).collect();
        assert_eq!(read.unwrap().len(), 2);
    }
}
