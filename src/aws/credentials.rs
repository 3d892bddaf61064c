//! Caches AWS credentials, and loads them afresh when the AWS configuration files change.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::policy::Rotating;

/// Credentials are refreshed this long before they expire, or at this age if they never expire.
const MARGIN: Duration = Duration::from_secs(300);
/// A source is asked at most this often while its last credentials are still valid.
const MIN_AGE: Duration = Duration::from_secs(10);

type Load = Box<dyn Fn() -> BoxFuture<'static, Option<SharedCredentialsProvider>> + Send + Sync>;

/// The SDK's providers read their files only once, so a change needs a new provider.
pub struct CachedCredentials {
    load: Load,
    cache: Rotating<Mutex<Cache>>,
}

struct Cache {
    provider: Option<SharedCredentialsProvider>,
    /// The last credentials, and when the provider was last asked.
    last: Option<(Credentials, Instant)>,
}

impl CachedCredentials {
    /// `first` serves until the files change, and `load` makes each later provider.
    pub fn new(
        first: Option<SharedCredentialsProvider>,
        load: Load,
    ) -> Result<CachedCredentials, String> {
        let first = parking_lot::Mutex::new(first);
        let empty = move || Ok(Mutex::new(Cache { provider: first.lock().take(), last: None }));
        Ok(CachedCredentials {
            load,
            cache: Rotating::new("AWS sign-in", credential_files(), empty)?,
        })
    }

    async fn get(&self) -> Result<Credentials, CredentialsError> {
        let current = self.cache.current();
        let mut cache = current.lock().await;
        let lasts = |credentials: &Credentials, margin: Duration| {
            credentials.expiry().is_none_or(|expiry| SystemTime::now() + margin < expiry)
        };
        let valid =
            cache.last.clone().filter(|(credentials, _)| lasts(credentials, Duration::ZERO));
        if let Some((credentials, asked)) = &valid {
            let is_due = match credentials.expiry() {
                Some(_) => !lasts(credentials, MARGIN) && asked.elapsed() >= MIN_AGE,
                None => asked.elapsed() >= MARGIN,
            };
            if !is_due {
                return Ok(credentials.clone());
            }
        }
        if cache.provider.is_none() {
            cache.provider = (self.load)().await;
        }
        let provider = cache.provider.clone().ok_or_else(CredentialsError::not_loaded_no_source)?;
        // Credentials that have not expired yet outlast a short outage of their source.
        let fetched = provider.provide_credentials().await;
        let credentials = fetched.or_else(|error| valid.map(|(old, _)| old).ok_or(error))?;
        cache.last = Some((credentials.clone(), Instant::now()));
        Ok(credentials)
    }
}

impl ProvideCredentials for CachedCredentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.get())
    }
}

impl fmt::Debug for CachedCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CachedCredentials")
    }
}

/// Returns the paths of the shared credentials file and the config file, as the SDK finds them.
pub fn credential_files() -> Vec<PathBuf> {
    let files = [
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        ("AWS_CONFIG_FILE", "~/.aws/config"),
    ];
    let locate = |(variable, usual): (&str, &str)| {
        let path = std::env::var_os(variable).unwrap_or_else(|| usual.into());
        match Path::new(&path).strip_prefix("~") {
            Ok(rest) => Some(dirs::home_dir()?.join(rest)),
            Err(_) => Some(PathBuf::from(&path)),
        }
    };
    files.into_iter().filter_map(locate).collect()
}
