//! `headroomd plan`

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::runtime::Runtime;

use super::{Failure, output};
use crate::daemon::views::Explanation;
use crate::model::wire::{WirePlan, WireSnapshot};
use crate::model::{Plan, Snapshot};
use crate::planner::{self, Memory};
use crate::platform::knobs;
use crate::policy::Policy;
use crate::store::{Document, Store};

const MAX_SNAPSHOT_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// A snapshot, or - for standard input. With --json, each line of input is a snapshot and gets a line back
    #[arg(long, env = "HEADROOMD_SNAPSHOT", value_name = "FILE")]
    snapshot: PathBuf,
    /// Remember between runs in this file. Do not use a daemon's: the plan is remembered as carried out
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Print JSON
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

struct Planner {
    policy: Policy,
    memory: Memory,
    previous: Option<Snapshot>,
    store: Option<(Runtime, Store)>,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let mut planner = Planner {
        policy: Policy::load(&args.config)?,
        memory: Memory::default(),
        previous: None,
        store: None,
    };
    if let Some(path) = &args.state {
        let runtime = super::runtime()?;
        let store = runtime.block_on(Store::open(path))?;
        planner.memory = runtime
            .block_on(store.load(&planner.policy.base().name, Document::Memory))?
            .unwrap_or_default();
        planner.store = Some((runtime, store));
    }
    let from_stdin = args.snapshot == Path::new("-");
    let origin =
        if from_stdin { "standard input".to_owned() } else { args.snapshot.display().to_string() };
    let unreadable = |cause: io::Error| {
        Failure::bad_input(format!("{origin}: cannot read it as a UTF-8 snapshot: {cause}"))
    };
    let mut text = String::new();
    if from_stdin && args.json {
        for number in 1.. {
            let start = text.len();
            if io::stdin()
                .lock()
                .take(MAX_SNAPSHOT_BYTES + 1)
                .read_line(&mut text)
                .map_err(unreadable)?
                == 0
            {
                break;
            }
            // A snapshot printed over many lines, as `snapshot` does, ends with a brace in the margin.
            let in_pretty_form = text.starts_with("{\n") || text.starts_with("{\r\n");
            let incomplete = in_pretty_form
                && !text[start..].starts_with('}')
                && text.len() as u64 <= MAX_SNAPSHOT_BYTES;
            if !incomplete {
                if !text.trim().is_empty() {
                    print_json(&planner.plan(parse(&text, &format!("{origin}, line {number}"))?)?)?;
                }
                text.clear();
            }
        }
        if !text.is_empty() {
            print_json(&planner.plan(parse(&text, &origin)?)?)?;
        }
    } else {
        let input: Box<dyn Read> = if from_stdin {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&args.snapshot).map_err(unreadable)?)
        };
        input.take(MAX_SNAPSHOT_BYTES + 1).read_to_string(&mut text).map_err(unreadable)?;
        let plan = planner.plan(parse(&text, &origin)?)?;
        if args.json {
            print_json(&plan)?
        } else {
            super::explain::print(&Explanation::of(&planner.policy.base().name, &plan))?
        }
    }
    if let Some((runtime, store)) = &planner.store {
        runtime.block_on(store.close());
    }
    Ok(())
}

fn parse(text: &str, origin: &str) -> Result<Snapshot, Failure> {
    let bad = |cause: String| Failure::bad_input(format!("{origin}: {cause}"));
    if text.len() as u64 > MAX_SNAPSHOT_BYTES {
        return Err(bad("a snapshot may be 512 MiB at most".to_owned()));
    }
    let wire: WireSnapshot = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| bad(cause.to_string()))?;
    Snapshot::try_from(wire).map_err(bad)
}

impl Planner {
    fn plan(&mut self, mut snapshot: Snapshot) -> Result<Plan, Failure> {
        let settings = self.policy.base();
        if snapshot.capabilities == Default::default() {
            snapshot.capabilities = settings.platform.kind.capabilities();
        }
        if let Some(previous) = self.previous.take() {
            snapshot.succeed(previous);
        }
        let mut plan = planner::plan(&self.policy, &snapshot, &mut self.memory);
        knobs::translate(&mut plan, &snapshot, settings.mode);
        if let Some((runtime, store)) = &self.store {
            let documents = vec![(Document::Memory, json!(self.memory).to_string())];
            runtime.block_on(store.save(&settings.name, snapshot.time, &documents, None))?;
        }
        snapshot.events.clear();
        self.previous = Some(snapshot);
        Ok(plan)
    }
}

fn print_json(plan: &Plan) -> Result<(), Failure> {
    output::json_line(&WirePlan::from(plan))
}
