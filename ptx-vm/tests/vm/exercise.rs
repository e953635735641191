//! Puts untrusted text through the loader and the machine. The fuzz target shares this file.

use farwarp_ptx_vm::{LaunchShape, Machine, Memory, Module};

pub const HEADER: &str = ".version 9.0\n.target sm_90\n.address_size 64\n";

/// A module whose kernel `k` has this body, from line 5 on. It has registers named as nvcc names
/// them, and its one parameter is in `%rd0`.
pub fn kernel_around(body: &str) -> String {
    format!(
        "{HEADER}.entry k(.param .u64 out) {{ .reg .pred %p<999>; .reg .b16 %rs<999>; \
         .reg .b32 %r<999>; .reg .f32 %f<999>; .reg .b64 %rd<999>; .reg .f64 %fd<999>; \
         ld.param.u64 %rd0, [out];\n{body}\n}}"
    )
}

/// Returns whether the text loaded. Refusals and faults are fine; a panic is not.
pub fn load_and_run(text: &str) -> bool {
    let mut memory = Memory::default();
    let Ok(module) = Module::load(text, &mut memory) else {
        return false;
    };
    let buffer = Memory::MAPPABLE.start;
    memory.map(buffer, Memory::GRANULE).unwrap();
    let shape = LaunchShape {
        dynamic_shared_bytes: 256,
        cooperative: true,
        ..LaunchShape::linear(2, 40)
    };
    let mut machine = Machine::default();
    for kernel in module.kernels().iter().take(4) {
        let pointers = buffer.to_le_bytes().into_iter().cycle();
        let parameters: Vec<_> = pointers.take(kernel.parameter_bytes()).collect();
        if machine.start(kernel, shape, &parameters).is_ok() {
            let _ = machine.resume(&mut memory, 4000);
        }
    }
    true
}
