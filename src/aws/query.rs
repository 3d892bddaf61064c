//! Makes signed calls to the AWS services for which headroomd includes no SDK.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use backon::{ExponentialBuilder, Retryable};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::partition::locate;
use super::signer::Signer;
use super::{ATTEMPT_TIMEOUT, AwsError, CONNECT_TIMEOUT, with_causes, without_request};

const ERROR_CODE_HEADER: &str = "x-amzn-errortype";

#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// The service's name in variables such as `AWS_ENDPOINT_URL_EC2`.
    id: &'static str,
    /// The service's name in host names and signatures.
    host: &'static str,
    /// The service's name in IAM policies.
    permission: &'static str,
    version: &'static str,
}

impl Service {
    pub const EC2: Service =
        Service { id: "EC2", host: "ec2", permission: "ec2", version: "2016-11-15" };
    pub const CLOUDWATCH: Service = Service {
        id: "CloudWatch",
        host: "monitoring",
        permission: "cloudwatch",
        version: "2010-08-01",
    };
    pub const EKS: Service =
        Service { id: "EKS", host: "eks", permission: "eks", version: "2017-11-01" };
    pub const APPLICATION_AUTO_SCALING: Service = Service {
        id: "Application Auto Scaling",
        host: "application-autoscaling",
        permission: "application-autoscaling",
        version: "2016-02-06",
    };
    pub const ELB: Service = Service {
        id: "Elastic Load Balancing v2",
        host: "elasticloadbalancing",
        permission: "elasticloadbalancing",
        version: "2015-12-01",
    };
    const API_GATEWAY: Service =
        Service { id: "", host: "execute-api", permission: "execute-api", version: "" };
    pub const IAM: Service =
        Service { id: "IAM", host: "iam", permission: "iam", version: "2010-05-08" };
    pub const PRICING: Service =
        Service { id: "Pricing", host: "pricing", permission: "pricing", version: "2017-10-15" };
    pub const STS: Service =
        Service { id: "STS", host: "sts", permission: "sts", version: "2011-06-15" };
}

/// A client for signed calls. Its clones share one cache of credentials.
#[derive(Clone)]
pub struct QueryClient {
    config: Arc<SdkConfig>,
    http: reqwest::Client,
}

impl QueryClient {
    pub fn new(config: &SdkConfig) -> Result<QueryClient, AwsError> {
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ATTEMPT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(transport_error)?;
        Ok(QueryClient { config: Arc::new(config.clone()), http })
    }

