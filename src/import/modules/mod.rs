//! The modules that can be imported without being downloaded.
//!
//! Each has a description in `descriptions/`: a small Terraform module of our own that has the real
//! one's capacity inputs, with their defaults and validations, and gives the resources that they
//! lead to. The evaluator takes it wherever the real module's files are missing. Blocks are written
//! there as objects, which the readers take alike.

mod aks;
mod aws;
mod ecs;
mod gke;
mod ocean;
mod parallelcluster;

use std::collections::BTreeSet;

use super::draft::Draft;
use super::inventory::{Call, split_keys};

type Names = BTreeSet<String>;

pub struct Known {
    pub title: &'static str,
    pub description: &'static str,
    /// Takes a source in lower case.
    is_source: fn(&str) -> bool,
    /// Whether a call with these inputs is of this module, whatever its source.
    takes: fn(&Names) -> bool,
    /// A folder that has all these variables is this module.
    pub signature: &'static [&'static str],
    pub has_nodes: bool,
    /// The capacity inputs that it may declare and never read.
    pub unused: &'static [&'static str],
    /// What the next apply would undo, and what to do about it.
    advice: &'static str,
    /// Adds the module's traps to the draft of each cluster in it.
    review: fn(&Call, &mut Draft),
}

/// Where two take the same inputs, the first wins.
const ALL: &[&Known] = &[
    &aks::TRUEFOUNDRY,
    &aks::AZURE,
    &parallelcluster::MODULE,
    &ocean::CLUSTER,
    &ocean::GROUP,
    &gke::GETUP,
    &gke::GOOGLE,
    &ecs::MODULE,
    &aws::AUTOSCALING,
    &aws::ECS,
    &aws::EKS,
    &aws::CLOUDPOSSE_GROUP,
    &aws::CLOUDPOSSE_LABEL,
];

impl Known {
    /// For a module that is known by its source alone, and has no traps.
    const PLAIN: Known = Known {
        title: "",
        description: "",
        is_source: |_| false,
        takes: |_| false,
        signature: &[],
        has_nodes: true,
        unused: &[],
        advice: "",
        review: |_, _| {},
    };

    pub fn by_source(source: &str) -> Option<&'static Known> {
        let source = source.to_lowercase();
        ALL.iter().copied().find(|known| (known.is_source)(&source))
    }

    pub fn by_inputs(inputs: &Names) -> Option<&'static Known> {
        ALL.iter().copied().find(|known| (known.takes)(inputs))
    }

    pub fn by_variables(variables: &Names) -> Option<&'static Known> {
        let fits =
            |known: &&Known| !known.signature.is_empty() && has_all(variables, known.signature);
        ALL.iter().copied().find(fits)
    }
}

fn has_all(names: &Names, wanted: &[&str]) -> bool {
    wanted.iter().all(|name| names.contains(*name))
}

fn has_any(names: &Names, wanted: &[&str]) -> bool {
    wanted.iter().any(|name| names.contains(*name))
}

/// Whether the source is one of `names`, and not a longer name or one of its submodules.
fn is_root_of(source: &str, names: &[&str]) -> bool {
    let source = source.split('?').next().unwrap_or(source).trim_end_matches('/');
    names.iter().any(|name| source.trim_end_matches(".git").ends_with(name))
}

pub fn review(calls: &[Call], drafts: &mut Vec<Draft>) {
    drafts.extend(calls.iter().flat_map(parallelcluster::unused_clusters));
    let addresses: BTreeSet<&str> = calls.iter().map(|call| &*call.address).collect();
    for call in calls.iter().filter(|call| call.known.has_nodes) {
        if call.inputs.work().spend(drafts.len() as u64).is_err() {
            return;
        }
        let name = if call.address.is_empty() {
            "this module".to_owned()
        } else {
            split_keys(&call.address).0
        };
        // A module that a known one calls is not the user's to change.
        let is_inner = call.address.match_indices("module.").any(|(at, _)| {
            call.address
                .get(..at)
                .is_some_and(|outer| addresses.contains(outer.trim_end_matches('.')))
        });
        let has_own = drafts.iter().any(|draft| call.contains(&draft.module));
        // A module of nodes alone has no cluster in it, and what is said of it is said once.
        for (at, draft) in drafts.iter_mut().enumerate().filter(|(_, draft)| !draft.unused) {
            if !(call.contains(&draft.module) || (!has_own && at == 0)) {
                continue;
            }
            if call.described && !call.by_source {
                let trap = format!("{name} is taken for {}, by its inputs", call.known.title);
                draft.warn(&call.place, trap);
            }
            (call.known.review)(call, draft);
            if !is_inner && !call.known.advice.is_empty() {
                draft.advice.push(format!("{name}: {}", call.known.advice));
            }
        }
    }
}

/// Why a line is commented out.
const NEVER_READ: &str = "the module never uses it";

fn warn_unused(call: &Call, draft: &mut Draft, name: &str, instead: &str) {
    let place = call.input(name).value().place.or([&call.place]);
    draft.warn(&place, format!("the module declares {name} and never uses it; {instead}"));
}
