//! Floods the daemon with samples over Kafka and HTTP, while tasks arrive that each need a node.

use std::thread;
use std::time::{Duration, Instant};

use super::rig::aws::{Group, Needs, Service, World};
use super::rig::servers::Kafka;
use super::rig::wait_for;
use super::{Bench, FLOOD_LEAD, FLOOD_LINGER_MS};

const HTTP_SENDERS: usize = 2;
/// This is Telegraf's default batch size.
const SAMPLES_IN_A_REQUEST: usize = 1000;
const SERVED_GOAL: Duration = Duration::from_secs(1);
/// Memory may grow by this factor over the second half of the run, in which the cluster keeps its size.
const GROWTH_GOAL: f64 = 1.05;

fn add_jobs_pool(world: &mut World) -> &'static str {
    world.add_group("jobs", Group { max: 1000, ..Group::of(1).queue_only() });
    let whole_node = Needs { cpu: 2048, memory: 4096, ..Needs::default() };
    world.add_service("jobs", whole_node, Service::of(1).on("jobs"));
    "pools.jobs = { instance_type = 'm5.large', max_nodes = 1000 }"
}

pub fn run(kafka: &Kafka) -> bool {
    let seconds = std::env::var("HEADROOMD_FLOOD_SECONDS").map_or(600, |set| set.parse().unwrap());
    let length = Duration::from_secs(seconds);
    let bench = &Bench::start_with(kafka, FLOOD_LINGER_MS, add_jobs_pool);
    let (began, before) = (Instant::now(), bench.consumed());
    let goes_on = &|| began.elapsed() < length;

    let (produced, posted, mut waits, anonymous) = thread::scope(|scope| {
        let producer = scope.spawn(|| produce(bench, before, goes_on));
        let senders = [(); HTTP_SENDERS].map(|()| scope.spawn(|| post(bench, goes_on)));
        let tasks = scope.spawn(|| {
            let nodes = (2..).take_while(|_| began.elapsed() < length / 2);
            nodes.map(|nodes| time_to_serve(bench, nodes)).collect::<Vec<_>>()
        });
        let mut anonymous = Vec::new();
        while goes_on() {
            anonymous.push(bench.daemon.anonymous_mb());
            thread::sleep(length / 200);
        }
        let posted: u64 = senders.map(|sender| sender.join().unwrap()).iter().sum();
        (producer.join().unwrap(), posted, tasks.join().unwrap(), anonymous)
    });
    bench.wait_until_consumed(before + produced);

    let tenths: Vec<f64> = (0..10)
        .map(|tenth| &anonymous[tenth * anonymous.len() / 10..(tenth + 1) * anonymous.len() / 10])
        .map(|part| part.iter().sum::<f64>() / part.len() as f64)
        .collect();
    waits.sort();
    let (median, most) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    let [by_kafka, by_http] = [produced, posted].map(|samples| samples / seconds);
    println!("flood: {by_kafka} samples a second by Kafka and {by_http} by HTTP, for {length:?}");
    println!(
        "flood: {} pending tasks served in: median {median:.0?}, most {most:.0?}",
        waits.len()
    );
    println!(
        "flood: mean anonymous MB in each tenth {tenths:.1?}, peak {:.1}",
        bench.daemon.peak_mb()
    );
    most < SERVED_GOAL && tenths[9] <= tenths[5] * GROWTH_GOAL
}

fn produce(bench: &Bench, before: u64, goes_on: &impl Fn() -> bool) -> u64 {
    let mut sent = 0;
    while goes_on() {
        let allowed = bench.consumed() - before + FLOOD_LEAD;
        bench.produce(sent..allowed);
        sent = allowed;
        bench.producer.poll(Duration::from_millis(10));
    }
    sent
}

fn post(bench: &Bench, goes_on: &impl Fn() -> bool) -> u64 {
    let samples = bench.samples.iter().cycle().take(SAMPLES_IN_A_REQUEST);
    let body = samples.map(String::as_str).collect::<Vec<_>>().join("\n");
    let (http, url) =
        (reqwest::blocking::Client::new(), format!("http://{}/v1/events", bench.daemon.address));
    let mut sent = 0;
    while goes_on() {
        http.post(&url).body(body.clone()).send().unwrap().error_for_status().unwrap();
        sent += SAMPLES_IN_A_REQUEST as u64;
    }
    sent
}

/// Measures the time from posting ECS's event for a waiting task until its node is requested.
fn time_to_serve(bench: &Bench, nodes: u32) -> Duration {
    let earlier = bench.cloud.world().tasks_of("jobs");
    bench.cloud.world().calls.clear();
    bench.cloud.world().service("jobs").desired = nodes;
    let event = wait_for("ECS to queue the task", || {
        let world = bench.cloud.world();
        let task = world.tasks_of("jobs").into_iter().find(|task| !earlier.contains(task));
        task.map(|task| world.task_event(&task)).ok_or("not yet")
    });
    let began = Instant::now();
    bench.daemon.send(&event);
    bench.cloud.time_of_resize(nodes).saturating_duration_since(began)
}
