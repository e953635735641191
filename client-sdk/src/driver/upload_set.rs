//! Uploads that the gateway remembers by their content.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use farwarp_protocol::command::UploadCached;
use farwarp_protocol::limits::CHUNK_BYTES;

use super::{CudaSlice, CudaStream, DevicePtrMut, DeviceRepr, HostSlice};
use crate::Capability;
use crate::bytes::{self, HostBytes};
use crate::call::Call;
use crate::error::Result;
use crate::pending::Pending;
use crate::profile::WaitKind;
use crate::queue::Span;

/// Buffers to upload once, such as a model's weights, from [`CudaStream::upload_set`].
///
/// The gateway keeps what a tenant sends this way in a bounded cache, by content hash, so a later
/// run sends only what has changed or was evicted. The whole set costs one round trip.
///
/// ```
/// # let gateway = farwarp_testkit::Gateway::start();
/// # let stream = farwarp::driver::CudaContext::connect(gateway.url())?.default_stream();
/// let (weights, ids) = (vec![0.5f32; 100_000], vec![7u32; 100]);
/// let (mut weights_there, mut ids_there) = (stream.alloc(100_000)?, stream.alloc(100)?);
///
/// let mut set = stream.upload_set();
/// set.add(&weights, &mut weights_there)?.add(&ids, &mut ids_there)?;
/// let report = set.send()?;
/// assert_eq!(report.bytes_sent() + report.bytes_reused(), 400_400);
/// # Ok::<(), farwarp::driver::DriverError>(())
/// ```
#[must_use = "nothing is uploaded until it is sent"]
pub struct UploadSet<'a> {
    stream: &'a CudaStream,
    chunks: Vec<(HostBytes<'a>, Span)>,
}

/// How much of an [`UploadSet`] had to cross the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UploadReport {
    sent: u64,
    reused: u64,
}

/// An [`UploadSet`] that awaits the gateway's word on what it has. Wait for it, poll it or
/// `.await` it: the rest is queued only then.
#[must_use = "the upload is incomplete until this is waited for"]
pub struct PendingUpload<'a> {
    set: UploadSet<'a>,
    call: Call,
    hits: Pending<Vec<[u64; 2]>>,
}

impl CudaStream {
    /// Starts an empty set of uploads on this stream. Local.
    pub fn upload_set(&self) -> UploadSet<'_> {
        UploadSet {
            stream: self,
            chunks: Vec::new(),
        }
    }

    /// Allocates a buffer for each source, and uploads them as one [`UploadSet`]. **Waits** once.
    #[track_caller]
    pub fn clone_htod_once<'a, T: DeviceRepr, Src: HostSlice<T> + ?Sized + 'a>(
        self: &Arc<Self>,
        sources: impl IntoIterator<Item = &'a Src>,
    ) -> Result<Vec<CudaSlice<T>>> {
        let call = Call::here(&"clone_htod_once");
        let sources: Vec<_> = sources.into_iter().collect();
        let buffers = sources.iter().map(|src| self.allocate(call, src.len()));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let mut set = self.upload_set();
        for (src, dst) in sources.into_iter().zip(&mut buffers) {
            set.add(src, dst)?;
        }
        set.send()?;
        Ok(buffers)
    }
}

