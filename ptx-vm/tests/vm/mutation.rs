//! A short, seeded version of the `ptx` fuzz target.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::cases::MODULES;
use crate::exercise::{kernel_around, load_and_run};

const ODDITIES: &[&str] = &[
    "0",
    "-1",
    "31",
    "64",
    "4294967295",
    "0x8000000000000000",
    "0f7FC00000",
    "_",
    "!%p1",
    "%tid.x",
    "out",
    "{",
    "}",
    "é",
];

/// Words, and each mark between them. Modifiers are words of their own.
fn pieces(text: &str) -> Vec<&str> {
    let is_mark = |char: char| !char.is_alphanumeric() && !"%$_".contains(char);
    let split = |piece| str::split_at(piece, str::trim_end_matches(piece, is_mark).len());
    text.split_inclusive(is_mark)
        .flat_map(|piece| <[_; 2]>::from(split(piece)))
        .filter(|piece| !piece.is_empty())
        .collect()
}

/// Replaces a few words by others from `donors`, or by odd ones.
fn mutate(text: &str, donors: &[&str], rng: &mut Xoshiro256PlusPlus) -> String {
    let mut pieces = pieces(text);
    let words: Vec<_> = (0..pieces.len())
        .filter(|&at| pieces[at].len() > 1)
        .collect();
    for _ in 0..rng.random_range(1..3) {
        let from = if rng.random_bool(0.3) {
            ODDITIES
        } else {
            donors
        };
        pieces[*words.choose(rng).unwrap()] = from.choose(rng).unwrap();
    }
    pieces.concat()
}

fn words_of(text: &str) -> Vec<&str> {
    pieces(text)
        .into_iter()
        .filter(|piece| piece.len() > 1)
        .collect()
}

#[test]
fn mutated_instructions_never_panic() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let is_instruction =
        |line: &&str| line.starts_with('\t') && line.ends_with(';') && line.contains('%');
    let mut lines: Vec<_> = MODULES
        .iter()
        .flat_map(|ptx| ptx.lines())
        .filter(is_instruction)
        .collect();
    // One of each form, or the common ones would crowd out the rest.
    lines.sort_by_key(|line| line.split_whitespace().next());
    lines.dedup_by_key(|line| line.split_whitespace().next());
    let all = lines.concat();
    let donors = words_of(&all);
    let loads = |_: &u32| {
        let line = mutate(lines.choose(&mut rng).unwrap(), &donors, &mut rng);
        load_and_run(&kernel_around(&line))
    };
    let loaded = (0..30_000).filter(loads).count();
    assert!(loaded > 500, "only {loaded} reached the machine");
}

#[test]
fn mutated_and_truncated_modules_never_panic() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut loaded = 0;
    for ptx in MODULES {
        let donors = words_of(ptx);
        for _ in 0..25 {
            loaded += usize::from(load_and_run(&mutate(ptx, &donors, &mut rng)));
            load_and_run(&ptx[..rng.random_range(0..ptx.len())]);
        }
    }
    assert!(loaded > 5, "only {loaded} reached the machine");
}
