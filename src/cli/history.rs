//! `headroomd history` prints the recorded tasks as a trace, or the recorded samples.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::options::StateFlag;
use super::{Failure, output};
use crate::model::{RecordedSample, Time};
use crate::planner::PlannerState;
use crate::platform;
use crate::policy::Policy;
use crate::simulator::{RecordedPools, escape_formula};
use crate::store::{Document, Location, RecordedTask, Store};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The cluster's policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    state: StateFlag,
    /// Print the samples of the metrics instead of the tasks, for `simulate --samples`
    #[arg(long, env = "HEADROOMD_HISTORY_SAMPLES")]
    samples: bool,
    /// Print JSON instead of CSV
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

const COLUMNS: [&str; 8] =
    ["id", "submit", "duration", "cpu", "memory_mib", "gpu", "kind", "group"];
/// These columns are printed only if at least one task has a value in either of them.
const PLACEMENT_COLUMNS: [&str; 2] = ["node_pool", "tolerations"];

#[derive(Serialize)]
struct Row {
    id: String,
    submit: Time,
    duration: f64,
    cpu: f64,
    memory_mib: f64,
    gpu: f64,
    kind: String,
    group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tolerations: Option<String>,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let (policy, state) = (Policy::load(&args.config, platform::kinds())?, args.state.location()?);
    let stdout = Path::new("/dev/stdout");
    output::refuse_overwrite(stdout, &[&args.config])?;
    if let Location::File(path) = &state {
        output::refuse_overwrite(stdout, &[path])?;
    }
    let settings = policy.base();
    if args.samples {
        let read = async { Store::open_to_read(&state).await?.samples(&settings.name).await };
        let samples = super::runtime()?.block_on(read)?;
        return if args.json { output::json(&samples) } else { print_samples(samples) };
    }
    let (tasks, planner) = super::runtime()?.block_on(async {
        let store = Store::open_to_read(&state).await?;
        let planner: PlannerState =
            store.load_or_default(&settings.name, Document::PlannerState).await?;
        store.history(&settings.name).await.map(|tasks| (tasks, planner))
    })?;
    let policy = planner.with_found_pools(policy.clone());
    let pools = RecordedPools::of(policy.base(), &planner);
    let mut rows: Vec<Row> = tasks.into_iter().map(|task| row(&pools, task)).collect();
    if args.json {
        return output::json(&rows);
    }

    let has_placement = rows.iter().any(|row| row.node_pool.is_some() || row.tolerations.is_some());
    let mut trace = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    let columns = COLUMNS.iter().chain(PLACEMENT_COLUMNS.iter().filter(|_| has_placement));
    trace.write_record(columns).map_err(Failure::failed)?;
    for row in &mut rows {
        (row.id, row.group) =
            (escape_formula(&row.id).into_owned(), escape_formula(&row.group).into_owned());
        for cell in [&mut row.node_pool, &mut row.tolerations] {
            *cell = has_placement
                .then(|| escape_formula(cell.as_deref().unwrap_or_default()).into_owned());
        }
        trace.serialize(&*row).map_err(Failure::failed)?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &trace.into_inner().map_err(Failure::failed)?)?)
}

fn print_samples(samples: Vec<RecordedSample>) -> Result<(), Failure> {
    let mut table = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    table.write_record(["time", "name", "value", "nodes"]).map_err(Failure::failed)?;
    for RecordedSample { time, name, value, nodes } in samples {
        table.serialize((time, escape_formula(&name), value, nodes)).map_err(Failure::failed)?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &table.into_inner().map_err(Failure::failed)?)?)
}

fn row(pools: &RecordedPools, task: RecordedTask) -> Row {
    let cell = |names: Vec<&str>| (!names.is_empty()).then(|| names.join(" "));
    Row {
        id: task.id,
        submit: task.submitted,
        duration: task.duration.as_seconds(),
        cpu: task.cpu,
        memory_mib: task.memory_mib,
        gpu: task.gpu,
        kind: task.kind,
        group: task.group,
        node_pool: cell(pools.allowed_pools(&task.placement)),
        tolerations: cell(pools.relevant_tolerations(&task.placement.tolerations)),
    }
}
