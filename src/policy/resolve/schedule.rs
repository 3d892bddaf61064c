//! The `[[schedule]]` tables.

use super::Checker;
use crate::model::Span;
use crate::policy::layer::{Layer, RollRequest, ScheduleLayer};
use crate::policy::{Problem, Schedule, ScheduledTask, Settings, Zone};

const MAX_SCHEDULES: usize = 200;

pub(super) fn resolve_all(
    check: &mut Checker,
    layer: &Layer,
    zone: &Zone,
    pools: &[&str],
) -> Vec<Schedule> {
    let tables = layer.schedule.as_deref().unwrap_or_default();
    if tables.len() > MAX_SCHEDULES {
        check.fail("schedule", format!("a policy may have {MAX_SCHEDULES} schedules at most"));
        return Vec::new();
    }
    check.within("schedule", |check| {
        let mut schedules = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            check.within(index, |check| {
                if tables.iter().take(index).any(|earlier| earlier.name == table.name) {
                    check.fail(
                        "name",
                        format!("an earlier schedule is called `{}` too; rename one", table.name),
                    );
                }
                if !table.cron.ever_fires(zone) {
                    check.fail(
                        "cron",
                        format!("`{}` never fires; check the day of the month", table.cron),
                    );
                }
                let task = task(check, table, pools).filter(|_| table.is_enabled != Some(false));
                schedules.extend(task.map(|task| Schedule {
                    name: table.name.as_str().into(),
                    cron: table.cron.clone(),
                    task,
                }));
            });
        }
        schedules
    })
}

fn task(check: &mut Checker, table: &ScheduleLayer, pools: &[&str]) -> Option<ScheduledTask> {
    match (&table.set, &table.roll) {
        (Some(set), None) => {
            let duration = check.required(
                "duration",
                table.duration,
                "how long the override lasts, like duration = \"3h\"",
            );
            let duration = check.span("duration", duration, Span::seconds(1))?;
            Some(ScheduledTask::Override { duration, set: Box::new(set.clone()) })
        }
        (None, Some(roll)) => {
            if table.duration.is_some() {
                check.fail("duration", "a roll runs until it is done; remove this");
            }
            check.within("roll", |check| roll_request(check, roll, pools));
            Some(ScheduledTask::Roll(roll.clone()))
        }
        _ => {
            check.fail("", "give either `set` with `duration`, or `roll`");
            None
        }
    }
}

fn roll_request(check: &mut Checker, roll: &RollRequest, pools: &[&str]) {
    check.ranged("batch_size_percentage", roll.batch_size_percentage, 1..=100);
    check.ranged("batch_min_healthy_percentage", roll.batch_min_healthy_percentage, 1..=100);
    for pool in roll.pools.iter().flatten() {
        check.known_pool("pools", pool, pools);
    }
}

pub(in crate::policy) fn check_roll(roll: &RollRequest, settings: &Settings) -> Vec<Problem> {
    let mut check = Checker::default();
    let pools: Vec<&str> = settings.pools.iter().map(|pool| pool.name.as_str()).collect();
    roll_request(&mut check, roll, &pools);
    super::ocean::roll(&mut check, roll, settings);
    check.problems
}
