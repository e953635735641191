//! Packet mode on systems that have no network namespaces.

use std::io;
use std::sync::Arc;

use super::config::LinkConfig;
use super::meter::Meter;
use super::stream::{Dial, Report, Shared};

pub(super) enum Tunnel {}

pub(super) fn open(
    _: &LinkConfig,
    _: Dial,
    _: Report,
    _: &Arc<Meter>,
) -> io::Result<(Tunnel, Shared)> {
    let message = "packet mode needs Linux; leave out --packets";
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
