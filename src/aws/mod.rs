//! Loads AWS credentials and endpoints, and describes failed AWS calls.

mod credentials;
pub mod ec2;
mod partition;
mod query;
mod signer;

use std::error::Error;
use std::time::Duration;

use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::identity::IdentityCache;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_ecs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ecs::primitives::DateTime;
use futures_util::FutureExt;

pub use credentials::credential_files;
pub use query::{QueryClient, Service, message_in};
pub use signer::Signer;

use self::credentials::CachedCredentials;
use crate::model::{Time, error_chain};
use crate::policy::{AwsKeys, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout of one attempt must exceed the 20 seconds that an SQS long poll takes.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
const THROTTLING_CODES: &[&str] =
    &["Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException"];
const SERVER_FAULT_CODES: &[&str] =
    &["InternalError", "InternalFailure", "ServerException", "ServiceUnavailable", "Unavailable"];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct AwsError {
    /// The error code that AWS answered with, if it gave one.
    pub code: Option<String>,
    pub message: String,
}

impl AwsError {
    pub fn new(message: impl Into<String>) -> AwsError {
        AwsError { code: None, message: message.into() }
    }

    /// Returns the name of the failed call, which is the start of the message.
    pub fn call(&self) -> &str {
        self.message.split(": ").next().unwrap_or_default()
    }

    /// Whether the credentials are valid but lack a permission.
    pub fn is_denied(&self) -> bool {
        self.has_code(&["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"])
    }

    pub fn is_throttled(&self) -> bool {
        self.has_code(THROTTLING_CODES)
    }

    pub fn is_transient(&self) -> bool {
        self.code.is_none() || self.is_throttled() || self.has_code(SERVER_FAULT_CODES)
    }

    pub fn has_code(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }
}

/// Loads one cluster's region, endpoint and credentials. Credentials are fetched on first use.
pub async fn load_config(settings: &Settings) -> Result<SdkConfig, AwsError> {
    load_config_or_in(settings, None).await
}

/// Uses the region `fallback` if neither the policy nor the AWS settings name one.
async fn load_config_or_in(
    settings: &Settings,
    fallback: Option<Region>,
) -> Result<SdkConfig, AwsError> {
    let keys: AwsKeys = settings.platform.own.get();
    // On a platform that is not an AWS service, `endpoint` is that platform's API and not AWS's.
    let endpoint = settings.platform.endpoint.as_ref().filter(|_| settings.kind.uses_aws_endpoint);
    let endpoint = endpoint.map(|endpoint| endpoint.trim().to_owned());
    let config = load(&keys, endpoint.as_deref(), fallback.clone()).await?;
    let reload = move || {
        let (keys, endpoint, fallback) = (keys.clone(), endpoint.clone(), fallback.clone());
        async move { load(&keys, endpoint.as_deref(), fallback).await.ok()?.credentials_provider() }
            .boxed()
    };
    let credentials = CachedCredentials::new(config.credentials_provider(), Box::new(reload));
    let credentials = SharedCredentialsProvider::new(credentials.map_err(AwsError::new)?);
    // The SDK's own cache would keep rotated keys for another 15 minutes.
    let config = config.into_builder().identity_cache(IdentityCache::no_cache());
    Ok(config.credentials_provider(credentials).build())
}

async fn load(
    keys: &AwsKeys,
    endpoint: Option<&str>,
    fallback: Option<Region>,
) -> Result<SdkConfig, AwsError> {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_attempt_timeout(ATTEMPT_TIMEOUT);
    let mut loader =
        aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    let mut of_aws_settings = DefaultRegionChain::builder();
    if let Some(profile) = &keys.profile {
        loader = loader.profile_name(profile);
        of_aws_settings = of_aws_settings.profile_name(profile);
    }
    let of_policy = keys.region.as_ref().map(|region| Region::new(region.trim().to_owned()));
    let region = RegionProviderChain::first_try(of_policy).or_else(of_aws_settings.build());
    loader = loader.region(region.or_else(fallback));
    if let Some(endpoint) = endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let mut config = loader.load().await;
    let Some(region) = config.region().cloned() else {
        return Err(AwsError::new("no AWS region; set `region` under [platform], or AWS_REGION"));
    };
    if let Some(profile) = &keys.profile {
        // The default chain prefers keys in the environment, which would override the profile.
        let provider = ProfileFileCredentialsProvider::builder()
            .configure(&ProviderConfig::without_region().with_region(Some(region)))
            .profile_name(profile);
        config = with_credentials(config, SharedCredentialsProvider::new(provider.build()));
    }
    if let Some(role) = &keys.role_arn {
        let mut provider =
            AssumeRoleProvider::builder(role.trim()).session_name("headroomd").configure(&config);
        if let Some(id) = &keys.external_id {
            provider = provider.external_id(id);
        }
        config = with_credentials(config, SharedCredentialsProvider::new(provider.build().await));
    }
    Ok(config)
}

fn with_credentials(config: SdkConfig, provider: SharedCredentialsProvider) -> SdkConfig {
    config.into_builder().credentials_provider(provider).build()
}

/// Converts an SDK's error. `call` is the call's IAM action, such as `ecs:ListTasks`.
pub fn failed<E>(call: &str) -> impl Fn(SdkError<E>) -> AwsError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    move |error| {
        let cause = match (error.code(), error.raw_response()) {
            (Some(code), _) => {
                format!("{code}: {}", without_request(error.message().unwrap_or_default()))
            }
            (None, Some(answer)) if !answer.status().is_success() => {
                format!("HTTP {}", answer.status())
            }
            (None, _) => with_causes(&error),
        };
        AwsError { code: error.code().map(str::to_owned), message: format!("{call}: {cause}") }
    }
}

pub fn wall_time(time: Option<&DateTime>) -> Option<Time> {
    time?.to_millis().ok().map(Time::from_millis)
}

/// Converts a count from an SDK. A missing or negative count becomes zero.
pub fn count(number: impl Into<Option<i32>>) -> u32 {
    number.into().and_then(|number| u32::try_from(number).ok()).unwrap_or(0)
}

/// Describes an error with its causes, since the SDK's own text stops at "dispatch failure".
pub fn with_causes(error: &dyn Error) -> String {
    without_request(&error_chain(error)).to_owned()
}

/// Cuts off the request that AWS quotes after a wrong signature, as it holds the session token.
fn without_request(message: &str) -> &str {
    let said = message.split_once("The Canonical String").map_or(message, |(said, _)| said);
    // An SDK error prints the message with its line breaks escaped.
    said.trim_end().trim_end_matches(r"\n")
}