impl<'a> UploadSet<'a> {
    /// Adds an upload of `src` to the start of `dst`, which must be at least as long. Local.
    #[track_caller]
    pub fn add<T: DeviceRepr + 'a, Src: HostSlice<T> + ?Sized, Dst: DevicePtrMut<T>>(
        &mut self,
        src: &'a Src,
        dst: &'a mut Dst,
    ) -> Result<&mut Self> {
        let to = (self.stream).destination(Call::here(&"UploadSet::add"), src.len(), dst)?;
        let chunks = bytes::of(src.host_values()).chunks(CHUNK_BYTES).enumerate();
        (self.chunks).extend(chunks.map(|(index, chunk)| (chunk, to.skip(index * CHUNK_BYTES))));
        Ok(self)
    }

    /// **Waits** once to learn what the gateway has, and queues the rest. Where the gateway has no
    /// cache, it queues everything and does not wait.
    #[track_caller]
    pub fn send(self) -> Result<UploadReport> {
        let pending = self.send_async()?;
        pending
            .set
            .send_misses(pending.call, &pending.hits.block()?)
    }

    /// Hashes the sources and asks the gateway for them. Queues.
    #[track_caller]
    pub fn send_async(self) -> Result<PendingUpload<'a>> {
        let (call, stream) = (Call::here(&"UploadSet::send"), self.stream);
        let asked = if self.has_cache() {
            &self.chunks[..]
        } else {
            &[]
        };
        let mut copy = Vec::new();
        let hash = |(chunk, _): &(HostBytes<'_>, Span)| {
            copy.clear();
            bytes::append(&mut copy, chunk);
            *blake3::hash(&copy).as_bytes()
        };
        let hashes: Vec<_> = asked.iter().map(hash).collect();
        let mut uses: Vec<_> = asked.iter().map(|(_, to)| to.used).collect();
        uses.dedup();

        let ticket = stream.context().ticket(call, WaitKind::Query, |queue| {
            queue.forbid_capture(call, stream.id, "send an upload set")?;
            queue.check_mapped(call, &uses)?;
            queue.order(stream.id, &uses);
            let (site, goal) = (queue.site(call), queue.expect(asked.len() as u64));
            for ((chunk, to), hash) in asked.iter().zip(hashes) {
                let ask = UploadCached {
                    site,
                    stream: stream.id,
                    address: to.address,
                    len: chunk.len() as u32,
                    hash,
                };
                let op = queue.wire.push(&ask, &[]);
                queue.mark(stream.id, &[to.used], op);
            }
            Ok(goal)
        })?;
        Ok(PendingUpload {
            set: self,
            call,
            hits: Pending::new(ticket, 0, |ticket, _| ticket.values()),
        })
    }

    fn has_cache(&self) -> bool {
        let info = self.stream.context().session_info();
        info.supports(Capability::UploadCache)
    }

    fn send_misses(&self, call: Call, hits: &[[u64; 2]]) -> Result<UploadReport> {
        let (mut report, cache) = (UploadReport::default(), self.has_cache());
        for (index, &(chunk, to)) in self.chunks.iter().enumerate() {
            if hits.get(index).is_some_and(|[hit, _]| *hit == 1) {
                report.reused += chunk.len() as u64;
            } else {
                self.stream.upload(call, chunk, to, cache)?;
                report.sent += chunk.len() as u64;
            }
        }
        Ok(report)
    }
}

impl UploadReport {
    /// Bytes that the gateway lacked.
    pub fn bytes_sent(&self) -> u64 {
        self.sent
    }

    /// Bytes that came from the gateway's cache.
    pub fn bytes_reused(&self) -> u64 {
        self.reused
    }
}

impl PendingUpload<'_> {
    /// **Waits** for the gateway's word, and queues what it lacks.
    #[track_caller]
    pub fn wait(self) -> Result<UploadReport> {
        self.set.send_misses(self.call, &self.hits.wait()?)
    }

    /// Queues what the gateway lacks, if its word is here. Does not wait.
    #[track_caller]
    pub fn try_wait(&mut self) -> Result<Option<UploadReport>> {
        let hits = self.hits.try_wait()?;
        (hits.map(|hits| self.set.send_misses(self.call, &hits))).transpose()
    }
}

impl Future for PendingUpload<'_> {
    type Output = Result<UploadReport>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let hits = Pin::new(&mut self.hits).poll(context);
        hits.map(|hits| self.set.send_misses(self.call, &hits?))
    }
}

impl fmt::Debug for UploadSet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: usize = self.chunks.iter().map(|(chunk, _)| chunk.len()).sum();
        let mut fields = f.debug_struct("UploadSet");
        fields.field("bytes", &bytes).finish_non_exhaustive()
    }
}

impl fmt::Debug for PendingUpload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingUpload").field(&self.set).finish()
    }
}
