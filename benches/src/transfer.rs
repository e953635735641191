//! The `transfer` workload: random bytes between a host buffer and the device.

use std::any::Any;
use std::io::{Read, Write};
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

/// What the bare stream moves with one call.
const BLOCK_BYTES: usize = 512 << 10;

/// An untimed transfer of this size opens TCP's windows, on both sides alike.
fn warm_up_bytes(len: usize) -> usize {
    len.div_ceil(4).min(32 << 20)
}

/// Every page is touched, so that no transfer pays for that.
fn filled(len: u64) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    let reserved = buffer.try_reserve_exact(usize::try_from(len)?);
    reserved.with_context(|| format!("cannot allocate {len} bytes on the host"))?;
    buffer.resize(len as usize, 0xA5);
    Ok(buffer)
}

fn random(len: u64) -> Result<Vec<u8>> {
    let mut buffer = filled(len)?;
    Xoshiro256PlusPlus::seed_from_u64(len).fill_bytes(&mut buffer);
    Ok(buffer)
}

/// One copy through the SDK.
struct Copy {
    gpu: Remote,
    stream: Arc<CudaStream>,
    way: Way,
    sent: Vec<u8>,
    received: Vec<u8>,
    device: CudaSlice<u8>,
}

impl Copy {
    fn boxed(gpu: &Remote, way: Way) -> Result<Box<dyn Program>> {
        let stream = gpu.stream()?;
        Ok(Box::new(Self {
            gpu: gpu.clone(),
            way,
            sent: Vec::new(),
            received: Vec::new(),
            device: stream.alloc_zeros(0)?,
            stream,
        }))
    }

    fn copy(&mut self, way: Way, len: usize) -> Result<()> {
        let (stream, mut device) = (&self.stream, self.device.slice_mut(..len));
        match way {
            Way::Up => stream.memcpy_htod(&self.sent[..len], &mut device)?,
            Way::Down => stream.memcpy_dtoh(&device, &mut self.received[..len])?,
        }
        self.gpu.finish_all()
    }
}

impl Program for Copy {
    fn ready(&mut self, units: u64) -> Result<()> {
        let len = usize::try_from(units)?;
        self.device = self.stream.alloc_zeros(len)?;
        (self.sent, self.received) = (random(units)?, filled(units)?);
        if self.way == Way::Down {
            self.copy(Way::Up, len)?;
        }
        let warm = warm_up_bytes(len);
        self.copy(self.way, warm)?;
        // The timed copy must deliver these bytes too.
        match self.way {
            Way::Up => self.stream.memset_zeros(&mut self.device)?,
            Way::Down => self.received[..warm].fill(0),
        }
        self.gpu.finish_all()
    }

    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        pace.take_all();
        self.copy(self.way, self.sent.len())
    }

    fn launches(&self) -> u64 {
        0
    }

    fn bytes(&self) -> Option<u64> {
        Some(self.sent.len() as u64)
    }

    fn check(&mut self) -> Result<Option<String>> {
        if self.way == Way::Up {
            self.copy(Way::Down, self.sent.len())?;
        }
        if self.sent == self.received {
            return Ok(None);
        }
        let mut pairs = self.sent.iter().zip(&self.received);
        let index = pairs.position(|(sent, received)| sent != received);
        Ok(index.map(|index| format!("byte {index} did not arrive as it was sent")))
    }
}

/// As many bytes over plain TCP. The client's end uses a whole host buffer, as the SDK must. The far
/// end stands for the card, and reuses one block that stays in its cache. One byte travels the other
/// way: as the receipt for an upload, or as the request for a download.
struct Bare {
    way: Way,
    host: Vec<u8>,
    block: Vec<u8>,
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
        Ok(Box::new(Self {
            way,
            host: Vec::new(),
            block: random(BLOCK_BYTES as u64)?,
            client,
            server,
            _link: link,
        }))
    }

    fn exchange(&mut self, len: usize) -> Result<()> {
        let (way, block) = (self.way, &mut self.block);
        let (mut client, mut server) = (&self.client, &self.server);
        let mut sizes = (0..len)
            .step_by(BLOCK_BYTES)
            .map(|start| BLOCK_BYTES.min(len - start));
        let serve = move || match way {
            Way::Up => (sizes.try_for_each(|size| server.read_exact(&mut block[..size])))
                .and_then(|()| server.write_all(&[1])),
            Way::Down => (server.read_exact(&mut [0]))
                .and_then(|()| sizes.try_for_each(|size| server.write_all(&block[..size]))),
        };
        let mut pieces = self.host[..len].chunks_mut(BLOCK_BYTES);
        std::thread::scope(|scope| {
            let serving = scope.spawn(serve);
            match way {
                Way::Up => (pieces.try_for_each(|piece| client.write_all(piece)))
                    .and_then(|()| client.read_exact(&mut [0])),
                Way::Down => (client.write_all(&[1]))
                    .and_then(|()| pieces.try_for_each(|piece| client.read_exact(piece))),
            }?;
            Ok(serving
                .join()
                .map_err(|_| anyhow!("the TCP twin failed"))??)
        })
    }
}

impl Program for Bare {
    fn ready(&mut self, units: u64) -> Result<()> {
        self.host = random(units)?;
        self.exchange(warm_up_bytes(self.host.len()))
    }

    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        pace.take_all();
        self.exchange(self.host.len())
    }

    fn launches(&self) -> u64 {
        0
    }

    fn check(&mut self) -> Result<Option<String>> {
        let mut pieces = self.host.chunks(BLOCK_BYTES);
        let agrees = |piece: &[u8]| self.block.starts_with(piece);
        let is_right = match self.way {
            // The far end has kept only the last piece.
            Way::Up => pieces.next_back().is_some_and(agrees),
            Way::Down => pieces.all(agrees),
        };
        Ok((!is_right).then(|| "the bytes did not arrive as they were sent".into()))
    }
}
