//! Fuzzes what the control loop takes in: commands, its stored state, and the marks on its pools.

use std::sync::LazyLock;

use headroomd::control::views::{Explanation, Question, Spend};
use headroomd::control::{Control, Events, Input};
use headroomd::model::wire::WireSnapshot;
use headroomd::model::{Mark, Op, Snapshot, Span, Time, Usage};
use headroomd::policy::Policy;
use headroomd::source::Event;

use crate::{NOW, ZONE};

/// This has the pool and the metric of the sample state, from which the seeds come.
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "name = 'shop'\nmode = 'drive'\nplatform.kind = 'simulated'\ntimezone = 'America/New_York'
        objective = { start_within = '30s', percent = 99 }\nmetrics.queue.per_node = 10
        shutdown_hours.time_windows = ['Sun']\npools.web = { instance_type = 'm6a.large', max_nodes = 9 }";
    Policy::parse(text, "policy", crate::platform::kinds()).unwrap()
});
static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let text = r#"{"time":"2026-03-07T12:00:00Z",
        "pools":[{"name":"web","target":1,"version":"v1","knobs":{"min_size":0,"max_size":5}}],
        "nodes":[{"id":"web-001","pool":"web","state":"ready","allocatable":{"cpu":2,"memory_mib":7680}}],
        "tasks":[{"id":"job","group":"etl","kind":"job","requests":{"cpu":1,"memory_mib":1024}}]}"#;
    serde_json::from_str::<WireSnapshot>(text).unwrap().try_into().unwrap()
});

fn new_control() -> Control {
    Control::new(POLICY.clone(), Default::default(), Default::default(), NOW)
}

fn plan(mut control: Control, snapshot: Snapshot) {
    control.step(NOW, Input::Tick);
    control.step(NOW + Span::seconds(1), Input::Read(Ok(snapshot)));
    control.report(NOW + Span::seconds(1));
}

pub fn take(events: Vec<Event>) {
    let mut control = new_control();
    for event in events {
        let input = match event {
            Event::Command(command) => Input::Command(command),
            Event::Demand(demand) => Input::Events(Events { demands: vec![demand], ..Events::default() }),
            _ => return,
        };
        control.step(NOW, input);
    }
    plan(control, SNAPSHOT.clone());
}

/// The input is the kind of a stored document, a space, and the document.
pub fn restore(text: &str) -> Option<()> {
    let (mut planner, mut state, mut received) = Default::default();
    match text.split_once(' ')? {
        ("memory", body) => planner = serde_json::from_str(body).ok()?,
        ("ledger", body) => state = serde_json::from_str(body).ok()?,
        (_, body) => received = serde_json::from_str(body).ok()?,
    }
    let mut control = Control::new(POLICY.clone(), planner, state, NOW);
    control.restore(received);
    plan(control, SNAPSHOT.clone());
    Some(())
}

/// Reads the input as a row of the journal, an explanation and an hour of usage.
pub fn read_row(text: &str) {
    _ = serde_json::from_str::<Op>(text).map(|op| op.to_string());
    let question = Question { name: Some("web".into()), ..Question::default() };
    _ = serde_json::from_str::<Explanation>(text).map(|it| it.narrow(&question));
    if let Ok(hour) = serde_json::from_str::<Usage>(text) {
        let other = Usage { is_live: !hour.is_live, ..hour.clone() };
        Spend::of(&[hour, other], Time::MIN, &ZONE);
    }
}

pub fn adopt_mark(text: &str) -> Option<()> {
    let (mark, mut snapshot) = (serde_json::from_str::<Mark>(text).ok()?, SNAPSHOT.clone());
    snapshot.pools.get_mut("web")?.mark = Some(mark.clone());
    snapshot.cluster.mark = Some(mark);
    plan(new_control(), snapshot);
    Some(())
}
