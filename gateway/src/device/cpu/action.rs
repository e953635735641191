//! Units of device work, each run a slice at a time so that nothing holds up the rest.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_ptx_vm::{
    Fault, FaultKind, LaunchError, LaunchShape, Machine, Memory, MemoryError, Progress,
};
use parking_lot::MutexGuard;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::engine::{LAUNCH_FAILED, Shared};
use super::graph::{GraphRun, Plan};
use super::{CpuFunction, gemm};
use crate::device::{DeviceError, DeviceResult, Launch, Loop, Params, Work};

/// Kernels that can be under way at once. Further ones wait.
const MOST_KERNELS: usize = 32;

/// The time at which a stream passed one record of an event.
pub(super) type Mark = OnceLock<Instant>;

#[derive(Clone)]
pub(super) struct KernelCall {
    function: CpuFunction,
    shape: LaunchShape,
    params: Params,
}

impl KernelCall {
    pub fn new(launch: &Launch<CpuFunction>) -> DeviceResult<Self> {
        let function = launch.kernel.function.clone();
        let shape = LaunchShape {
            grid: launch.shape.grid,
            block: launch.shape.block,
            dynamic_shared_bytes: launch.shape.shared_bytes,
            cooperative: launch.shape.cooperative,
        };
        function
            .kernel
            .check(&shape, launch.params.len())
            .map_err(invalid_launch)?;
        Ok(Self {
            function,
            shape,
            params: Params::from_slice(&launch.params),
        })
    }
}

#[derive(Clone)]
pub(super) enum Action {
    Kernel(KernelCall),
    Work(Work),
    Upload { staged: Range<usize>, address: u64 },
    Download { address: u64, staged: Range<usize> },
    Record { mark: Arc<Mark>, wakes_host: bool },
    Wait(Arc<Mark>),
    Graph(Arc<Plan>, Loop),
}

/// How far one action has come.
#[derive(Default)]
pub(super) struct State {
    machine: Option<Box<Machine>>,
    graph: Option<Box<GraphRun>>,
    tiles_done: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Finished,
    Advanced,
    /// Nothing can be done until that time, or until something else has advanced.
    Idle(Option<Instant>),
}

impl Action {
    pub fn once(plan: Arc<Plan>) -> Self {
        Self::Graph(
            plan,
            Loop {
                max_passes: 1,
                flag: None,
                passes: None,
            },
        )
    }

    pub fn advance(&self, state: &mut State, runner: &mut Runner<'_>) -> DeviceResult<Turn> {
        let memory = &mut *runner.memory;
        match self {
            Self::Kernel(call) => return runner.advance_kernel(call, &mut state.machine),
            Self::Graph(plan, repeat) => {
                return state
                    .graph
                    .get_or_insert_default()
                    .advance(plan, repeat, runner);
            }
            Self::Work(Work::Gemm(product)) => {
                let is_last = gemm::compute_tile(product, state.tiles_done, memory)?;
                state.tiles_done += 1;
                return Ok(if is_last {
                    Turn::Finished
                } else {
                    Turn::Advanced
                });
            }
            Self::Work(Work::Nothing) => {}
            &Self::Work(Work::Fill {
                address,
                count,
                value,
                width,
            }) => {
                fill(memory, address, count, &value.to_le_bytes()[..width.into()])
                    .map_err(bad_access)?;
            }
            &Self::Work(Work::Copy { from, to, len }) => {
                memory.copy(to, from, len).map_err(bad_access)?
            }
            Self::Upload { staged, address } => {
                memory
                    .write(*address, &runner.shared.staging.lock()[staged.clone()])
                    .map_err(bad_access)?;
            }
            Self::Download { address, staged } => {
                memory
                    .read(*address, &mut runner.shared.staging.lock()[staged.clone()])
                    .map_err(bad_access)?;
            }
            Self::Record { mark, wakes_host } => {
                mark.get_or_init(Instant::now);
                if *wakes_host {
                    runner.shared.wake_host();
                }
            }
            Self::Wait(mark) if mark.get().is_none() => return Ok(Turn::Idle(None)),
            Self::Wait(_) => {}
        }
        Ok(Turn::Finished)
    }
}

fn fill(memory: &mut Memory, address: u64, count: u64, element: &[u8]) -> Result<(), MemoryError> {
    let len = count * element.len() as u64;
    if element.iter().all(|&byte| byte == element[0]) {
        return memory.fill(address, len, element[0]);
    }
    let block = element.repeat(count.clamp(1, 16 << 10) as usize);
    (0..len).step_by(block.len()).try_for_each(|offset| {
        memory.write(
            address + offset,
            &block[..(len - offset).min(block.len() as u64) as usize],
        )
    })
}

