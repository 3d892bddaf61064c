//! Tests the window in which the later tasks of a burst are gathered.

use headroomd::control::{Events, Input};
use headroomd::model::{Op, PoolState, Span, TaskKind};
use headroomd::source::{Command, Order};

use super::bench::{Bench, task};

impl Bench {
    /// The second pool is too small for any task, but gives the cluster a choice of sizes.
    fn with_two_sizes(tasks: &[TaskKind]) -> Bench {
        let small = "pools.b = { allocatable = { cpu = 0.1, memory_mib = 64 }, max_nodes = 1 }";
        let mut bench = Bench::new(small, tasks);
        bench
            .cluster
            .pools
            .insert("b".into(), PoolState { name: "b".into(), ..Default::default() });
        bench
    }

    fn report_change(&mut self) {
        self.step(Input::Events(Events { view: Some(self.cluster.clone()), ..Events::default() }));
    }

    fn submit(&mut self, id: u32) {
        self.cluster.pending.push(task(format!("new-{id}"), TaskKind::Job));
        self.report_change();
    }

    /// Starts with one busy node, one task that has been bought a node, and one that waits.
    fn in_a_burst() -> Bench {
        let mut bench = Bench::with_two_sizes(&[TaskKind::Service]);
        bench.read_once();
        (0..2).for_each(|id| bench.submit(id));
        assert_eq!(bench.cluster.pools["a"].target, 2);
        bench
    }
}

#[test]
fn a_burst_buys_for_its_first_task_at_once_and_for_the_rest_together() {
    let mut bench = Bench::with_two_sizes(&[]);
    bench.read_once();
    let began = bench.cluster.time;
    for id in 0..14 {
        bench.submit(id);
        bench.pass(Span::from_millis(80));
    }
    bench.pass(Span::seconds(10));
    let later = began + Span::seconds(2);
    assert_eq!(bench.writes, [(began, Op::resize("a", 1)), (later, Op::resize("a", 14))]);

    bench.submit(14);
    assert_eq!(bench.cluster.pools["a"].target, 15);
}

#[test]
fn with_one_size_of_node_no_task_waits() {
    let mut bench = Bench::new("", &[]);
    bench.read_once();
    (0..3).for_each(|id| bench.submit(id));
    assert_eq!(bench.cluster.pools["a"].target, 3);
}

#[test]
fn a_reclaim_does_not_wait_for_the_window() {
    let mut bench = Bench::in_a_burst();
    let reclaim_at = bench.cluster.time + Span::minutes(2);
    bench.cluster.nodes.get_mut("old-0").unwrap().reclaim_at = Some(reclaim_at);
    bench.report_change();
    assert_eq!(bench.cluster.pools["a"].target, 4, "{:?}", bench.writes);
}

#[test]
fn a_command_does_not_wait_for_the_window() {
    let mut bench = Bench::in_a_burst();
    let set = serde_json::json!({"pools": {"a": {"min_nodes": 9}}});
    let order = Order::Set { name: None, set, at: None, lasts: Some(Span::hours(1)), until: None };
    bench.step(Input::Command(Command::new(order)));
    assert_eq!(bench.cluster.pools["a"].target, 9);
}
