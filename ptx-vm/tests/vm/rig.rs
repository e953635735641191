//! A machine with one module and two mapped buffers.

use farwarp_ptx_vm::{Fault, LaunchShape, Machine, Memory, Module, Progress};

pub const INPUT: u64 = Memory::MAPPABLE.start;
pub const OUTPUT: u64 = INPUT + 2 * Memory::GRANULE;

pub struct Rig {
    pub memory: Memory,
    pub module: Module,
    pub machine: Machine,
}

impl Rig {
    pub fn new(ptx: &str) -> Self {
        let mut memory = Memory::default();
        for buffer in [INPUT, OUTPUT] {
            memory.map(buffer, Memory::GRANULE).unwrap();
        }
        let module = Module::load(ptx, &mut memory).unwrap_or_else(|error| panic!("{error}"));
        Self {
            memory,
            module,
            machine: Machine::default(),
        }
    }

    /// Passes as much of `parameters` as the kernel takes.
    pub fn start(&mut self, kernel: &str, shape: LaunchShape, parameters: &[u8]) {
        let kernel = self.module.kernel(kernel).unwrap();
        self.machine
            .start(kernel, shape, &parameters[..kernel.parameter_bytes()])
            .unwrap();
    }

    pub fn run_with(
        &mut self,
        kernel: &str,
        shape: LaunchShape,
        parameters: &[u8],
        fuel: u32,
    ) -> Result<(), Fault> {
        self.start(kernel, shape, parameters);
        while self.machine.resume(&mut self.memory, fuel)? != Progress::Finished {}
        Ok(())
    }

    /// Runs a kernel that takes the output's address, or nothing.
    pub fn run(&mut self, kernel: &str, shape: LaunchShape) -> Result<(), Fault> {
        self.run_with(kernel, shape, &OUTPUT.to_le_bytes(), Machine::SLICE)
    }

    /// Runs instructions in one block, with the output's address in `%rd0`.
    pub fn run_body(body: &str, threads: u32) -> Result<Vec<u64>, Fault> {
        let mut rig = Self::new(&crate::exercise::kernel_around(body));
        rig.run("k", LaunchShape::linear(1, threads))
            .map(|()| rig.output(1))
    }

    pub fn output(&self, cells: usize) -> Vec<u64> {
        let mut output = vec![0; cells];
        self.memory
            .read(OUTPUT, bytemuck::cast_slice_mut(&mut output))
            .unwrap();
        output
    }
}
