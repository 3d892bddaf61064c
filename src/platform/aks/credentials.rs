//! Signs in to Azure with a client secret, workload identity, a managed identity or the Azure CLI,
//! in that order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::time::OffsetDateTime;
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientSecretCredential,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tokio::sync::Mutex;

use super::policy::Keys;
use crate::model::error_chain;
use crate::platform::rest::Credential;
use crate::policy::read_secret;

const RENEWED_BEFORE: Duration = Duration::from_secs(300);
/// The next source is tried after this long, because outside Azure a request for a managed identity
/// gets no answer.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(5);

type Source = Arc<dyn TokenCredential>;

struct Chain {
    scope: String,
    /// Holds the sources and the current token. Once a source has issued a token, the others are
    /// dropped.
    state: Mutex<(Vec<Source>, Option<AccessToken>)>,
}

pub fn sign_in(keys: &Keys, scope: &str) -> Result<Arc<dyn Credential>, String> {
    let state = Mutex::new((sources(keys)?, None));
    Ok(Arc::new(Chain { scope: scope.to_owned(), state }))
}

fn sources(keys: &Keys) -> Result<Vec<Source>, String> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let unusable = |error: azure_core::Error| error_chain(&error);
    let tenant_id = keys.tenant_id.clone().or(variable("AZURE_TENANT_ID"));
    let client_id = keys.client_id.clone().or(variable("AZURE_CLIENT_ID"));
    let secret = match (&keys.client_secret_file, &keys.federated_token_file) {
        (Some(path), _) => Some(read_secret(path)?),
        // The SDK's own error would quote a token that was pasted in place of the file's name.
        (None, Some(path)) => read_secret(path).map(|_| None)?,
        // `AZURE_CLIENT_SECRET` belongs to `AZURE_CLIENT_ID`, so it is not used for another
        // application.
        (None, None) => {
            variable("AZURE_CLIENT_SECRET").filter(|_| client_id == variable("AZURE_CLIENT_ID"))
        }
    };
    if let Some(secret) = secret {
        let (tenant, client) = tenant_id.zip(client_id).ok_or(
            "a client secret needs platform.tenant_id and platform.client_id, or their variables",
        )?;
        let source = ClientSecretCredential::new(&tenant, client, secret.into(), None);
        return Ok(vec![source.map_err(unusable)?]);
    }
    let from_variable = variable("AZURE_FEDERATED_TOKEN_FILE").map(PathBuf::from);
    if let token_file_path @ Some(_) = keys.federated_token_file.clone().or(from_variable) {
        let options = WorkloadIdentityCredentialOptions {
            client_id,
            tenant_id,
            token_file_path,
            ..Default::default()
        };
        return Ok(vec![WorkloadIdentityCredential::new(Some(options)).map_err(unusable)?]);
    }
    let options = ManagedIdentityCredentialOptions {
        user_assigned_id: client_id.clone().map(UserAssignedId::ClientId),
        ..Default::default()
    };
    let managed = ManagedIdentityCredential::new(Some(options));
    // If a client ID is given, headroomd never falls back to the user who is signed in to the Azure
    // CLI.
    if client_id.is_some() {
        return Ok(vec![managed.map_err(unusable)?]);
    }
    let options = AzureCliCredentialOptions { tenant_id, ..Default::default() };
    let cli: Source = AzureCliCredential::new(Some(options)).map_err(unusable)?;
    Ok(managed.into_iter().map(|managed| managed as Source).chain([cli]).collect())
}

impl Chain {
    async fn token(&self) -> Result<AccessToken, String> {
        let (sources, token) = &mut *self.state.lock().await;
        let soon = OffsetDateTime::now_utc() + RENEWED_BEFORE;
        if let Some(fresh) = token.as_ref().filter(|token| token.expires_on > soon) {
            return Ok(fresh.clone());
        }
        let (scopes, mut refusals) = ([self.scope.as_str()], Vec::new());
        for (index, source) in sources.clone().into_iter().enumerate() {
            let is_last = index + 1 == sources.len();
            let timeout = if is_last { Duration::MAX } else { SOURCE_TIMEOUT };
            match tokio::time::timeout(timeout, source.get_token(&scopes, None)).await {
                Ok(Ok(issued)) => {
                    *sources = vec![source];
                    return Ok(token.insert(issued).clone());
                }
                Ok(Err(error)) => refusals.push(error_chain(&error)),
                Err(_) => refusals.push("no managed identity answers".to_owned()),
            }
        }
        Err(refusals.join("; "))
    }
}

#[async_trait::async_trait]
impl Credential for Chain {
    async fn headers(&self) -> Result<HeaderMap, String> {
        let bearer = format!("Bearer {}", self.token().await?.token.secret());
        let mut value = HeaderValue::try_from(bearer).map_err(|error| error.to_string())?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
    }
}
