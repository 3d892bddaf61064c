//! `headroomd history`

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

use serde::Serialize;

use super::options::StateFlag;
use super::{Failure, output};
use crate::model::Time;
use crate::policy::Policy;
use crate::store::{RecordedTask, Store};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    state: StateFlag,
    /// Print JSON instead of CSV
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

const COLUMNS: [&str; 8] =
    ["id", "submit", "duration", "cpu", "memory_mib", "gpu", "kind", "group"];

#[derive(Serialize)]
struct Row<'a> {
    id: Cow<'a, str>,
    submit: Time,
    duration: f64,
    cpu: f64,
    memory_mib: f64,
    gpu: f64,
    kind: &'a str,
    group: Cow<'a, str>,
}

fn row<'a>(task: &'a RecordedTask, text: fn(&'a str) -> Cow<'a, str>) -> Row<'a> {
    let RecordedTask { id, submitted, duration, cpu, memory_mib, gpu, kind, group } = task;
    Row {
        id: text(id),
        submit: *submitted,
        duration: duration.as_seconds(),
        cpu: *cpu,
        memory_mib: *memory_mib,
        gpu: *gpu,
        kind,
        group: text(group),
    }
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let (policy, state) = (Policy::load(&args.config)?, args.state.location()?);
    let tasks = super::runtime()?.block_on(async {
        Store::open_to_read(&state).await?.history(&policy.base().name).await
    })?;
    if args.json {
        return output::json(
            &tasks.iter().map(|task| row(task, Cow::Borrowed)).collect::<Vec<_>>(),
        );
    }
    let mut trace = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    trace.write_record(COLUMNS).map_err(Failure::failed)?;
    tasks
        .iter()
        .try_for_each(|task| trace.serialize(row(task, crate::simulator::as_text)))
        .map_err(Failure::failed)?;
    Ok(io::Write::write_all(&mut io::stdout(), &trace.into_inner().map_err(Failure::failed)?)?)
}
