//! Fuzzes the parsers for the output of Slurm's commands.

#[path = "../../../src/platform/parallelcluster/config.rs"]
mod config;
#[path = "../../../src/platform/parallelcluster/jobs.rs"]
mod jobs;
#[path = "../../../src/platform/parallelcluster/json.rs"]
mod json;
#[path = "../../../src/platform/parallelcluster/marks.rs"]
mod marks;
#[path = "../../../src/platform/parallelcluster/names.rs"]
mod names;
#[path = "../../../src/platform/parallelcluster/nodes.rs"]
mod nodes;
#[path = "../../../src/platform/parallelcluster/partitions.rs"]
mod partitions;

use self::config::Config;
use crate::model::{Clock, Node, NodeState, Snapshot};

const CONFIG: &str = "SLURM_VERSION = 23.11.7\nSuspendExcNodes = (null)\nSuspendTime = 600 sec
SelectTypeParameters = CR_CPU_MEMORY";

/// Replaces the type that the included `jobs` module imports from its parent.
pub struct View {
    config: Config,
    nodes: Vec<json::Node>,
    jobs: Vec<json::Job>,
}

/// The first line of the input holds the nodes, and the rest holds the jobs.
pub fn read_json(text: &str) {
    let (nodes, jobs) = text.split_once('\n').unwrap_or((text, text));
    let (nodes, jobs) =
        (json::nodes(nodes).unwrap_or_default(), json::jobs(jobs).unwrap_or_default());
    let mut snapshot = Snapshot::default();
    for node in &nodes {
        _ = (node.offer(), node.can_start(), node.capacity_error(), node.failed_at());
        let state = node.state(false).unwrap_or(NodeState::Ready);
        snapshot
            .nodes
            .insert(node.name.as_str().into(), Node::new(node.name.as_str(), "general", state));
    }
    _ = marks::read(&nodes).map(|mark| marks::changes(&nodes, &mark));
    let view = View { config: Config::parse(CONFIG).unwrap(), nodes, jobs };
    jobs::add_tasks(&mut snapshot, &view, &Clock::WALL);
}

/// Parses the input as a configuration, partitions, a node's name, a node list and generic
/// resources.
pub fn read_text(text: &str) {
    _ = (Config::parse(text), partitions::parse(text));
    _ = (names::NodeName::parse(text), names::expand(text));
    json::StringList::Text(text.to_owned()).gpus();
}
