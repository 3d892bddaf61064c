//! Signs requests with SigV4, and makes the tokens with which Kafka clients sign in to Amazon MSK.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::header::HeaderValue;
use reqwest::{Method, Request, Url};

use super::{AwsError, load_config_or_in, with_causes};
use crate::policy::Settings;

/// AWS's own signers give a token this lifetime.
const MSK_TOKEN_LIFETIME: Duration = Duration::from_secs(900);

pub struct Signer {
    provider: Option<SharedCredentialsProvider>,
    region: String,
}

impl Signer {
    pub(super) fn new(config: &SdkConfig, region: &str) -> Signer {
        Signer { provider: config.credentials_provider(), region: region.to_owned() }
    }

    /// Signs for the region that is part of the host's name, or else for the configured region.
    pub async fn for_host(settings: &Settings, host: &str) -> Result<Signer, AwsError> {
        // Credentials are fetched in the configured region, and in the host's only if there is none.
        let of_host = region_in(host).map(|region| Region::new(region.to_owned()));
        let config = load_config_or_in(settings, of_host).await?;
        let configured = config.region().map_or("", |region| region.as_ref());
        Ok(Signer::new(&config, region_in(host).unwrap_or(configured)))
    }

    pub async fn sign(&self, request: &mut Request, service: &str) -> Result<(), AwsError> {
        let credentials = self.credentials().await?;
        self.add_signature(request, credentials, service, SigningSettings::default())
            .map_err(unsignable)
    }

    /// Returns a token and its expiry. The token is an encoded, presigned URL that nobody requests.
    pub async fn msk_token(&self) -> Result<(String, SystemTime), AwsError> {
        let credentials = self.credentials().await?;
        let end = SystemTime::now() + MSK_TOKEN_LIFETIME;
        let expiry = credentials.expiry().map_or(end, |expiry| expiry.min(end));
        let url = format!("https://kafka.{}.amazonaws.com/", self.region);
        let url = Url::parse_with_params(&url, [("Action", "kafka-cluster:Connect")]);
        let mut request = Request::new(Method::GET, url.map_err(|error| unsignable(error.into()))?);
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(MSK_TOKEN_LIFETIME);
        self.add_signature(&mut request, credentials, "kafka-cluster", settings)
            .map_err(unsignable)?;
        // MSK expects this parameter to be left out of the signature.
        let agent = concat!("headroomd/", env!("CARGO_PKG_VERSION"));
        request.url_mut().query_pairs_mut().append_pair("User-Agent", agent);
        Ok((BASE64_URL_SAFE_NO_PAD.encode(request.url().as_str()), expiry))
    }

    async fn credentials(&self) -> Result<Credentials, AwsError> {
        let provider = self.provider.as_ref().ok_or_else(|| AwsError::new("no AWS credentials"))?;
        let fetched = provider.provide_credentials().await;
        fetched
            .map_err(|error| AwsError::new(format!("no AWS credentials: {}", with_causes(&error))))
    }

    fn add_signature(
        &self,
        request: &mut Request,
        credentials: Credentials,
        service: &str,
        settings: SigningSettings,
    ) -> Result<(), Box<dyn Error>> {
        // A space is signed as `%20`, and not every service takes `+` for one.
        let query = request.url().query().map(|query| query.replace('+', "%20"));
        request.url_mut().set_query(query.as_deref());
        let identity = credentials.into();
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service)
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        let headers = request.headers().iter();
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.url().as_str(),
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
            SignableBody::Bytes(body),
        )?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        let (headers, pairs) = instructions.into_parts();
        for header in headers {
            let mut value = HeaderValue::from_str(header.value())?;
            value.set_sensitive(true);
            request.headers_mut().insert(header.name(), value);
        }
        for (name, value) in pairs {
            request.url_mut().query_pairs_mut().append_pair(name, &value);
        }
        Ok(())
    }
}

fn unsignable(error: Box<dyn Error>) -> AwsError {
    AwsError::new(format!("cannot sign the request: {error}"))
}

/// Finds the region in one of AWS's host names, where it is the last label before the domain.
fn region_in(host: &str) -> Option<&str> {
    let domains = [".vpce.amazonaws.", ".amazonaws.", ".api.aws"];
    let (name, _) = domains.into_iter().find_map(|domain| host.split_once(domain))?;
    let is_region =
        |label: &&str| label.contains('-') && label.ends_with(|c: char| c.is_ascii_digit());
    name.rsplit('.').next().filter(is_region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_taken_from_amazon_s_host_names_only() {
        for (host, region) in [
            ("b-1.shop-1.ab12cd.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            ("boot-ab12.c1.kafka-serverless.us-east-2.amazonaws.com:9098", Some("us-east-2")),
            ("b-1.shop.ab12cd.c2.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("aps-workspaces.us-gov-west-1.api.aws", Some("us-gov-west-1")),
            ("vpce-0a-b1.aps-workspaces.eu-north-1.vpce.amazonaws.com", Some("eu-north-1")),
            ("kafka-1.eu-west-1.elb.amazonaws.com:9098", None),
            ("kafka-1.example.com:9098", None),
        ] {
            assert_eq!(region_in(host), region, "{host}");
        }
    }
}
