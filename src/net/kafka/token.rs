//! Supplies the tokens for SASL's mechanism OAUTHBEARER.

use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;

use super::oidc::Oidc;
use crate::policy::Settings;

/// This is well within the time after which a consumer that does not poll loses its partitions.
const TIMEOUT: Duration = Duration::from_secs(30);

pub enum TokenSource {
    Oidc(Box<Oidc>),
    /// The cluster's AWS credentials sign each token.
    MskIam(Arc<Settings>),
}

impl TokenSource {
    /// Blocks until it has a token and its expiry, since librdkafka asks from a thread of its own.
    pub fn fetch(self: Arc<Self>, runtime: &Handle) -> Result<(String, SystemTime), String> {
        let (sender, answer) = mpsc::channel();
        // `block_on` would panic once the runtime is shutting down, whereas a task is just dropped.
        let task = runtime.spawn(async move {
            let token = match &*self {
                TokenSource::Oidc(oidc) => oidc.token().await,
                TokenSource::MskIam(settings) => msk_token(settings).await,
            };
            let _ = sender.send(token);
        });
        let token = answer.recv_timeout(TIMEOUT);
        task.abort();
        token.map_err(|_| format!("no token to sign in with came in {TIMEOUT:?}"))?
    }
}

#[cfg(feature = "aws")]
async fn msk_token(settings: &Settings) -> Result<(String, SystemTime), String> {
    let brokers = settings.kafka.as_ref().map_or("", |kafka| kafka.brokers.as_str());
    let signer = crate::aws::Signer::for_host(settings, brokers).await;
    signer.map_err(|error| error.message)?.msk_token().await.map_err(|error| error.message)
}

#[cfg(not(feature = "aws"))]
async fn msk_token(_: &Settings) -> Result<(String, SystemTime), String> {
    Err("`msk_iam` needs the `aws` feature; build with `--features aws`".to_owned())
}
