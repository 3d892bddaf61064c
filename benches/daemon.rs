//! Measures the real binary on loopback, against the fake of ECS and librdkafka's mock cluster.
//!
//! Run it with `tests/run --shell cargo bench --bench daemon`. After `--`, the words `latency`,
//! `throughput`, `memory` and `flood` select parts. It fails if a goal is missed. The flood lasts
//! ten minutes, or `HEADROOMD_FLOOD_SECONDS`.

#[path = "daemon/flood.rs"]
mod flood;

#[allow(dead_code, unused_imports)]
#[path = "../tests/it"]
mod it {
    pub mod rig;
}

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use it::rig;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord};
use rig::aws::{FakeAws, Group, Needs, Service, World};
use rig::servers::Kafka;
use rig::{Daemon, TestClock, TestDir, wait_for};
use serde_json::json;

const NODES: u32 = 100;
const SERVICES: u32 = 20;
const TASKS_OF_A_SERVICE: u32 = 50;
const PARTITIONS: i32 = 8;
const STEADY_RATE: u32 = 1000;
/// How long the producer gathers a batch. Thousands of tiny batches swamp the mock.
const STEADY_LINGER_MS: &str = "100";
/// This is librdkafka's default.
const FLOOD_LINGER_MS: &str = "5";

const LATENCY_EVENTS: u32 = 200;
const LATENCY_GOAL: Duration = Duration::from_millis(250);
const FLOOD_SAMPLES: u64 = 3_000_000;
/// How far the producer may get ahead. The mock keeps only 5 MB, or 63,000 samples, per partition.
const FLOOD_LEAD: u64 = 60_000;
const FLOOD_TIMEOUT: Duration = Duration::from_secs(120);
const THROUGHPUT_GOAL: f64 = 100_000.0;
const MEMORY_TIME: Duration = Duration::from_secs(60);
const MEMORY_GOAL_MB: f64 = 50.0;

/// A daemon that drives a settled cluster, and reads a topic.
struct Bench {
    daemon: Daemon,
    cloud: FakeAws,
    producer: BaseProducer,
    /// One metric sample for each node.
    samples: Vec<String>,
    _dir: TestDir,
}

impl Bench {
    fn start(kafka: &Kafka, linger_ms: &str) -> Bench {
        Bench::start_with(kafka, linger_ms, |_| "")
    }

    /// `extend` adds resources to the fake cloud, and returns the policy lines for them.
    fn start_with(kafka: &Kafka, linger_ms: &str, extend: fn(&mut World) -> &'static str) -> Bench {
        let cloud = FakeAws::start(TestClock::wall());
        cloud.world().add_group("general", Group { max: 1000, ..Group::of(NODES) });
        for service in 0..SERVICES {
            let needs = Needs { cpu: 200, memory: 512, ..Needs::default() };
            cloud.world().add_service(
                &format!("service-{service}"),
                needs,
                Service::of(TASKS_OF_A_SERVICE),
            );
        }
        kafka.cluster.create_topic("samples", PARTITIONS, 1).unwrap();
        let more = extend(&mut cloud.world());
        let rest = format!(
            "{more}\npools.general = {{ instance_type = 'm5.large', max_nodes = 1000 }}\n\
             metrics.cpu = {{ target = 70, percent = 99, pool = 'general' }}\n\
             metrics.queue = {{ per_node = 1, pool = 'general' }}\n\
             kafka = {{ brokers = '{}', topics = ['samples'] }}",
            kafka.brokers()
        );
        let dir = TestDir::with_policy(&cloud.policy("drive", &rest));
        let daemon = dir.start(&cloud.clock, &[]);
        let mut config = ClientConfig::new();
        config.set("linger.ms", linger_ms);
        config
            .set("bootstrap.servers", kafka.brokers())
            .set("queue.buffering.max.messages", FLOOD_LEAD.to_string());
        let sample = |node| {
            json!({"cluster": "shop", "name": "cpu", "node": node, "value": 63.5}).to_string()
        };
        let samples = cloud.world().members("general").into_iter().map(sample).collect();
        let bench = Bench { daemon, cloud, producer: config.create().unwrap(), samples, _dir: dir };

        bench.produce(0..1);
        bench.wait_until_consumed(1);
        wait_for("the first plan", || {
            let ready =
                bench.daemon.metric("pool_nodes", &[("pool", "general"), ("state", "ready")]);
            (ready == Some(NODES.into())).then_some(()).ok_or(format!("{ready:?} nodes"))
        });
        bench
    }

