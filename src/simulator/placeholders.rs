//! Replays a policy that only sets placeholders, while the model of Karpenter scales the nodes.

use super::headroomd::Headroomd;
use super::native::{KubernetesModel, Placeholders};
use super::{Autoscaler, Decision, NodeSpec, POOL_LABEL};
use crate::model::{Capabilities, LabelExpr, Name, Snapshot, Span, TaskRequirements};
use crate::policy::Settings;

pub(super) struct OverKarpenter {
    headroomd: Headroomd,
    capabilities: Capabilities,
    karpenter: KubernetesModel,
}

impl OverKarpenter {
    pub fn new(headroomd: Headroomd, settings: &Settings) -> OverKarpenter {
        let none = Placeholders { requirements: TaskRequirements::default(), count: 0 };
        let karpenter = KubernetesModel::karpenter(none, Span::ZERO);
        OverKarpenter { headroomd, capabilities: settings.kind.capabilities(), karpenter }
    }
}

impl Autoscaler for OverKarpenter {
    fn decide(&mut self, snapshot: &mut Snapshot, specs: &[NodeSpec]) -> Decision {
        snapshot.capabilities.clone_from(&self.capabilities);
        let wake = self.headroomd.decide(snapshot, specs).wake;
        self.karpenter.placeholders.clear();
        // A pool of unknown size has no simulated nodes, and its placeholders would keep all others.
        let is_simulated = |pool: &Name| specs.iter().any(|spec| spec.pool == *pool);
        for pool in self.headroomd.pools.iter().filter(|pool| is_simulated(&pool.name)) {
            for (shape, count) in &pool.placeholders {
                // A placeholder selects its pool and tolerates the pool's taints.
                let mut requirements = TaskRequirements::clone(shape);
                requirements.selector.push(LabelExpr::equals(POOL_LABEL, pool.name.clone()));
                requirements.tolerations.push("*".into());
                self.karpenter.placeholders.push(Placeholders { requirements, count: *count });
            }
        }
        let decision = self.karpenter.decide(snapshot, specs);
        Decision { wake: decision.wake.min(wake), ..decision }
    }
}