    /// Posts a form in AWS's Query protocol. `Reply` maps the root element of the XML answer.
    pub async fn call<Reply: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        parameters: &[(String, String)],
    ) -> Result<Reply, AwsError> {
        let mut form = vec![("Action", action), ("Version", service.version)];
        form.extend(parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let request = || self.http.post(self.address(service).0).form(&form);
        self.read(service, action, request, |xml| quick_xml::de::from_str(xml)).await
    }

    /// Gets a JSON resource. Each segment of `path` is percent-encoded, so it may hold any text.
    pub async fn get<Reply: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        path: &[&str],
    ) -> Result<Reply, AwsError> {
        let mut url = reqwest::Url::parse(&self.address(service).0)
            .map_err(|error| AwsError::new(format!("the endpoint is not a URL: {error}")))?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = || self.http.get(url.clone());
        self.read(service, action, request, |json| serde_json::from_str(json)).await
    }

    /// Posts a request in AWS's JSON protocol. `target` is the prefix of the service's actions.
    pub async fn post<Reply: DeserializeOwned>(
        &self,
        service: Service,
        (target, action): (&str, &str),
        input: &serde_json::Value,
    ) -> Result<Reply, AwsError> {
        let request = || {
            (self.http.post(self.address(service).0))
                .header("content-type", "application/x-amz-json-1.1")
                .header("x-amz-target", format!("{target}.{action}"))
                .body(input.to_string())
        };
        self.read(service, action, request, |json| serde_json::from_str(json)).await
    }

    async fn read<Reply, Unreadable: Display>(
        &self,
        service: Service,
        action: &str,
        request: impl Fn() -> RequestBuilder,
        parse: impl Fn(&str) -> Result<Reply, Unreadable>,
    ) -> Result<Reply, AwsError> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200));
        let sent = (|| self.send(service, request())).retry(backoff.with_jitter());
        let text = sent.when(AwsError::is_throttled).await;
        let unreadable = |error| AwsError::new(format!("cannot read the answer: {error}"));
        text.and_then(|text| parse(&text).map_err(unreadable)).map_err(|error| AwsError {
            message: format!("{}:{action}: {error}", service.permission),
            ..error
        })
    }

    async fn send(&self, service: Service, request: RequestBuilder) -> Result<String, AwsError> {
        let response = self.execute(request, service, &self.address(service).1).await?;
        let (status, kind) =
            (response.status(), response.headers().get(ERROR_CODE_HEADER).cloned());
        let text = response.text().await.map_err(transport_error)?;
        if status.is_success() {
            return Ok(text);
        }
        let kind = kind.as_ref().and_then(|kind| kind.to_str().ok());
        Err(match Fault::of_xml(&text).or_else(|| Fault::of_json(kind, &text)) {
            Some(Fault { code, message }) => {
                let message = format!("{code}: {}", without_request(&message));
                AwsError { code: Some(code), message }
            }
            None => AwsError::new(format!("HTTP {status}")),
        })
    }

    /// Calls an API Gateway endpoint once, without retries. An error status is returned as `Ok`.
    pub async fn invoke(
        &self,
        region: &str,
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<(reqwest::StatusCode, String), AwsError> {
        let response = self.execute(request(&self.http), Service::API_GATEWAY, region).await?;
        Ok((response.status(), response.text().await.map_err(transport_error)?))
    }

    async fn execute(
        &self,
        request: RequestBuilder,
        service: Service,
        region: &str,
    ) -> Result<reqwest::Response, AwsError> {
        let mut request = request.build().map_err(transport_error)?;
        Signer::new(&self.config, region).sign(&mut request, service.host).await?;
        self.http.execute(request).await.map_err(transport_error)
    }

    /// Returns the service's URL, and the region that requests to it are signed for.
    pub fn address(&self, service: Service) -> (String, String) {
        let region = self.config.region().map_or("", |region| region.as_ref());
        let (host, region) = locate(service.host, region, self.config.use_fips() == Some(true));
        let usual = format!("https://{host}");
        (self.configured_endpoint(service).unwrap_or(usual), region.to_owned())
    }

    /// Like the SDK, prefers the policy's endpoint, then the service's own, then the global one.
    fn configured_endpoint(&self, service: Service) -> Option<String> {
        let common = self.config.endpoint_url().map(str::to_owned);
        if self.config.get_origin("endpoint_url").is_client_config() {
            return common;
        }
        let key = ServiceConfigKey::builder()
            .service_id(service.id)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url");
        let own = self.config.service_config().zip(key.build().ok());
        own.and_then(|(config, key)| config.load_config(key)).or(common)
    }
}

fn transport_error(error: reqwest::Error) -> AwsError {
    AwsError::new(with_causes(&error.without_url()))
}

/// Returns the message of an error that AWS sent as JSON.
pub fn message_in(body: &[u8]) -> Option<String> {
    let fault = Fault::of_json(Some(""), std::str::from_utf8(body).ok()?)?;
    Some(without_request(&fault.message).to_owned()).filter(|message| !message.is_empty())
}

/// EC2 wraps its error in an `Errors` element, and the other services do not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    error: Option<Fault>,
    errors: Option<Faults>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Faults {
    error: Vec<Fault>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fault {
    code: String,
    #[serde(default)]
    message: String,
}

impl Fault {
    fn of_xml(body: &str) -> Option<Fault> {
        let Failure { error, errors } = quick_xml::de::from_str(body).ok()?;
        error.or_else(|| errors?.error.into_iter().next())
    }

    /// `kind` is the error header. Text may precede the code up to a `#`, and follow it from a colon.
    fn of_json(kind: Option<&str>, body: &str) -> Option<Fault> {
        let body: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let message = ["message", "Message"].iter().find_map(|key| body.get(key)?.as_str());
        let kind = kind.or_else(|| body.get("__type")?.as_str())?;
        let code = kind.split(':').next()?.rsplit('#').next()?.to_owned();
        Some(Fault { code, message: message.unwrap_or_default().to_owned() })
    }
}
