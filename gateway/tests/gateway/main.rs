//! A real gateway, its workers and the SDK, over loopback. `FARWARP_TEST_DEVICE` picks the device.

mod cache;
mod commands;
mod compiler;
#[cfg(target_os = "linux")]
mod confinement;
mod crowd;
mod cuts;
mod door;
mod endings;
mod limits;
mod nginx;
mod operator;
mod quotas;
mod support;
mod tls;
mod wire;
