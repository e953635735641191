//! netsim through real sockets and processes. Times are only ever checked for not being early.

mod exec;
mod experiment;
mod link;
#[cfg(target_os = "linux")]
mod packets;
mod probe;
mod proxy;
mod support;
mod sweep;
