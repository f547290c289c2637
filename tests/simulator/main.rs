//! Runs real workers over a fake network, in virtual time, and checks the guarantees of the life
//! cycle as it goes. A seed decides everything. See `docs/testing.md`.
//!
//! `SEEDS=N` or `SEEDS=FROM..TO` chooses the seeds, and `SEED=N` runs one with a trace.

/// Prints a line when one seed is being run.
macro_rules! trace {
    ($($line:tt)*) => {
        if log::max_level() == log::LevelFilter::Trace {
            println!($($line)*);
        }
    };
}

mod checks;
mod fabric;
mod faults;
mod frames;
mod gpu;
mod model;
mod network;
mod plan;
mod program;
mod promises;
mod sparse;
mod uct;
mod world;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{env, panic, thread};

use world::World;

thread_local! {
    /// While seeds are searched, a panic leaves its text here instead of printing it.
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Adds the core's log to the trace.
struct Tracer;

impl log::Log for Tracer {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        println!("  {}: {}", record.level(), record.args());
    }

    fn flush(&self) {}
}

fn number(text: &str) -> u64 {
    text.trim()
        .parse()
        .unwrap_or_else(|_| panic!("{text:?} is not a seed"))
}

/// By kind of failure: its lowest seed, that seed's message, and how many seeds had it.
type Failures = BTreeMap<String, (u64, String, u64)>;

/// Runs the seeds on every core, and counts their operations.
fn search(seeds: Range<u64>) -> (Failures, u64) {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| match PANIC.take() {
        Some(_) => PANIC.set(Some(info.to_string().replace('\n', " "))),
        None => usual(info),
    }));
    let (next, operations) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    let failures = Mutex::new(Failures::new());
    let work = || {
        PANIC.set(Some(String::new()));
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&seed| seed < seeds.end)
        {
            let outcome = panic::catch_unwind(|| {
                let mut world = World::new(seed);
                world.run();
                operations.fetch_add(world.ops.len() as u64, Relaxed);
            });
            if outcome.is_err() {
                let message = PANIC.replace(Some(String::new())).unwrap_or_default();
                let kind = message.split(": ").take(3).collect::<Vec<_>>().join(": ");
                let mut failures = failures.lock().unwrap();
                let known = failures.entry(kind).or_insert((u64::MAX, String::new(), 0));
                known.2 += 1;
                if seed < known.0 {
                    (known.0, known.1) = (seed, message);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    (failures.into_inner().unwrap(), operations.into_inner())
}

#[test]
fn every_seed_keeps_the_invariants() {
    if let Ok(seed) = env::var("SEED") {
        log::set_logger(&Tracer).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
        return World::new(number(&seed)).run();
    }
    let seeds = env::var("SEEDS").unwrap_or("10000".into());
    let (from, to) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let (seeds, start) = (number(from)..number(to), Instant::now());
    let (failures, operations) = search(seeds.clone());
    let mut failures: Vec<_> = failures.into_values().collect();
    failures.sort();
    for (seed, message, count) in &failures {
        println!("seed {seed} and {} more {message}", count - 1);
    }
    let failed: u64 = failures.iter().map(|failure| failure.2).sum();
    println!(
        "seeds {seeds:?}: {operations} operations, {failed} seeds failed, {:.1?}",
        start.elapsed()
    );
    if let Some((seed, ..)) = failures.first() {
        panic!("for a trace: make simulate SEED={seed}");
    }
}