/// What the device's thread runs actions with.
pub(super) struct Runner<'a> {
    shared: &'a Shared,
    pub memory: MutexGuard<'a, Memory>,
    /// Present if work is interleaved by a seed.
    rng: Option<Xoshiro256PlusPlus>,
    #[expect(
        clippy::vec_box,
        reason = "a machine moves in and out for every launch"
    )]
    spare_machines: Vec<Box<Machine>>,
    kernels_running: usize,
}

impl<'a> Runner<'a> {
    pub fn new(shared: &'a Shared, seed: Option<u64>) -> Self {
        let rng = seed.map(Xoshiro256PlusPlus::seed_from_u64);
        Self {
            shared,
            memory: shared.memory.lock(),
            rng,
            spare_machines: Vec::new(),
            kernels_running: 0,
        }
    }

    /// Work that starts as soon as it arrives runs in the order of arrival, and that would hide
    /// what a seed is meant to show. So a seeded device sometimes lets work pile up first.
    pub fn pause_before_work(&mut self) -> Option<Duration> {
        self.rng
            .as_mut()?
            .random_bool(0.5)
            .then_some(Duration::from_micros(200))
    }

    /// Gives a turn to one of some independent tasks, and takes it out if that finished it.
    pub fn advance_one<T>(
        &mut self,
        tasks: &mut VecDeque<T>,
        mut advance: impl FnMut(&mut T, &mut Self) -> DeviceResult<Turn>,
    ) -> DeviceResult<(Turn, Option<T>)> {
        // A seeded order mostly stays with a task, so that one can get far ahead of another.
        if let Some(rng) = self.rng.as_mut().filter(|_| tasks.len() > 1) {
            tasks.rotate_right(if rng.random_bool(0.5) {
                1
            } else {
                rng.random_range(0..tasks.len())
            });
        }
        let mut first_wake = None;
        for _ in 0..tasks.len() {
            let turn = advance(&mut tasks[0], self)?;
            if turn == Turn::Finished {
                return Ok((turn, tasks.pop_front()));
            }
            tasks.rotate_left(1);
            let Turn::Idle(wake) = turn else {
                return Ok((turn, None));
            };
            first_wake = first_wake.into_iter().chain(wake).min();
        }
        Ok((Turn::Idle(first_wake), None))
    }

    fn advance_kernel(
        &mut self,
        call: &KernelCall,
        running: &mut Option<Box<Machine>>,
    ) -> DeviceResult<Turn> {
        let machine = match running {
            Some(machine) => machine,
            None if self.kernels_running == MOST_KERNELS => return Ok(Turn::Idle(None)),
            None => {
                let mut machine = self.spare_machines.pop().unwrap_or_default();
                machine
                    .start(&call.function.kernel, call.shape, &call.params)
                    .map_err(invalid_launch)?;
                self.kernels_running += 1;
                running.insert(machine)
            }
        };
        let fuel = self.rng.as_mut().map_or(Machine::SLICE, |rng| {
            Machine::SLICE >> rng.random_range(0..12)
        });
        let progress = machine.resume(&mut self.memory, fuel);
        let text = machine.take_output();
        if !text.is_empty() {
            self.shared.print(&text);
        }
        Ok(match progress.map_err(kernel_fault)? {
            Progress::Paused => Turn::Advanced,
            Progress::Asleep(until) => Turn::Idle(Some(until)),
            Progress::Finished => {
                self.kernels_running -= 1;
                self.spare_machines.extend(running.take());
                Turn::Finished
            }
        })
    }
}

fn invalid_launch(error: LaunchError) -> DeviceError {
    DeviceError::new(Code::INVALID_LAUNCH, error.to_string())
}

/// The `CUresult` that a GPU gives for the same mistake.
fn driver_code(kind: &FaultKind) -> u32 {
    match kind {
        FaultKind::IllegalAddress(_) => 700,
        FaultKind::Assert(_) => 710,
        FaultKind::StackOverflow => 714,
        FaultKind::MisalignedAddress(_) => 716,
        FaultKind::InvalidTarget(_) => 718,
        FaultKind::Trap | FaultKind::Deadlock => LAUNCH_FAILED,
    }
}

fn kernel_fault(fault: Fault) -> DeviceError {
    DeviceError::fault(driver_code(&fault.kind), fault.to_string())
}

/// A fault in work that is no kernel.
pub(super) fn work_fault(kind: FaultKind) -> DeviceError {
    DeviceError::fault(driver_code(&kind), kind.to_string())
}

pub(super) fn bad_access(error: MemoryError) -> DeviceError {
    match error {
        MemoryError::OutOfMemory(_) => DeviceError::fault(LAUNCH_FAILED, error.to_string()),
        _ => work_fault(FaultKind::IllegalAddress(error.to_string())),
    }
}
