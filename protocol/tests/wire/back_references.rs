use farwarp_protocol::command::{Command, Launch, Notify};
use farwarp_protocol::limits::{HISTORY_COMMANDS, HISTORY_RECORD_BYTES};
use farwarp_protocol::{Decoder, Encoder, FunctionId, Queue, Site, StreamId, WireError};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn launch(function: u32) -> Launch {
    let (grid, block) = ([977, 1, 1], [512, 1, 1]);
    let (site, function) = (Site(function), FunctionId(function));
    Launch {
        site,
        queue: Queue(0),
        function,
        grid,
        block,
        shared_bytes: 0,
        cooperative: false,
    }
}

/// Sends the launches in messages of `per_message`, checks what arrives, and counts the bytes.
fn bytes_for(launches: &[(u32, Vec<u8>)], per_message: usize) -> usize {
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    let mut total = 0;
    for batch in launches.chunks(per_message) {
        let mut message = Vec::new();
        batch.iter().for_each(|(function, tail)| {
            encoder.push_launch(&mut message, &launch(*function), tail)
        });
        encoder.finish(&mut message);
        total += message.len();
        let mut body = &message[..];
        for (function, tail) in batch {
            assert_eq!(
                decoder.next(&mut body),
                Ok(Some((launch(*function).into(), &tail[..])))
            );
        }
        assert_eq!(decoder.next(&mut body), Ok(None));
    }
    total
}

#[test]
fn a_loop_costs_a_few_bytes_a_message() {
    for period in [1, 7, 1000] {
        let launches: Vec<_> = (0..100_000)
            .map(|index| (index % period, vec![1; 26]))
            .collect();
        let first_pass = 80 * period as usize;
        assert!(
            bytes_for(&launches, 2500) < first_pass + 40 * 12,
            "period {period}"
        );
    }
}

#[test]
fn a_loop_is_found_again_after_a_break() {
    let function = |index: u32| {
        if index % 30_001 == 30_000 {
            5000
        } else {
            index % 30_001 % 300
        }
    };
    let launches: Vec<_> = (0..300_000)
        .map(|index| (function(index), vec![1; 26]))
        .collect();
    assert!(bytes_for(&launches, 2500) < 80 * 300 + 10 * 2000);
}

#[test]
fn a_long_loop_is_found_after_many_commands_that_never_repeat() {
    let with_scalar = |scalar: u32| (0, [&[1; 22][..], &scalar.to_le_bytes()].concat());
    for period in [1, 13, 208, 1000, 4001] {
        let opening = (0..5000).map(|index| with_scalar(u32::MAX - index));
        let passes = (0..100_000).map(|index| with_scalar(index % period));
        let launches: Vec<_> = opening.chain(passes).collect();
        let patches = 5000 + period as usize + 500;
        assert!(bytes_for(&launches, 2500) < 8 * patches, "period {period}");
    }
}

#[test]
fn a_changing_scalar_costs_a_patch() {
    let tail = |index: u32| [&[1; 22][..], &index.to_le_bytes()].concat();
    let launches: Vec<_> = (0..10_000).map(|index| (index % 4, tail(index))).collect();
    assert!(bytes_for(&launches, 1000) < 7 * launches.len());
}

#[test]
fn any_mix_arrives_exactly_while_the_history_slides() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut launches: Vec<(u32, Vec<u8>)> = vec![(0, Vec::new())];
    while launches.len() < 5 * HISTORY_COMMANDS {
        let back = rng.random_range(1..=launches.len().min(2 * HISTORY_COMMANDS));
        let (function, mut tail) = launches[launches.len() - back].clone();
        match rng.random_range(0..8) {
            0 => {
                let near_limit = HISTORY_RECORD_BYTES - rng.random_range(0..100);
                let len = if rng.random_ratio(1, 30) {
                    near_limit
                } else {
                    rng.random_range(0..200)
                };
                launches.push((
                    rng.random_range(0..9),
                    (0..len).map(|_| rng.random()).collect(),
                ));
            }
            1..4 => {
                tail.iter_mut()
                    .filter(|_| rng.random_ratio(1, 9))
                    .for_each(|byte| *byte ^= 0x55);
                launches.push((function, tail));
            }
            _ => (0..rng.random_range(1..12))
                .for_each(|_| launches.push(launches[launches.len() - back].clone())),
        }
    }
    bytes_for(&launches, 333);
}

#[test]
fn a_change_to_any_field_of_a_looping_launch_arrives() {
    let changes: [fn(&mut Launch); 11] = [
        |launch| launch.site.0 += 1,
        |launch| launch.queue.0 += 1,
        |launch| launch.function.0 += 1,
        |launch| launch.grid[0] += 1,
        |launch| launch.grid[1] += 1,
        |launch| launch.grid[2] += 1,
        |launch| launch.block[0] += 1,
        |launch| launch.block[1] += 1,
        |launch| launch.block[2] += 1,
        |launch| launch.shared_bytes += 1,
        |launch| launch.cooperative = true,
    ];
    // A loop of repeats, and a loop of patches.
    for step in [0, 1u32] {
        let (mut encoder, mut message, mut sent) = (Encoder::default(), Vec::new(), Vec::new());
        for index in 0..11_000 {
            let (mut launch, args) = (launch(7), (index * step).to_le_bytes());
            if index % 500 == 499 {
                changes[index as usize / 500 % changes.len()](&mut launch);
            }
            encoder.push_launch(&mut message, &launch, &args);
            sent.push((launch, args));
        }
        encoder.finish(&mut message);
        let (mut decoder, mut body) = (Decoder::default(), &message[..]);
        for (launch, args) in sent {
            assert_eq!(
                decoder.next(&mut body),
                Ok(Some((launch.into(), &args[..])))
            );
        }
    }
}

#[test]
fn a_bad_reference_is_named() {
    let after_one_command = |reference: &[u8]| {
        let mut message = Vec::new();
        Encoder::default().push(
            &mut message,
            &Notify {
                stream: StreamId(0),
            },
            &[],
        );
        message.extend(reference);
        let (mut decoder, mut body) = (Decoder::default(), &message[..]);
        decoder.next(&mut body).unwrap();
        decoder
            .next(&mut body)
            .map(|command| command.map(|(command, _)| command))
    };
    assert_eq!(
        after_one_command(&[0, 2, 1]),
        Err(WireError::BeyondHistory {
            distance: 2,
            held: 1
        })
    );
    assert_eq!(
        after_one_command(&[0, 0, 1]),
        Err(WireError::BeyondHistory {
            distance: 0,
            held: 1
        })
    );
    assert_eq!(
        after_one_command(&[0, 1, 0]),
        Err(WireError::RepeatCount(0))
    );
    assert_eq!(
        after_one_command(&[1, 1, 1, 7, 9, 0]),
        Err(WireError::BadPatch)
    );
    assert_eq!(
        after_one_command(&[1, 1, 1, 0, 0, 0]),
        Err(WireError::BadPatch)
    );
    assert_eq!(
        after_one_command(&[0xff; 6]),
        Err(WireError::NumberTooLarge)
    );
    assert_eq!(
        after_one_command(&[22, 3, 0, 1, 2, 3]),
        Err(WireError::InvalidArchive("Notify"))
    );
    assert_eq!(
        after_one_command(&[120, 1, 1, 8, 9]),
        Ok(Some(Command::Unknown(120)))
    );
}
