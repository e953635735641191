//! The SDK against a real gateway and worker, on the device that `FARWARP_TEST_DEVICE` names.

mod buffers;
mod capture;
mod compiler;
mod cublas;
mod errors;
mod faults;
mod graphs;
mod handles;
mod laziness;
mod lifecycle;
mod modules;
mod ordering;
mod pool;
mod porting;
mod random;
mod resources;
mod spinning;
mod steering;
mod support;
mod uploads;
