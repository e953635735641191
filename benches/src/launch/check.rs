//! What the launch kernels must have produced, worked out on the host.

use crate::gpu::first_difference;

/// The entry points of kernels.cu, in the order of their numbers.
pub const KERNELS: [&str; 4] = ["scale", "shift", "mirror", "stretch"];

/// What tells one launch from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// An index into [`KERNELS`].
    pub kernel: usize,
    pub scalar: u32,
}

impl Call {
    fn fold(self, hash: u64) -> u64 {
        let token = (self.kernel as u64) << 32 | u64::from(self.scalar);
        let mixed = (hash ^ token).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mixed = mixed.wrapping_add(1);
        mixed ^ (mixed >> 29)
    }

    fn apply(self, input: f32) -> f32 {
        let scalar = self.scalar as f32;
        match self.kernel {
            0 => 1.23 * input,
            1 => input + scalar,
            2 => scalar - input,
            _ => scalar * input,
        }
    }
}

/// No element is zero, and the period is prime, so that a missed or misplaced one shows.
pub fn input(floats: u32) -> impl Iterator<Item = f32> {
    (0..floats).map(|index| 1.0 + (index % 65_521) as f32 / 64.0)
}

/// Says what is wrong, unless exactly `calls`, in order, gave this hash and output. The hash
/// comes as the bits of two floats.
pub fn flaw(calls: impl Iterator<Item = Call>, hash: &[f32], output: &[f32]) -> Option<String> {
    let (expected, last) = calls.fold((0, None), |(hash, _), call| (call.fold(hash), Some(call)));
    let found =
        (hash.iter().rev()).fold(0, |hash: u64, half| hash << 32 | u64::from(half.to_bits()));
    if found != expected {
        return Some(format!(
            "the hash is {found:016x}, not {expected:016x}: a launch was dropped, repeated or reordered"
        ));
    }
    let apply = |input| last.map_or(0.0, |call| call.apply(input));
    let expected = input(output.len() as u32).map(apply);
    first_difference(output, expected).map(|difference| format!("in the output, {difference}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::{Cpu, Gpu};
    use crate::launch::Rig;

    /// Runs `done` on the CPU device, and checks it against `meant`.
    fn verdict(done: &[Call], meant: &[Call], floats_done: u32) -> Option<String> {
        let (rig, mut jobs) = Rig::new(Cpu::open().unwrap(), 700, 1).unwrap();
        for &call in done {
            rig.launch_over(&mut jobs[0], call, floats_done).unwrap();
        }
        rig.gpu.finish_all().unwrap();
        jobs[0].launches = meant.len() as u64;
        rig.check(&jobs, |_, launch| meant[launch as usize])
            .unwrap()
    }

    #[test]
    fn a_dropped_repeated_reordered_or_partial_launch_shows() {
        let [a, b, c, d] = [0, 1, 2, 3].map(|kernel| Call { kernel, scalar: 7 });
        for last in [a, b, c, d] {
            assert_eq!(verdict(&[a, b, last], &[a, b, last], 700), None);
        }
        let other_scalar = Call { scalar: 8, ..b };
        for wrong in [
            &[a, c][..],
            &[a, b, b, c],
            &[b, a, c],
            &[a, other_scalar, c],
        ] {
            assert!(
                verdict(wrong, &[a, b, c], 700)
                    .unwrap()
                    .contains("the hash is")
            );
        }
        assert!(verdict(&[a, a], &[a, a, a], 700).is_some());
        assert!(
            verdict(&[a], &[a], 699)
                .unwrap()
                .contains("element 699 is 0")
        );
    }
}
