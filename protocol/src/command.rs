//! What the client asks of the gateway.
//!
//! Commands run in order. A *request* gets exactly one of [`Answer`](crate::reply::Answer),
//! [`Data`](crate::reply::Data) or [`Skipped`](crate::reply::Skipped), unless the session ends.
//! Requests on different streams may be answered out of order.
//!
//! From a failed command until [`ClearError`], the gateway skips all work on streams and every
//! request, but still creates, builds and destroys things and still reports completions. A failed
//! creation leaves an entry that fails each later use with the first cause.

use rkyv::{Archive, Deserialize, Serialize};

use crate::record::records;
use crate::{EventId, FunctionId, GraphId, ModuleId, Queue, Site, StreamId};

/// Kinds 0 and 1 are back-references, which the [`Decoder`](crate::Decoder) expands.
pub(crate) const REPEAT: u32 = 0;
pub(crate) const PATCH: u32 = 1;

records! {
    /// Any command.
    enum Command;

    /// Sets the session's switches. Until then, only `auto_graphs` is on.
    2 => Configure {
        /// Replay repeating launch sequences as graphs.
        auto_graphs: bool,
        /// Wait for each piece of work, graph nodes included, so that a fault names exactly one.
        pinpoint_faults: bool,
        /// Send [`Activity`](crate::reply::Activity).
        trace: bool,
    }
    /// A request, never skipped. Ends the failed state.
    3 => ClearError {}
    /// A request, never skipped. Answered once all work is done and the memory is returned.
    4 => Close {}

    /// Backs part of the greeting's address range with zeroed memory. Both numbers are multiples
    /// of the granule. Any failure also sends [`MapRefused`](crate::reply::MapRefused).
    10 => Map { site: Site, address: u64, len: u64 }
    /// Returns the mapping that starts at `address`, once all earlier work on every stream is
    /// done. Does nothing where the mapping was refused.
    11 => Unmap { address: u64 }

    /// Creates the stream unless it exists. Streams last as long as the session: reuse their ids.
    20 => CreateStream { site: Site, stream: StreamId, priority: i32 }
    /// Later work on `stream` runs after all work queued so far on `after`.
    21 => Fence { stream: StreamId, after: StreamId }
    /// Asks for a [`Completed`](crate::reply::Completed) once the stream gets here.
    22 => Notify { stream: StreamId }
    /// Creates or overwrites the event, and notifies as [`Notify`] does.
    23 => RecordEvent { site: Site, stream: StreamId, event: EventId, timing: bool }
    /// Later work on `stream` runs after the event's latest record.
    24 => WaitEvent { site: Site, stream: StreamId, event: EventId }
    25 => DestroyEvent { event: EventId }
    /// A request, answered once both events' latest records are done, with `[nanoseconds as i64, 0]`.
    26 => QueryElapsed { site: Site, start: EventId, end: EventId }

    /// The tail is the next chunk of the module's image.
    30 => ModuleData { site: Site, module: ModuleId }
    /// A request. Loads the chunks sent: PTX text, a cubin or a fatbin, or with `source` the
    /// archive of a [`Source`]. The module's facts come before the answer. Unlike other requests
    /// it also runs in the failed state, and is skipped only when it fails itself.
    31 => LoadModule { site: Site, module: ModuleId, source: bool }
    /// Forgets the module and its functions. Graphs that use them keep working.
    32 => UnloadModule { module: ModuleId }
    33 => LoadFunction { site: Site, function: FunctionId, module: ModuleId, name: String }
    /// `attribute` is a `CUfunction_attribute`.
    34 => SetFunctionAttribute { site: Site, function: FunctionId, attribute: u32, value: i32 }
    /// A request, answered with `[address, bytes]`. For globals that the facts could not list.
    35 => QueryGlobal { site: Site, module: ModuleId, name: String }
    /// A request, answered with `[resident blocks per multiprocessor, 0]`.
    36 => QueryOccupancy { site: Site, function: FunctionId, block_threads: u32, shared_bytes: u32 }
    /// A request, answered with `[least grid, block threads]` for full occupancy.
    /// A `max_threads` of 0 sets no limit.
    37 => QueryBlockSize { site: Site, function: FunctionId, max_threads: u32, shared_bytes: u32 }

    /// The tail holds the [`args`](crate::args).
    40 => Launch {
        site: Site,
        queue: Queue,
        function: FunctionId,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        cooperative: bool,
    }
    /// Sets `count` elements of `width` bytes (1, 2 or 4) to the low bytes of `value`.
    41 => Fill { site: Site, queue: Queue, address: u64, count: u64, value: u32, width: u8 }
    /// The two ranges must not overlap.
    42 => DeviceCopy { site: Site, queue: Queue, from: u64, to: u64, len: u64 }
    /// `c = alpha * op(a) * op(b) + beta * c` for each of `batch` column-major matrices, summed in
    /// `f32`. `op(a)` is `m` by `k` and `op(b)` is `k` by `n`.
    43 => Gemm {
        site: Site,
        queue: Queue,
        element: Element,
        transpose_a: bool,
        transpose_b: bool,
        m: u32,
        n: u32,
        k: u32,
        batch: u32,
        alpha: f32,
        beta: f32,
        a: Matrix,
        b: Matrix,
        c: Matrix,
    }

    /// The tail is at most a chunk. With `cache`, the gateway also keeps it under its BLAKE3 hash.
    50 => Upload { site: Site, stream: StreamId, address: u64, cache: bool }
    /// A request for an upload of at most a chunk from the cache, answered at once: `[1, 0]` if
    /// it was there, `[0, 0]` if nothing was written.
    51 => UploadCached { site: Site, stream: StreamId, address: u64, len: u32, hash: [u8; 32] }
    /// A request for at most a chunk, answered with [`Data`](crate::reply::Data).
    52 => Download { site: Site, stream: StreamId, address: u64, len: u32 }

    /// Opens a graph. Work queued into it becomes its nodes, numbered from 0. A node runs after
    /// the one before it, unless [`After`] says otherwise.
    60 => BeginGraph { site: Site, graph: GraphId }
    /// The graph's next node runs after these earlier nodes and no others.
    61 => After { site: Site, graph: GraphId, nodes: Vec<u32> }
    /// Adds a node that runs a finished graph, as that graph is now.
    62 => AddChild { site: Site, graph: GraphId, child: GraphId }
    /// Adds a node that runs a finished graph up to `max_passes` times. Unless `flag` is 0, the
    /// `u32` there is read before each pass, and 0 ends the loop. Unless `passes` is 0, the `u32`
    /// there receives the number of passes made.
    63 => AddLoop { site: Site, graph: GraphId, body: GraphId, max_passes: u32, flag: u64, passes: u64 }
    64 => EndGraph { site: Site, graph: GraphId }
    /// Readies a finished graph now, which otherwise happens at its first launch.
    65 => PrepareGraph { site: Site, graph: GraphId }
    66 => LaunchGraph { site: Site, stream: StreamId, graph: GraphId }
    /// Gives a finished graph's kernel node the [`args`](crate::args) in the tail, for later launches.
    67 => SetNodeArgs { site: Site, graph: GraphId, node: u32 }
    /// Open or finished. Launches already queued, and graphs that hold it as a child, are unharmed.
    68 => DestroyGraph { graph: GraphId }

    /// A request, answered with `[free, total]` bytes as far as this session may use them.
    70 => QueryMemory { site: Site }
    /// `limit` is a `CUlimit`.
    71 => SetLimit { site: Site, limit: u32, value: u64 }
    /// A request, answered with `[value, 0]`.
    72 => QueryLimit { site: Site, limit: u32 }
}

