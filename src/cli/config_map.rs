//! Notices when Kubernetes updates the ConfigMap that a policy is mounted from.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::Mutex;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The kubelet swaps one link to update every file at once, so no half-written policy is ever read.
pub(super) struct ConfigMap {
    link: PathBuf,
    revision: Mutex<PathBuf>,
}

impl ConfigMap {
    /// `None` if the policy file or folder is not such a mount.
    pub fn holding(policy: &Path) -> Option<ConfigMap> {
        let link = if policy.is_dir() { policy } else { policy.parent()? }.join("..data");
        Some(ConfigMap { revision: Mutex::new(link.read_link().ok()?), link })
    }

    pub async fn changed(&self) {
        let mut revision = self.revision.lock().await;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Some(new) = self.link.read_link().ok().filter(|now| *now != *revision) {
                return *revision = new;
            }
        }
    }
}
