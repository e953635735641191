//! What goes into and comes out of each replay.
//!
//! An upload or download node copies from or to a buffer of the graph's own. Each replay fills the
//! first kind before its launch and reads the second after it, all in stream order.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

use super::Node;
use crate::bytes::{self, HostBytes};
use crate::call::Call;
use crate::driver::{DeviceRepr, HostSlice, read_vec};
use crate::error::{ErrorKind, Result};
use crate::pending::Pending;
use crate::queue::Span;
use crate::session::Ticket;

#[derive(Default)]
pub(super) struct Ports {
    pub inputs: Vec<InputPort>,
    pub outputs: Vec<(Node, Span)>,
}

pub(super) struct InputPort {
    pub node: Node,
    pub staging: Span,
    pub was_fed: AtomicBool,
}

impl Ports {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.outputs.is_empty()
    }
}

/// An upload node, which takes fresh values at each replay.
#[derive(Debug)]
pub struct Input<T> {
    pub(super) node: Node,
    pub(super) element: PhantomData<fn(T)>,
}

/// A download node, which gives each replay's own values.
#[derive(Debug)]
pub struct Output<T> {
    pub(super) node: Node,
    pub(super) len: usize,
    pub(super) element: PhantomData<fn() -> T>,
}

/// The values for one [`Input`] in one replay.
#[derive(Clone, Copy)]
pub struct Feed<'a> {
    pub(super) node: Node,
    pub(super) bytes: HostBytes<'a>,
}

/// The downloads of one replay, which are on their way. Dropping it discards those not taken.
pub struct Outputs(pub(super) Vec<(Node, Ticket)>);

impl<T: DeviceRepr> Input<T> {
    /// The node, for others to depend on.
    pub fn node(&self) -> Node {
        self.node
    }

    /// Pairs it with values, as many as its buffer has. Local.
    pub fn with<'a>(&self, values: &'a (impl HostSlice<T> + ?Sized)) -> Feed<'a>
    where
        T: 'a,
    {
        Feed {
            node: self.node,
            bytes: bytes::of(values.host_values()),
        }
    }
}

impl<T> Output<T> {
    /// The node, for others to depend on.
    pub fn node(&self) -> Node {
        self.node
    }
}

impl Outputs {
    /// Takes this replay's download from that node. Local.
    #[track_caller]
    pub fn output<T: DeviceRepr>(&mut self, output: &Output<T>) -> Result<Pending<Vec<T>>> {
        let Some(at) = self.0.iter().position(|(node, _)| *node == output.node) else {
            let message = "the output belongs to another graph, or was taken already";
            return Err(Call::here(&"output").error(ErrorKind::InvalidGraph, message));
        };
        Ok(Pending::new(self.0.swap_remove(at).1, output.len, read_vec))
    }
}

impl fmt::Debug for Feed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Feed({} bytes for {:?})", self.bytes.len(), self.node)
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outputs({} left)", self.0.len())
    }
}
