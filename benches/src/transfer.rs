//! The `transfer` workload: random bytes between a host buffer and the device.

use std::any::Any;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use farwarp::driver::{CudaSlice, CudaStream};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::catalog::counted;
use crate::gpu::{Gpu, Remote};
use crate::pace::Pace;
use crate::{Native, Pattern, Program, Waits, Workload};

pub(crate) static WORKLOAD: Workload = Workload {
    name: "transfer",
    describe: |size| {
        let bytes = counted(size.bytes, "random byte", "random bytes");
        format!("{bytes}; native is a bare TCP stream on the same link")
    },
    patterns: &[
        UPLOAD,
        Pattern {
            name: "download",
            about: "from the device into a host buffer",
            twin: "download",
            remote: |gpu, _| Copy::boxed(gpu, Way::Down),
            native: |native, _| Bare::boxed(native, Way::Down),
            ..UPLOAD
        },
    ],
};

const UPLOAD: Pattern = Pattern {
    name: "upload",
    about: "from a host buffer onto the device",
    twin: "upload",
    waits: Waits::AtTheEnd,
    merging: true,
    reloads: true,
    units: |size| size.bytes,
    pilot: 64 << 10,
    remote: |gpu, _| Copy::boxed(gpu, Way::Up),
    native: |native, _| Bare::boxed(native, Way::Up),
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Up,
    Down,
}

/// The host's two buffers. Every page of both is touched before the clock starts.
#[derive(Default)]
struct Buffers {
    sent: Vec<u8>,
    received: Vec<u8>,
}

impl Buffers {
    fn new(len: u64) -> Result<Self> {
        let filled = || {
            let mut buffer = Vec::new();
            let reserved = buffer.try_reserve_exact(usize::try_from(len)?);
            reserved.with_context(|| format!("cannot allocate {len} bytes on the host"))?;
            buffer.resize(len as usize, 0xA5);
            anyhow::Ok(buffer)
        };
        let (mut sent, received) = (filled()?, filled()?);
        Xoshiro256PlusPlus::seed_from_u64(len).fill_bytes(&mut sent);
        Ok(Self { sent, received })
    }

    fn flaw(&self) -> Option<String> {
        if self.sent == self.received {
            return None;
        }
        let mut pairs = self.sent.iter().zip(&self.received);
        let index = pairs.position(|(sent, received)| sent != received)?;
        Some(format!("byte {index} did not arrive as it was sent"))
    }
}

/// One copy through the SDK.
struct Copy {
    gpu: Remote,
    stream: Arc<CudaStream>,
    way: Way,
    host: Buffers,
    device: CudaSlice<u8>,
}

impl Copy {
    fn boxed(gpu: &Remote, way: Way) -> Result<Box<dyn Program>> {
        let stream = gpu.stream()?;
        Ok(Box::new(Self {
            gpu: gpu.clone(),
            way,
            host: Buffers::default(),
            device: stream.alloc_zeros(0)?,
            stream,
        }))
    }

    fn copy(&mut self, way: Way) -> Result<()> {
        match way {
            Way::Up => self.stream.memcpy_htod(&self.host.sent, &mut self.device)?,
            Way::Down => (self.stream).memcpy_dtoh(&self.device, &mut self.host.received)?,
        }
        self.gpu.finish_all()
    }
}

impl Program for Copy {
    fn ready(&mut self, units: u64) -> Result<()> {
        self.host = Buffers::new(units)?;
        self.device = self.stream.alloc_zeros(self.host.sent.len())?;
        match self.way {
            Way::Up => self.gpu.finish_all(),
            Way::Down => self.copy(Way::Up),
        }
    }

    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        pace.take_all();
        self.copy(self.way)
    }

    fn launches(&self) -> u64 {
        0
    }

    fn bytes(&self) -> Option<u64> {
        Some(self.host.sent.len() as u64)
    }

    fn check(&mut self) -> Result<Option<String>> {
        if self.way == Way::Up {
            self.copy(Way::Down)?;
        }
        Ok(self.host.flaw())
    }
}

/// The same bytes over plain TCP, from one whole buffer into another. One byte travels the other
/// way: as the receipt for an upload, or as the request for a download.
struct Bare {
    way: Way,
    host: Buffers,
    client: TcpStream,
    server: TcpStream,
    _link: Box<dyn Any>,
}

impl Bare {
    fn boxed(native: &Native, way: Way) -> Result<Box<dyn Program>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, link) = (native.detour)(listener.local_addr()?)?;
        let client = TcpStream::connect(address)?;
        let (server, _) = listener.accept()?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut bare = Self {
            way,
            host: Buffers::new(1)?,
            client,
            server,
            _link: link,
        };
        // Pays for connecting.
        bare.exchange()?;
        Ok(Box::new(bare))
    }

    fn exchange(&mut self) -> Result<()> {
        let (sent, received) = (&self.host.sent[..], &mut self.host.received[..]);
        let mut signal = [0];
        let (request, inbox, reply, outbox): (&[u8], &mut [u8], &[u8], &mut [u8]) = match self.way {
            Way::Up => (sent, received, &[1], &mut signal),
            Way::Down => (&[1], &mut signal, sent, received),
        };
        let (mut client, mut server) = (&self.client, &self.server);
        std::thread::scope(|scope| {
            let serving = scope.spawn(move || -> io::Result<()> {
                server.read_exact(inbox)?;
                server.write_all(reply)
            });
            client.write_all(request)?;
            client.read_exact(outbox)?;
            let served = serving.join().map_err(|_| anyhow!("the TCP twin failed"))?;
            Ok(served?)
        })
    }
}

impl Program for Bare {
    fn ready(&mut self, units: u64) -> Result<()> {
        self.host = Buffers::new(units)?;
        Ok(())
    }

    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        pace.take_all();
        self.exchange()
    }

    fn launches(&self) -> u64 {
        0
    }

    fn check(&mut self) -> Result<Option<String>> {
        Ok(self.host.flaw())
    }
}
