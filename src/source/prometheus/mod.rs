//! Runs instant and range queries against the Prometheus HTTP API.

mod answer;

use reqwest::{Method, StatusCode};

use self::answer::{Answer, Data, only_number, points};
use super::query::{Measure, Points, Query, Reading};
#[cfg(feature = "aws")]
use crate::aws;
use crate::model::Time;
use crate::net::{Endpoint, bounded_body, describe};
use crate::policy::PrometheusQuery;
#[cfg(feature = "aws")]
use crate::policy::Settings;

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Prometheus {
    endpoint: Endpoint,
    range_endpoint: Endpoint,
    query: String,
    nodes_query: Option<String>,
    #[cfg(feature = "aws")]
    signer: Option<aws::Signer>,
}

impl Prometheus {
    pub fn new(query: &PrometheusQuery) -> Result<Prometheus, String> {
        let endpoint = |route: &str| {
            let mut endpoint = Endpoint::new(&query.url, query.token_file.as_deref())?;
            let path = format!("{}/api/v1/{route}", endpoint.url.path().trim_end_matches('/'));
            endpoint.url.set_path(&path);
            Ok::<Endpoint, String>(endpoint)
        };
        let (endpoint, range_endpoint) = (endpoint("query")?, endpoint("query_range")?);
        if query.sigv4 && (query.token_file.is_some() || !endpoint.url.username().is_empty()) {
            return Err("with `sigv4`, remove `token_file` and any user from `url`".to_owned());
        }
        Ok(Prometheus {
            endpoint,
            range_endpoint,
            query: query.query.clone(),
            nodes_query: query.nodes_query.clone(),
            #[cfg(feature = "aws")]
            signer: None,
        })
    }

    /// Signs each request with the cluster's AWS credentials.
    #[cfg(feature = "aws")]
    pub async fn signed(self, settings: &Settings) -> Result<Prometheus, String> {
        let host = self.endpoint.url.host_str().unwrap_or_default();
        let signer = aws::Signer::for_host(settings, host).await.map_err(|error| error.message)?;
        Ok(Prometheus { signer: Some(signer), ..self })
    }

    async fn ask(&self, endpoint: &Endpoint, parameters: &[(&str, &str)]) -> Result<Data, String> {
        let (client, request) = endpoint.request(Method::GET)?.query(parameters).build_split();
        #[cfg_attr(not(feature = "aws"), expect(unused_mut))]
        let mut request = request.map_err(describe)?;
        #[cfg(feature = "aws")]
        if let Some(signer) = &self.signer {
            signer.sign(&mut request, "aps").await.map_err(|error| error.message)?;
        }
        let response = client.execute(request).await.map_err(describe)?;
        let (status, is_amazon) =
            (response.status(), response.headers().contains_key("x-amzn-errortype"));
        let body = bounded_body(response, MAX_ANSWER_BYTES).await?;
        let body = body.ok_or("the answer is over 1 MiB; make the query give one number")?;
        match serde_json::from_slice(&body) {
            Ok(Answer::Success { data }) => Ok(data),
            Ok(Answer::Error { error }) => {
                Err(format!("Prometheus answered {status}: {error:.300}"))
            }
            #[cfg(feature = "aws")]
            Err(_) if status == StatusCode::FORBIDDEN && self.signer.is_some() => Err(format!(
                "AWS refused the query; check the region, and that the credentials allow \
                 aps:QueryMetrics ({:.300})",
                aws::message_in(&body).unwrap_or_else(|| status.to_string())
            )),
            Err(_) if status == StatusCode::FORBIDDEN && is_amazon => {
                Err("AWS refused the query, which is not signed; add `sigv4 = true`".to_owned())
            }
            Err(_) => Err(format!(
                "the server answered {status} with no query result; check the credentials, and \
                 that `url` is the address before /api/v1"
            )),
        }
    }
}

#[async_trait::async_trait]
impl Query for Prometheus {
    async fn read(&self) -> Result<Reading, String> {
        let data = self.ask(&self.endpoint, &[("query", &self.query)]).await?;
        only_number(&data).map(Reading::current)
    }

    async fn history(
        &self,
        measure: Measure,
        (start, end): (Time, Time),
    ) -> Result<Points, String> {
        let query = match (measure, &self.nodes_query) {
            (Measure::Value, _) => &self.query,
            (Measure::Nodes, Some(query)) => query,
            (Measure::Nodes, None) => {
                return Err("a `target` needs `prometheus.nodes_query`".to_owned());
            }
        };
        let (start, end) = (start.to_string(), end.to_string());
        let parameters =
            [("query", query.as_str()), ("start", &start), ("end", &end), ("step", "60")];
        points(self.ask(&self.range_endpoint, &parameters).await?)
    }
}