/// The element type of a matrix product.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq)]
pub struct Element(pub u8);

impl Element {
    pub const F32: Self = Self(0);
    pub const F16: Self = Self(1);
    pub const BF16: Self = Self(2);

    /// The size of one element, if the type is known.
    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::F32 => Some(4),
            Self::F16 | Self::BF16 => Some(2),
            _ => None,
        }
    }
}

/// A batch of column-major matrices. Both distances are in elements.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq)]
pub struct Matrix {
    pub address: u64,
    /// From one matrix of the batch to the next.
    pub stride: u64,
    /// From one column to the next.
    pub leading: u32,
}

impl Gemm {
    /// How many elements of `a`, `b` and `c` the product spans, or what is wrong with its shape.
    pub fn extents(&self) -> Result<[u64; 3], String> {
        let Self { m, n, k, batch, .. } = *self;
        let stored = |rows, columns, transposed| {
            if transposed {
                (columns, rows)
            } else {
                (rows, columns)
            }
        };
        let extent = |name: &str, matrix: &Matrix, (rows, columns): (u32, u32)| {
            if [rows, columns, matrix.leading, batch]
                .iter()
                .any(|&size| size > i32::MAX as u32)
            {
                return Err(format!(
                    "a dimension of matrix {name} does not fit in an i32"
                ));
            }
            if matrix.leading < rows.max(1) {
                return Err(format!(
                    "ld{name} is {}, and matrix {name} is stored with {rows} rows",
                    matrix.leading
                ));
            }
            if rows == 0 || columns == 0 || batch == 0 {
                return Ok(0);
            }
            let one = u64::from(columns - 1) * u64::from(matrix.leading) + u64::from(rows);
            matrix
                .stride
                .checked_mul(u64::from(batch - 1))
                .and_then(|skipped| skipped.checked_add(one))
                .filter(|&elements| elements <= 1 << 60)
                .ok_or_else(|| format!("the stride of matrix {name} overflows"))
        };
        if batch > 1 && self.c.stride == 0 && m > 0 && n > 0 {
            return Err("the stride of matrix c is 0, so the batch's results would overlap".into());
        }
        Ok([
            extent("a", &self.a, stored(m, k, self.transpose_a))?,
            extent("b", &self.b, stored(k, n, self.transpose_b))?,
            extent("c", &self.c, (m, n))?,
        ])
    }
}

/// CUDA C++ for the gateway to compile.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub program: SourceFile,
    /// Each under the name by which it is included.
    pub headers: Vec<SourceFile>,
    /// NVRTC's options, one an entry. The gateway refuses those that could reach its files.
    pub options: Vec<String>,
}

#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq, Eq)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}
