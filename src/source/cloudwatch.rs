//! The latest data point of a CloudWatch metric.

use serde::Deserialize;

use super::poll::{Query, Reading};
use crate::aws::{self, QueryClient, Service};
use crate::model::{Clock, Span, Time};
use crate::policy::{CloudWatchQuery, Settings};

pub struct CloudWatch {
    client: QueryClient,
    query: CloudWatchQuery,
    period: Span,
    max_age: Span,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    get_metric_data_result: Results,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Results {
    metric_data_results: Option<List<Series>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Series {
    status_code: Option<String>,
    timestamps: Option<List<String>>,
    values: Option<List<f64>>,
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(default = "Vec::new")]
    member: Vec<T>,
}

fn members<T>(list: Option<List<T>>) -> impl Iterator<Item = T> {
    list.into_iter().flat_map(|list| list.member)
}

impl CloudWatch {
    pub async fn new(
        settings: &Settings,
        query: &CloudWatchQuery,
        max_age: Span,
    ) -> Result<CloudWatch, String> {
        let config = aws::load_config(&settings.platform).await.map_err(|error| error.message)?;
        Ok(CloudWatch {
            client: QueryClient::new(&config).map_err(|error| error.message)?,
            query: query.clone(),
            period: query.period.unwrap_or(Span::minutes(1)).max(Span::seconds(1)),
            max_age,
        })
    }

    fn parameters(&self, now: Time) -> Vec<(String, String)> {
        let statistic = self.query.statistic.as_deref().unwrap_or("Average");
        let period_start =
            |time: Time| time - Span::from_millis(time.millis().rem_euclid(self.period.millis()));
        // A total over a period that is still running would be too low.
        let is_total = matches!(statistic, "Sum" | "SampleCount");
        let end = period_start(now) + if is_total { Span::ZERO } else { self.period };
        let start = period_start(now - self.max_age - self.period);

        let mut parameters = vec![
            ("StartTime".to_owned(), start.to_string()),
            ("EndTime".to_owned(), end.to_string()),
            ("ScanBy".to_owned(), "TimestampDescending".to_owned()),
        ];
        let mut add = |key: &str, value: &str| {
            parameters.push((format!("MetricDataQueries.member.1.{key}"), value.to_owned()));
        };
        add("Id", "metric");
        add("MetricStat.Stat", statistic);
        add("MetricStat.Period", &(self.period.millis() / 1000).to_string());
        add("MetricStat.Metric.Namespace", &self.query.namespace);
        add("MetricStat.Metric.MetricName", &self.query.name);
        for (number, (name, value)) in (1..).zip(&self.query.dimensions) {
            add(&format!("MetricStat.Metric.Dimensions.member.{number}.Name"), name);
            add(&format!("MetricStat.Metric.Dimensions.member.{number}.Value"), value);
        }
        parameters
    }
}

#[async_trait::async_trait]
impl Query for CloudWatch {
    async fn read(&self) -> Result<Reading, String> {
        // CloudWatch keeps the wall clock, whatever ours shows.
        let now = Clock::WALL.now();
        let parameters = self.parameters(now);
        let answer = self.client.call(Service::CLOUDWATCH, "GetMetricData", &parameters).await;
        let answer: Answer = answer.map_err(|error| error.message)?;
        let mut points = Vec::new();
        for series in members(answer.get_metric_data_result.metric_data_results) {
            if let Some(status @ ("Forbidden" | "InternalError")) = series.status_code.as_deref() {
                return Err(format!("cloudwatch:GetMetricData: {status}"));
            }
            for (time, value) in members(series.timestamps).zip(members(series.values)) {
                points.push((time.parse::<Time>()?, value));
            }
        }
        let (start, value) = points.into_iter().max_by_key(|&(time, _)| time).ok_or_else(|| {
            format!(
                "no data point in the last {}; check the namespace, the name and every dimension, \
                 or raise `max_age`",
                self.max_age
            )
        })?;
        // A point is dated by the start of its period, and speaks for all of it.
        Ok(Reading { value, age: (now - (start + self.period)).max(Span::ZERO) })
    }
}
