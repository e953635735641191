//! Runs the real decoder and executor over a device that audits what reaches it.

pub(super) mod device;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use farwarp_protocol::command::{
    Command, CreateStream, LoadFunction, LoadModule, Map, ModuleData, Source,
};
use farwarp_protocol::{Code, Decoder, FunctionId, ModuleId, Site, StreamId};
use farwarp_transport::Role;

use super::executor::Executor;
use super::shared::Shared;
use super::{Host, Resource, Settings, Target};
use crate::device::DeviceError;
use device::{AuditDevice, GRANULE, IMAGE, Log};

/// The memory that [`session`] maps, starting at [`GRANULE`].
pub(super) const MAPPED_BYTES: u64 = 64 * 1024;

/// A share small enough to run out, which panics if more comes back than was taken.
#[derive(Default)]
struct SmallShare([u64; 4]);

impl Host for SmallShare {
    fn reserve(&mut self, resource: Resource, amount: u64) -> Result<(), String> {
        if amount > self.room(resource) {
            return Err(format!("no more {resource:?}"));
        }
        self.0[resource as usize] += amount;
        Ok(())
    }

    fn release(&mut self, resource: Resource, amount: u64) {
        self.0[resource as usize] = self.0[resource as usize].strict_sub(amount);
    }

    fn room(&mut self, resource: Resource) -> u64 {
        [512 * 1024, 1 << 20, 24, 200][resource as usize] - self.0[resource as usize]
    }

    fn closing(&mut self) {
        assert_eq!(self.0, [0; 4]);
    }

    fn capabilities(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn compile(&mut self, _: &Source, _: Target) -> Result<Vec<u8>, DeviceError> {
        Err(DeviceError::new(Code::UNSUPPORTED, "no compiler"))
    }

    fn cached(&mut self, _: &[u8; 32]) -> Option<Vec<u8>> {
        None
    }

    fn cache(&mut self, _: &[u8]) {}
}

/// A session with mapped memory, streams 0 and 1, module 0, and functions 0 and 1.
pub(super) fn session(settings: Settings, log: Rc<RefCell<Log>>) -> Executor<AuditDevice> {
    let (channel, sender) =
        farwarp_transport::channel(Role::Gateway).expect("a poller can be made");
    // Nobody acknowledges the replies.
    let settings = Settings {
        window_bytes: 1 << 40,
        ..settings
    };
    let host = Box::new(SmallShare::default());
    let mut executor = Executor::new(
        AuditDevice::new(log),
        settings,
        host,
        Arc::new(Shared::new(
            sender,
            channel.helper(),
            std::sync::mpsc::channel().0,
        )),
    );
    let (site, module) = (Site(0), ModuleId(0));
    let function = |id, name: &str| LoadFunction {
        site,
        function: FunctionId(id),
        module,
        name: name.into(),
    };
    let opening: [Command; 6] = [
        Map {
            site,
            address: GRANULE,
            len: MAPPED_BYTES,
        }
        .into(),
        CreateStream {
            site,
            stream: StreamId(1),
            priority: 0,
        }
        .into(),
        ModuleData { site, module }.into(),
        LoadModule {
            site,
            module,
            source: false,
        }
        .into(),
        function(0, "a").into(),
        function(1, "b").into(),
    ];
    let opened = executor.begin().and_then(|()| {
        opening
            .into_iter()
            .try_for_each(|command| executor.execute(command, IMAGE))
    });
    opened.expect("the opening is valid");
    executor
}

/// Runs `message` as a client's records. Panics if the session does, or if anything invalid
/// reaches the device.
pub fn fuzz_one(mut message: &[u8]) {
    // A few bytes can stand for millions of commands, which would only slow the fuzzer down.
    const MOST_COMMANDS: usize = 1200;

    let mut executor = session(
        Settings {
            auto_graph_nodes: 600,
            ..Settings::default()
        },
        Rc::default(),
    );
    let mut decoder = Decoder::default();
    for _ in 0..MOST_COMMANDS {
        let Ok(Some((mut command, tail))) = decoder.next(&mut message) else {
            break;
        };
        if let Command::AddLoop(add) = &mut command {
            add.max_passes = add.max_passes.min(1);
        }
        if executor.execute(command, tail).is_err() {
            return;
        }
    }
    executor.settle().expect("the audit device never faults");
}