    /// Sends the samples with these numbers, spread over the nodes and the partitions.
    fn produce(&self, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let sample = &self.samples[number as usize % self.samples.len()];
            self.send(sample, (number % PARTITIONS as u64) as i32);
        }
        // Delivery reports hold their place in the producer's queue until they are polled.
        self.producer.poll(Duration::ZERO);
    }

    fn send(&self, body: &str, partition: i32) {
        let record = || BaseRecord::<(), str>::to("samples").payload(body).partition(partition);
        while self.producer.send(record()).is_err() {
            self.producer.poll(Duration::from_millis(1));
        }
    }

    /// Sends samples at a steady rate until `is_done`, and returns how many it sent.
    fn produce_steadily(&self, is_done: impl Fn() -> bool) -> u64 {
        let (began, mut sent) = (Instant::now(), 0);
        while !is_done() {
            let due = (began.elapsed().as_secs_f64() * f64::from(STEADY_RATE)) as u64;
            self.produce(sent..due);
            sent = due;
            thread::sleep(Duration::from_millis(1));
        }
        sent
    }

    fn consumed(&self) -> u64 {
        self.daemon.metric("events_total", &[("source", "kafka")]).unwrap_or(0.0) as u64
    }

    fn wait_until_consumed(&self, produced: u64) {
        wait_for(&format!("{produced} samples, and no more"), || {
            self.producer.poll(Duration::ZERO);
            Some(self.consumed()).filter(|&consumed| consumed != produced).map_or(Ok(()), Err)
        });
    }

    /// Measures the time from just before `send` until the cloud is asked for that many nodes.
    fn time_to_call(&self, nodes: u32, send: impl Fn(&serde_json::Value)) -> Duration {
        self.cloud.world().calls.clear();
        let began = Instant::now();
        send(&json!({"cluster": "shop", "name": "queue", "value": nodes}));
        self.cloud.time_of_resize(nodes) - began
    }
}

fn latency(kafka: &Kafka, way: &str, send: impl Fn(&Bench, &serde_json::Value)) -> bool {
    let (bench, is_done) = (Bench::start(kafka, STEADY_LINGER_MS), AtomicBool::new(false));
    let mut random = fastrand::Rng::with_seed(1);
    let mut times: Vec<Duration> = thread::scope(|scope| {
        scope.spawn(|| bench.produce_steadily(|| is_done.load(Ordering::Relaxed)));
        let times = (1..=LATENCY_EVENTS).map(|event| {
            thread::sleep(Duration::from_millis(random.u64(0..60)));
            bench.time_to_call(NODES + event, |sample| send(&bench, sample))
        });
        let times = times.collect();
        is_done.store(true, Ordering::Relaxed);
        times
    });
    times.sort();
    let [median, p99, most] =
        [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!("event to cloud call, by {way}: median {median:.0?}, p99 {p99:.0?}, most {most:.0?}");
    p99 < LATENCY_GOAL
}

fn throughput(kafka: &Kafka) -> bool {
    let bench = Bench::start(kafka, FLOOD_LINGER_MS);
    let (began, before, mut sent) = (Instant::now(), bench.consumed(), 0);
    while sent < FLOOD_SAMPLES {
        assert!(began.elapsed() < FLOOD_TIMEOUT, "{sent} produced, {} consumed", bench.consumed());
        let allowed = (bench.consumed() - before + FLOOD_LEAD).min(FLOOD_SAMPLES);
        bench.produce(sent..allowed);
        sent = allowed;
        bench.producer.poll(Duration::from_millis(10));
    }
    bench.wait_until_consumed(before + sent);
    let rate = sent as f64 / began.elapsed().as_secs_f64();
    thread::sleep(Duration::from_secs(1));
    let consumed = bench.consumed() - before;
    println!(
        "Kafka: {rate:.0} samples a second; {sent} produced, {consumed} consumed; peak {:.1} MB",
        bench.daemon.peak_mb()
    );
    rate >= THROUGHPUT_GOAL && consumed == sent
}

fn memory(kafka: &Kafka) -> bool {
    let objective = |_: &mut World| "objective = { start_within = '30s', percent = 99 }";
    let bench = Bench::start_with(kafka, STEADY_LINGER_MS, objective);
    let (began, before) = (Instant::now(), bench.consumed());
    let sent = bench.produce_steadily(|| began.elapsed() >= MEMORY_TIME);
    bench.wait_until_consumed(before + sent);
    let peak = bench.daemon.peak_mb();
    println!(
        "memory: peak {peak:.1} MB resident, with {NODES} nodes and {sent} samples in {MEMORY_TIME:?}"
    );
    peak < MEMORY_GOAL_MB
}

/// A part of the benchmark prints its figures, and returns whether they meet the goal.
type Part = fn(&Kafka) -> bool;

fn main() -> ExitCode {
    let picked: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, Part); 5] = [
        ("latency", |kafka| latency(kafka, "HTTP", |bench, sample| bench.daemon.send(sample))),
        ("latency", |kafka| latency(kafka, "Kafka", |_, sample| kafka.send("samples", sample))),
        ("throughput", throughput),
        ("memory", memory),
        ("flood", flood::run),
    ];
    let mut code = ExitCode::SUCCESS;
    for (name, meets_its_goal) in parts {
        if (picked.is_empty() || picked.iter().any(|word| word == name))
            && !meets_its_goal(&Kafka::start(&[]))
        {
            println!("{name}: the goal is missed");
            code = ExitCode::FAILURE;
        }
    }
    code
}
