//! What the loop does to the view and the memory between two plans.

use headroomd::model::wire::WireSnapshot;
use headroomd::model::{Op, Snapshot};
use headroomd::planner::{Memory, plan};
use headroomd::policy::Policy;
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
