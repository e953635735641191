//! The solver and its command line, through a real gateway.

use std::fs;
use std::io::Cursor;
use std::path::Path;
use std::process::{Command, Output};

use farwarp::driver::CudaContext;
use farwarp_fluid::{Cavity, Convergence, Field, Scheme, ghia, picture};
use farwarp_testkit::Gateway;

/// Gives the field and the round trips that it took.
fn simulate(scheme: Scheme, steps: u32, convergence: Convergence) -> (Field, u64) {
    let gpu = CudaContext::connect(Gateway::shared().url()).unwrap();
    let cavity = Cavity::new(gpu.default_stream(), scheme).unwrap();
    (0..steps).for_each(|_| cavity.step(convergence).unwrap());
    (cavity.field().unwrap(), gpu.counters().round_trips())
}

fn run(folder: &Path, args: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_farwarp-fluid"))
        .current_dir(folder)
        .env("FARWARP_URL", Gateway::shared().url())
        .env_remove("FARWARP_TOKEN")
        .args(args.split(' '))
        .output()
        .unwrap()
}

#[test]
fn the_steady_flow_matches_ghia_ghia_and_shin() {
    let scheme = Scheme::new(32, ghia::REYNOLDS).unwrap();
    let steps = (ghia::STEADY_TIME / scheme.time_step) as u32;
    let (field, _) = simulate(scheme, steps, Convergence::OnDevice);
    assert_eq!(field.flaw(), None);
    let errors = ghia::errors(&field);
    assert!(errors.iter().all(|&error| error < 0.02), "{errors:?}");
}

#[test]
fn both_patterns_give_the_same_bits_and_only_one_waits_for_each_pass() {
    for side in [4, 17, 24] {
        let scheme = Scheme::new(side, 100.0).unwrap();
        let (on_device, few) = simulate(scheme, 12, Convergence::OnDevice);
        let (readback, many) = simulate(scheme, 12, Convergence::Readback);
        assert_eq!(on_device.flaw(), None);
        assert_eq!(on_device.bits(), readback.bits());
        assert_eq!((on_device.steps, on_device.passes), (12, readback.passes));
        assert!(side == 4 || readback.passes > 12, "no second pass");
        assert_eq!((few, many), (1, u64::from(readback.passes) + 1));
    }
}

#[test]
fn a_field_that_leaks_or_is_no_number_has_a_flaw() {
    for speed in [1e-3, f32::NAN] {
        let mut velocity = vec![0.0; 32];
        velocity[6] = speed;
        let flaw = Field::new(4, velocity, &[0; 5]).flaw().unwrap();
        assert!(flaw.starts_with("cell (1, 1) leaks"), "{flaw}");
    }
}

#[test]
fn the_picture_is_warm_at_the_lid_and_dark_at_the_floor() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(folder.path(), "--side 16 --time 1 --json");
    assert!(output.status.success(), "{output:?}");
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["round_trips"], 1);

    let file = fs::read(folder.path().join("cavity.png")).unwrap();
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let side = picture::PIXELS as usize;
    let mut bytes = vec![0; side * side * 3];
    reader.next_frame(&mut bytes).unwrap();
    let red = |row: usize| bytes[(row * side + side / 2) * 3];
    assert!(red(0) > 200 && red(side - 1) < 50);
}

#[test]
fn bad_settings_are_named_and_leave_no_file() {
    let folder = tempfile::tempdir().unwrap();
    for (args, cause) in [
        ("--side 3", "4 to 2048 cells"),
        ("--reynolds -1", "at least 1"),
        ("--reynolds NaN", "at least 1"),
        ("--side 16 --reynolds 1000", "at least 40 cells"),
        ("--time 0", "makes 0 steps"),
        (
            "--picture missing/cavity.png",
            "cannot write missing/cavity.png",
        ),
    ] {
        let output = run(folder.path(), args);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(cause),
            "{args}: {message}"
        );
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
