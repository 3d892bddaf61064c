//! Polls the query of a `[metrics.*]` table.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval, timeout};

use super::prometheus::Prometheus;
use super::query::{Measure, Query, Reading};
use super::{Event, EventSink, Origin};
use crate::model::{Clock, RecordedSample, Sample, Span};
use crate::policy::{Metric, MetricGoal, MetricQuery, Settings};

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// CloudWatch keeps points of one minute for 15 days, and Prometheus keeps as much by default.
const WEEKS_OF_HISTORY: i64 = 2;

pub struct Poller {
    settings: Arc<Settings>,
    metric: Metric,
    clock: Clock,
    /// The query is created on first use, and then kept so that its connections are reused.
    query: Option<Box<dyn Query>>,
}

impl Poller {
    /// Creates a poller for each metric query, except Kubernetes queries, which the platform answers.
    pub fn all(settings: &Arc<Settings>, clock: Clock) -> impl Iterator<Item = Poller> {
        let is_polled =
            |metric: &&Metric| !matches!(metric.query, None | Some(MetricQuery::Kubernetes(_)));
        let polled = settings.metrics.iter().filter(is_polled).cloned();
        polled.map(move |metric| Poller::new(settings.clone(), metric, clock))
    }

    pub fn new(settings: Arc<Settings>, metric: Metric, clock: Clock) -> Poller {
        Poller { settings, metric, clock, query: None }
    }

    pub fn link(&self) -> String {
        format!("metrics.{}", self.metric.name)
    }

    pub async fn run(mut self, sink: Arc<dyn EventSink>) {
        let (cluster, link) = (self.settings.name.clone(), self.link());
        let mut ticks =
            interval(self.clock.real(self.metric.interval).max(Duration::from_millis(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let state = async {
                let (sample, metric) = (self.sample().await?, self.metric.name.clone());
                let events = vec![(cluster.clone(), Event::Sample { metric, node: None, sample })];
                sink.deliver(Origin::Query, events).await.map_err(|rejection| rejection.message)
            };
            sink.link_state(&cluster, &link, state.await);
        }
    }

    pub async fn sample(&mut self) -> Result<Sample, String> {
        let late = |_| format!("no answer in {QUERY_TIMEOUT:?}");
        let Reading { value, age } = timeout(QUERY_TIMEOUT, self.read()).await.map_err(late)??;
        if !(value.is_finite() && value >= 0.0) {
            return Err(format!("the query gives {value}; a sample is a finite number, 0 or more"));
        }
        Ok(Sample { value: value.abs(), time: self.clock.now() - age })
    }

    /// Reads the last weeks of the metric, in order of time, if its source keeps them.
    pub async fn history(&self) -> Result<Vec<RecordedSample>, String> {
        if !matches!(
            self.metric.query,
            Some(MetricQuery::Prometheus(_) | MetricQuery::CloudWatch(_))
        ) {
            return Ok(Vec::new());
        }
        let (query, now, mut samples) = (self.connect().await?, self.clock.now(), Vec::new());
        // Prometheus gives at most 11,000 points for one query, so each week is read apart.
        for weeks_ago in (0..WEEKS_OF_HISTORY).rev() {
            let range = (now - Span::WEEK.times(weeks_ago + 1), now - Span::WEEK.times(weeks_ago));
            let nodes = match self.metric.goal {
                MetricGoal::Target(_) => Some(query.history(Measure::Nodes, range).await?),
                MetricGoal::PerNode(_) => None,
            };
            for (time, value) in query.history(Measure::Value, range).await? {
                let nodes = nodes
                    .as_ref()
                    .and_then(|nodes| nodes.get(&time))
                    .map_or(0, |it| it.round() as u32);
                if (0.0..=f64::MAX).contains(&value) {
                    samples.push(RecordedSample {
                        time,
                        name: self.metric.name.clone(),
                        value,
                        nodes,
                    });
                }
            }
        }
        let is_average = matches!(self.metric.goal, MetricGoal::Target(_));
        if is_average && !samples.is_empty() && samples.iter().all(|it| it.nodes == 0) {
            let remedy = match self.metric.query {
                Some(MetricQuery::Prometheus(_)) => "check `prometheus.nodes_query`",
                _ => "turn on the group's metric GroupInServiceInstances",
            };
            return Err(format!("the number of its nodes has no history; {remedy}"));
        }
        Ok(samples)
    }

    async fn read(&mut self) -> Result<Reading, String> {
        let query = match &self.query {
            Some(query) => query,
            None => self.query.insert(self.connect().await?),
        };
        query.read().await
    }

    async fn connect(&self) -> Result<Box<dyn Query>, String> {
        let Poller { settings, metric, .. } = self;
        Ok(match (&metric.query, &settings.kafka) {
            (Some(MetricQuery::Prometheus(query)), _) => {
                let prometheus = Prometheus::new(query)?;
                #[cfg(feature = "aws")]
                let prometheus =
                    if query.sigv4 { prometheus.signed(settings).await? } else { prometheus };
                Box::new(prometheus)
            }
            #[cfg(feature = "aws")]
            (Some(MetricQuery::CloudWatch(query)), _) => {
                Box::new(super::cloudwatch::CloudWatch::new(settings, query, metric.max_age).await?)
            }
            #[cfg(feature = "aws")]
            (Some(MetricQuery::SqsDepth(query)), _) => {
                Box::new(super::sqs::Depth::new(settings, query).await?)
            }
            #[cfg(feature = "kafka")]
            (Some(MetricQuery::KafkaLag(query)), Some(kafka)) => {
                let brokers = crate::net::kafka::Brokers::new(settings, kafka);
                Box::new(super::kafka::Lag::new(&brokers, query)?)
            }
            _ => return Err("this build cannot run the query".to_owned()),
        })
    }
}
