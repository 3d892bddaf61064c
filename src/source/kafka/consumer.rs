//! Consumes a cluster's topics. A thread polls and decodes, and an async task delivers its batches.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::{mpsc, oneshot};

use super::dry_run::{DryRunFilter, DryRunRecorder};
use super::routing::Routing;
use super::start_position::StartPosition;
use crate::model::{Clock, Name};
use crate::net::kafka::{Brokers, Reader, blocking, group_of, partition_ids};
use crate::policy::{Kafka, Rotating, Settings};
use crate::source::decode::{Decoded, decode_each};
use crate::source::event::assign_command_ids;
use crate::source::queue::{Backoff, age, deliver_all};
use crate::source::{CloudEventHeaders, Context, Event, EventSink, Fault, Origin, Rejection};

const LINK: &str = "kafka";
/// A batch ends once it has this many messages or events.
const MAX_BATCH: usize = 2000;
/// This bounds how long the thread takes to notice that it should stop.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// This outlasts librdkafka's retry of a refused request, so that the link's state does not flap.
const REFUSAL_MEMORY: Duration = Duration::from_secs(30);
/// This is the time allowed for the last commit and for leaving the group.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

const DEFAULTS: &[(&str, &str)] = &[
    // `StartPosition` then moves a new group forward to the recent messages.
    ("auto.offset.reset", "earliest"),
    ("auto.commit.interval.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    // By default librdkafka prefetches 64 MB. A smaller queue must be refilled promptly.
    ("queued.max.messages.kbytes", "1024"),
    ("queued.min.messages", "10000"),
    ("max.partition.fetch.bytes", "262144"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
];

/// After a crash, Kafka waits this long before it reassigns the partitions. Under the newer `consumer`
/// group protocol the broker sets this timeout, and librdkafka refuses the setting.
const CLASSIC_SESSION: (&str, &str) = ("session.timeout.ms", "10000");

/// Decoded events, and a channel that confirms that they were handled.
type Batch = (Vec<(Name, Event)>, oneshot::Sender<()>);

pub async fn consume(
    settings: Arc<Settings>,
    kafka: Kafka,
    sink: Arc<dyn EventSink>,
    clock: Clock,
    replica: Option<String>,
) {
    // Each replica has its own group, so it gets every partition, whichever clusters it runs.
    let group = group_of(&settings) + &replica.map(|name| format!("-{name}")).unwrap_or_default();
    let brokers = Brokers::new(&settings, &kafka);
    let session = Arc::new(Session { settings, brokers, group, sink, clock });
    let mut backoff = Backoff::new();
    loop {
        let (batches, mut inbox) = mpsc::channel::<Batch>(1);
        let reading = session.clone();
        // Dropping this task closes `inbox`, which stops the thread. The runtime waits for the thread.
        let (ended, ()) = tokio::join!(blocking(move || reading.run(&batches)), async {
            while let Some((events, handled)) = inbox.recv().await {
                deliver_all(session.sink.as_ref(), Origin::Kafka, &events).await;
                let _ = handled.send(());
            }
        });
        session.sink.link_state(&session.settings.name, LINK, ended);
        backoff.wait().await;
    }
}

struct Session {
    settings: Arc<Settings>,
    brokers: Brokers,
    group: String,
    sink: Arc<dyn EventSink>,
    clock: Clock,
}

#[derive(Default)]
struct Pending {
    events: Vec<(Name, Event)>,
    topics: BTreeMap<Name, Topic>,
}

struct Topic {
    routing: Routing,
    /// The offset of the last message read from each partition.
    offsets: BTreeMap<i32, i64>,
}

/// What a consumer remembers from one poll to the next.
struct ReadState<'a, 'b> {
    start: StartPosition,
    dry_run: &'a mut DryRunFilter<'b>,
    /// librdkafka reports failures but not recoveries, so after a failure the brokers are probed.
    next_probe: Option<Instant>,
    /// The last error that a probe cannot detect, such as being refused entry to the group.
    refusal: Option<(Instant, String)>,
}

impl Session {
    fn run(&self, batches: &mpsc::Sender<Batch>) -> Result<(), String> {
        let group = self.group.clone();
        let readers = Reader::rotating(&self.brokers, move |brokers| member(brokers, &group))?;
        let mut filter = DryRunFilter::new(&self.settings, &self.brokers);
        let mut dry_run = DryRunRecorder::new(&self.settings, &self.brokers, &self.group);
        loop {
            let reader = readers.current();
            let ended = self.read(&reader, &readers, batches, &mut filter, &mut dry_run);
            if ended.is_ok() && !batches.is_closed() {
                // A secret was rotated. The old client commits and leaves before the new one joins.
                close(reader);
                continue;
            }
            if let Some(dry_run) = dry_run {
                dry_run.stop(&reader);
            }
            drop(readers);
            close(reader);
            return ended;
        }
    }

    /// Reads until the task is dropped, or until `readers` has a newer client.
    fn read(
        &self,
        reader: &Arc<Reader>,
        readers: &Rotating<Reader>,
        batches: &mpsc::Sender<Batch>,
        filter: &mut DryRunFilter<'_>,
        dry_run: &mut Option<DryRunRecorder<'_>>,
    ) -> Result<(), String> {
        let consumer = reader.client()?;
        let mut topics: Vec<&str> = self.brokers.kafka.topics.iter().map(String::as_str).collect();
        topics.sort_unstable();
        topics.dedup();
        consumer.subscribe(&topics).map_err(|error| reader.errors.explain(&error))?;
        let mut state = ReadState {
            next_probe: Some(Instant::now()),
            refusal: None,
            start: StartPosition::new(&self.settings, &self.brokers.kafka),
            dry_run: filter,
        };
        let mut awaits_cause = true;
        while !batches.is_closed() && Arc::ptr_eq(reader, &readers.current()) {
            let pending = self.poll(reader, &mut state)?;
            let has_commands =
                pending.events.iter().any(|(_, event)| matches!(event, Event::Command(_)));
            if !wait_until_handled(batches, pending.events) {
                break;
            }
            let stored = store_offsets(reader, &pending.topics)?;
            if let Some(dry_run) = dry_run {
                dry_run.note_handled(&stored, has_commands);
            }
            if state.next_probe.is_some_and(|due| due <= Instant::now()) {
                let link = self.probe(reader, &state);
                // Only a link's first failure is logged, and its cause comes with the next poll.
                if std::mem::take(&mut awaits_cause)
                    && link.is_err()
                    && !reader.errors.knows_a_cause()
                {
                    continue;
                }
                state.next_probe = link.is_err().then(|| Instant::now() + PROBE_INTERVAL);
                self.sink.link_state(&self.settings.name, LINK, link);
            }
        }
        Ok(())
    }

    /// Waits for one message, then adds the messages that have already been fetched.
    fn poll(&self, reader: &Reader, state: &mut ReadState<'_, '_>) -> Result<Pending, String> {
        let consumer = reader.client()?;
        let mut pending = Pending::default();
        let mut next = consumer.poll(POLL_TIMEOUT);
        let clusters = self.sink.clusters();
        let mut polled = 0;
        while let Some(outcome) = next {
            match outcome {
                Ok(message) => {
                    let is_old = state.start.is_too_old(consumer, &message);
                    if !is_old.map_err(|error| reader.errors.explain(&error))? {
                        self.take(&message, &clusters, state, &mut pending);
                    }
                }
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => {
                    return Err(reader.errors.explain(&error));
                }
                Err(error) => {
                    state.next_probe.get_or_insert_with(Instant::now);
                    if !probe_detects(&error) {
                        state.refusal = Some((Instant::now(), reader.errors.explain(&error)));
                    }
                }
            }
            polled += 1;
            let has_room = polled < MAX_BATCH && pending.events.len() < MAX_BATCH;
            next = if has_room { consumer.poll(Duration::ZERO) } else { None };
        }
        Ok(pending)
    }

    fn take(
        &self,
        message: &BorrowedMessage<'_>,
        clusters: &[Arc<Settings>],
        state: &mut ReadState<'_, '_>,
        pending: &mut Pending,
    ) {
        let (name, partition, offset) = (message.topic(), message.partition(), message.offset());
        let Topic { routing, offsets } = pending.topics.entry(name.into()).or_insert_with(|| {
            Topic { routing: Routing::of(name, &self.settings, clusters), offsets: BTreeMap::new() }
        });
        offsets.insert(partition, offset);
        // A record without a value is a tombstone, which deletes its key from a compacted topic.
        let Some(body) = message.payload() else { return };
        let context = Context {
            clusters,
            default_cluster: routing.default_cluster(),
            now: self.clock.now(),
            origin: Origin::Kafka,
            headers: &cloud_event_headers(message),
        };
        let sent = message.timestamp().to_millis();
        let Decoded { mut events, rejections } = decode_each(body, &context, age(sent));
        // A recreated topic restarts its offsets at zero, so the id also includes the time.
        let id = || format!("kafka:{name}/{partition}/{offset}@{}", sent.unwrap_or(0));
        assign_command_ids(events.iter_mut(), id);

        let reject = |fault, problem: &str| {
            let message = format!("{name}, partition {partition}, offset {offset}: {problem}");
            self.sink.rejected(Origin::Kafka, &Rejection::new(fault, message));
        };
        for rejection in rejections.iter().filter(|_| routing.handles_unrouted()) {
            reject(rejection.fault, &rejection.message);
        }
        for (cluster, event) in events.into_iter().filter(|(cluster, _)| routing.handles(cluster)) {
            let is_command = matches!(event, Event::Command(_));
            if is_command && !routing.takes_commands(&cluster) {
                let fix = "its [kafka] table must name the topic and set `commands = true`";
                let problem = format!("`{cluster}` takes no commands from here; {fix}");
                reject(Fault::Forbidden, &problem);
            } else if is_command && state.dry_run.was_for_dry_run(message, state.start.is_new_group)
            {
                let problem = "the command was sent during a dry run, and is not carried out; \
                               send it again if it is still wanted";
                reject(Fault::Conflict, problem);
            } else {
                pending.events.push((cluster, event));
            }
        }
    }

    fn probe(&self, reader: &Reader, state: &ReadState<'_, '_>) -> Result<(), String> {
        for topic in &self.brokers.kafka.topics {
            partition_ids(reader.client()?, topic, PROBE_TIMEOUT)
                .map_err(|error| format!("topic `{topic}`: {}", reader.errors.explain(&error)))?;
        }
        reader.errors.note_success();
        match &state.refusal {
            Some((at, problem)) if at.elapsed() < REFUSAL_MEMORY => Err(problem.clone()),
            _ => Ok(()),
        }
    }
}

/// Opens a consumer for a group, which it joins once it subscribes.
fn member(brokers: &Brokers, group: &str) -> Result<Reader, String> {
    // Only stored offsets are committed, and an offset is stored once its message is handled.
    let fixed = [
        ("group.id", group),
        ("enable.auto.commit", "true"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "false"),
    ];
    let protocol = brokers.kafka.settings.get("group.protocol");
    let is_classic = protocol.is_none_or(|it| !it.expose().eq_ignore_ascii_case("consumer"));
    let mut defaults = DEFAULTS.to_vec();
    defaults.extend(is_classic.then_some(CLASSIC_SESSION));
    Reader::open(brokers, &defaults, &fixed)
}

fn close(reader: Arc<Reader>) {
    if let Some(mut reader) = Arc::into_inner(reader) {
        reader.close(CLOSE_TIMEOUT);
    }
}

/// Returns false if the async task was dropped before it handled the events.
fn wait_until_handled(batches: &mpsc::Sender<Batch>, events: Vec<(Name, Event)>) -> bool {
    if events.is_empty() {
        return true;
    }
    let (handled, answer) = oneshot::channel();
    batches.blocking_send((events, handled)).is_ok() && answer.blocking_recv().is_ok()
}

fn probe_detects(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    let unreachable = [AllBrokersDown, BrokerTransportFailure, Resolve, OperationTimedOut];
    let refused = [Authentication, SSL, UnknownTopicOrPartition];
    let code = error.rdkafka_error_code();
    code.is_some_and(|code| unreachable.contains(&code) || refused.contains(&code))
}

fn store_offsets(
    reader: &Reader,
    topics: &BTreeMap<Name, Topic>,
) -> Result<TopicPartitionList, String> {
    let mut next = TopicPartitionList::new();
    for (name, topic) in topics {
        for (&partition, &offset) in &topic.offsets {
            next.add_partition_offset(name, partition, Offset::Offset(offset.saturating_add(1)))
                .map_err(|error| error.to_string())?;
        }
    }
    // This fails for a partition that moved to another member, which then rereads its messages.
    if next.count() > 0
        && let Err(error) = reader.client()?.store_offsets(&next)
    {
        tracing::debug!(%error, "offsets were not stored");
    }
    Ok(next)
}

/// The CloudEvents binding for Kafka writes `ce_id` where the HTTP binding writes `ce-id`.
fn cloud_event_headers(message: &BorrowedMessage<'_>) -> CloudEventHeaders {
    let Some(headers) = message.headers() else { return CloudEventHeaders::default() };
    let lookup = |name: &str| {
        let name = name.replace('-', "_");
        let value = headers.iter().find(|header| header.key == name)?.value?;
        Some(String::from_utf8_lossy(value).into_owned())
    };
    // rdkafka panics on a header name that is not UTF-8, and one record must not stop the consumer.
    catch_unwind(AssertUnwindSafe(|| CloudEventHeaders::from_lookup(lookup))).unwrap_or_default()
}
