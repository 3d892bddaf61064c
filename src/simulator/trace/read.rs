//! Reads a trace from CSV, as users export it.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::{Trace, TraceTask, cells, last_start_of};
use crate::model::{Name, RequirementsInterner, Resources, Span, TaskKind, TaskRequirements};
use crate::policy::Zone;
use crate::table::{Dialect, Format, Problem, Row, Table, When, quoted, refuse_day_numbers};

const MAX_TASKS: usize = 2_000_000;
const MAX_DAYS: i64 = 400;

const FORMAT: Format = Format {
    noun: "a trace",
    required: &["id", "submit", "duration", "cpu", "memory_mib"],
    optional: &["gpu", "kind", "group", "node_pool", "node_selector", "tolerations"],
    numeric: &["submit", "duration", "cpu", "memory_mib", "gpu"],
    max_mib: 256,
    if_too_large: "keep fewer days",
};

impl Trace {
    pub fn load(path: &Path, zone: &Zone) -> Result<Trace, String> {
        FORMAT.load(path, |table| parse(table, zone))
    }
}

fn parse(table: &Table, zone: &Zone) -> Result<Trace, Problem> {
    let mut interner = RequirementsInterner::default();
    let mut lines: FxHashMap<Name, u64> = FxHashMap::default();
    let (mut tasks, mut is_dated) = (Vec::new(), None);
    table.read_rows(|row, dialect| {
        let (task, dated) = read_task(row, dialect, zone, &mut interner)?;
        if *is_dated.get_or_insert(dated) != dated {
            return Err("`submit` mixes dates and seconds; use one of them".into());
        }
        if let Some(first) = lines.insert(task.id.clone(), row.line) {
            let id = quoted(&task.id);
            return Err(format!("id {id} is on line {first} too; give each task its own"));
        }
        if tasks.len() == MAX_TASKS {
            return Err(format!("a trace may have {MAX_TASKS} tasks at most"));
        }
        tasks.push(task);
        Ok(())
    })?;
    // Ids break ties, so the order of the rows does not matter. Comparing lengths puts 9 before 10.
    tasks.sort_by(|a, b| (a.submit, a.id.len(), &a.id).cmp(&(b.submit, b.id.len(), &b.id)));
    let first = tasks.first().ok_or(Problem(None, "it has a header and no tasks".into()))?.submit;
    let (origin, start) = match is_dated {
        Some(true) => (last_start_of(Span::WEEK, first), last_start_of(Span::DAY, first)),
        _ => (Trace::UNDATED_ORIGIN, Trace::UNDATED_ORIGIN),
    };
    refuse_day_numbers("submit", tasks.iter().map(|task| task.submit - Trace::UNDATED_ORIGIN))?;
    let too_late =
        |task: &&TraceTask| task.submit + task.duration > start + Span::DAY.times(MAX_DAYS);
    if let Some(task) = tasks.iter().find(too_late) {
        let cause = format!(
            "the task ends over {MAX_DAYS} days after the trace starts, which is the limit; \
             check that times are in seconds, and that the earliest `submit` is right"
        );
        return Err(Problem(lines.get(&task.id).copied(), cause));
    }
    Ok(Trace { origin, start, tasks })
}

/// Parses a row, and also returns whether its `submit` is a date.
fn read_task(
    row: &Row,
    dialect: &Dialect,
    zone: &Zone,
    interner: &mut RequirementsInterner,
) -> Result<(TraceTask, bool), String> {
    let id = row.read("id", cells::id)?;
    let when = row.read("submit", |cell| dialect.when(cell, zone))?;
    let duration = row.read("duration", |cell| dialect.duration(cell))?;
    let amount = |cell: &str| dialect.amount(cell);
    let requests = Resources::request(
        row.read("cpu", amount)?,
        row.read("memory_mib", amount)?,
        row.optional("gpu", amount)?.unwrap_or(0.0),
    );
    let implied = cells::implied_toleration(requests);
    let mut selector = row.optional("node_selector", cells::selector)?.unwrap_or_default();
    selector.extend(cells::pools(row.cell("node_pool")));
    let requirements = interner.intern(TaskRequirements {
        selector,
        tolerations: cells::list(row.cell("tolerations")).chain(implied).collect(),
        ..TaskRequirements::requesting(requests)
    });
    let kind = row.optional("kind", cells::kind)?.unwrap_or(TaskKind::Job);
    let (group, submit) = (row.cell("group").into(), when.since(Trace::UNDATED_ORIGIN));
    Ok((TraceTask { id, group, kind, requirements, submit, duration }, matches!(when, When::At(_))))
}
