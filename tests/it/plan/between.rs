//! What the loop does to the view and the memory between two plans.

use headroomd::model::wire::WireSnapshot;
use headroomd::model::{Op, RollState, Snapshot, Span};
use headroomd::planner::{Memory, plan};
use headroomd::policy::{Policy, RollRequest};
use serde_json::{Value, json};

use super::{POOL, at, node, task, with};

fn policy(lines: &str) -> Policy {
    let text = format!("name = 'shop'\nplatform.kind = 'simulated'\n{lines}\n{POOL}");
    Policy::parse(&text, "policy").unwrap()
}

fn view(minute: u32, cluster: &Value) -> Snapshot {
    serde_json::from_value::<WireSnapshot>(at(minute, cluster)).unwrap().try_into().unwrap()
}

#[test]
fn a_terminated_node_is_not_awaited_in_its_zone() {
    let cluster = json!({
        "capabilities": {"zone_label": "zone"},
        "pools": [{"name": "a", "target": 1, "zones": ["x", "y"], "zone_targets": {"x": 1, "y": 0}}],
        "nodes": [with(node("n1"), json!({"zone": "x"}))],
        "tasks": [with(task("t1", 1.0, None), json!({"node_selector": {"zone": "y"}}))],
    });
    let mut view = view(0, &cluster);
    view.assume(&Op::Terminate { node: "n1".into() });
    view.assume(&Op::Resize { pool: "a".into(), to: 1, zone: Some("y".into()) });
    assert_eq!(plan(&policy("mode = 'drive'"), &view, &mut Memory::default()).actions, []);
}

#[test]
fn a_jump_of_the_clock_fails_no_roll_that_the_platform_has_yet_to_start() {
    let cluster = json!({"capabilities": {"manages_nodes": true}, "nodes": [node("n1")]});
    let (policy, mut memory) = (policy("mode = 'steer'"), Memory::default());
    memory.start_roll(RollRequest::default(), view(0, &cluster).time);
    let first = plan(&policy, &view(0, &cluster), &mut memory).actions;
    assert!(matches!(first[0].op, Op::StartRoll { .. }), "{first:?}");
    memory.shift(Span::minutes(50));
    assert_eq!(plan(&policy, &view(50, &cluster), &mut memory).actions, first);
}

#[test]
fn time_that_nobody_watched_fails_no_roll_whose_nodes_are_coming_back() {
    let cluster = |nodes: &[Value]| json!({"capabilities": {"reuses_names": true}, "nodes": nodes});
    let (up, down) = (cluster(&[node("n1")]), cluster(&[]));
    let starting = cluster(&[json!({"id": "n1", "pool": "a", "state": "starting"})]);
    for skip in [Memory::shift, Memory::excuse_absence] {
        let (policy, mut memory) = (policy("mode = 'steer'"), Memory::default());
        memory.start_roll(RollRequest::default(), view(0, &up).time);
        plan(&policy, &view(0, &up), &mut memory);
        plan(&policy, &view(1, &down), &mut memory);
        skip(&mut memory, Span::minutes(50));
        let roll = plan(&policy, &view(52, &starting), &mut memory).roll.unwrap();
        assert_eq!(roll.state, RollState::Running, "{}", roll.detail);
        assert!(roll.detail.contains("to come back"), "{}", roll.detail);
    }
}
