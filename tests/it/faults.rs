//! Runs the whole control loop against a simulated cluster while faults are injected, and checks
//! its safety invariants after each write. A seed determines everything in a run.

mod batching;
mod bench;
mod brakes;
mod choosing;
mod cloud;
mod invariants;
mod kills;
mod market;
mod mistakes;
mod operator;
mod process;
mod run;
mod scenario;
mod stranding;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use run::Run;
use scenario::{FIRST_CHOOSING_SEED, Fault};
use strum::IntoEnumIterator;

const IN_EVERY_RUN: u64 = 300;
const CHOOSING_IN_EVERY_RUN: u64 = 100;

/// Counts how often each fault and each kind of write happened.
type Tally = BTreeMap<&'static str, u64>;

/// Returns `seeds`, unless `HEADROOMD_SEEDS` names others, like `17` or `100..200`.
fn chosen(seeds: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HEADROOMD_SEEDS") else { return seeds };
    let number = |text: &str| text.parse::<u64>().unwrap();
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn play(run: &mut Run) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(|| run.play())).unwrap_or_else(|_| Err("a panic".to_owned()))
}

fn play_on_every_core(seeds: &Range<u64>) -> Vec<(u64, Result<(), String>, Tally)> {
    let cores = thread::available_parallelism().unwrap().get();
    let play_seed = |seed| {
        let mut run = Run::new(seed, false);
        (seed, play(&mut run), run.tally)
    };
    thread::scope(|scope| {
        let share = |core| seeds.clone().skip(core).step_by(cores).map(play_seed);
        let players: Vec<_> =
            (0..cores).map(share).map(|it| scope.spawn(|| it.collect::<Vec<_>>())).collect();
        players.into_iter().flat_map(|player| player.join().unwrap()).collect()
    })
}

fn hold_on(seeds: Range<u64>) {
    let (seeds, mut tally, mut failures) = (chosen(seeds), Tally::new(), Vec::new());
    for (seed, outcome, counts) in play_on_every_core(&seeds) {
        failures.extend(outcome.err().map(|broken| (seed, broken)));
        counts.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    }
    if let Some(&(seed, _)) = failures.first() {
        let mut replay = Run::new(seed, true);
        _ = play(&mut replay);
        let each = failures.iter().map(|(seed, broken)| format!("seed {seed}: {broken}"));
        panic!("{}\n\n{}", replay.story(), each.collect::<Vec<_>>().join("\n"));
    }
    println!("seeds {seeds:?}: {tally:?}");
    if seeds.start >= FIRST_CHOOSING_SEED {
        let is_many = seeds.end - seeds.start >= CHOOSING_IN_EVERY_RUN;
        for what in ["purchase", "withdrawal", "terminate", "timeout", "crash", "mass_reclaim"] {
            assert!(!is_many || tally.contains_key(what), "no seed had {what}");
        }
    } else if seeds.end - seeds.start >= IN_EVERY_RUN {
        let writes = [
            "resize",
            "drain",
            "undrain",
            "terminate",
            "set",
            "scale-down",
            "wake-up",
            "overtaken",
        ];
        for what in Fault::iter().map(<&str>::from).chain(writes) {
            assert!(tally.contains_key(what), "no seed had {what}");
        }
    }
}

#[test]
fn the_promises_hold_on_hundreds_of_seeds() {
    hold_on(0..IN_EVERY_RUN);
}

#[test]
#[ignore = "tests/long runs it"]
fn the_promises_hold_on_ten_thousand_seeds() {
    hold_on(0..10_000);
}

#[test]
fn the_promises_hold_for_pools_that_choose() {
    hold_on(FIRST_CHOOSING_SEED..FIRST_CHOOSING_SEED + CHOOSING_IN_EVERY_RUN);
}

#[test]
#[ignore = "tests/long runs it"]
fn the_promises_hold_for_pools_that_choose_on_thousands_of_seeds() {
    hold_on(FIRST_CHOOSING_SEED..FIRST_CHOOSING_SEED + 2_000);
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed: u64| {
        let mut run = Run::new(seed, true);
        _ = play(&mut run);
        run.story()
    };
    for seed in (0..10).chain(FIRST_CHOOSING_SEED..FIRST_CHOOSING_SEED + 3) {
        assert_eq!(story(seed), story(seed));
    }
    assert_ne!(story(0), story(1));
}

#[test]
fn seeds_that_have_found_bugs_hold() {
    let of_faults =
        [437, 499, 537, 946, 2897, 3222, 3741, 6158, 6351, 14_580, 14_826, 14_962, 48_670];
    let of_wake_ups = [17_211, 17_687, 26_381, 31_147, 59_832, 63_462];
    let of_mistakes = [1100, 3636, 9188, 22_281, 28_342, 52_414, 64_347, 65_119];
    let of_spare_room = [18_731, 1_004_618, 1_005_995, 1_011_933, 1_013_393];
    let of_choosing = [1_000_155, 1_000_423, 1_003_858, 1_005_378, 1_008_109, 1_008_451];
    for seed in [&of_faults[..], &of_wake_ups, &of_mistakes, &of_spare_room, &of_choosing].concat()
    {
        assert_eq!(play(&mut Run::new(seed, false)), Ok(()), "seed {seed}");
    }
}
