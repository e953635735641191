//! Replays repeating launch sequences as graphs.
//!
//! [`Rhythm`] cuts each stream's launches into blocks. [`Cache`] builds a graph for a block whose
//! kernels and shapes keep coming back, and brings its arguments up to date before each replay.

mod rhythm;

use std::hash::{BuildHasher, Hasher};
use std::rc::Rc;

use farwarp_protocol::{Op, Site, StreamId};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};

use crate::device::{Device, DeviceResult, GraphSpec, Kernel, Launch, Node, Step};
pub use rhythm::{Ahead, BLOCK_SIZES, Rhythm};

/// Replaying fewer nodes saves next to nothing.
const FEWEST_NODES: usize = 4;
/// Building a node costs about what two launches do, so the third sighting pays for it.
const SIGHTINGS_TO_BUILD: u8 = 3;
const SIGHTING_SLOTS: usize = 4096;
/// Once the cache's size has been spent, one node may be built for this many launches. That
/// bounds the loss when more sequences repeat than the cache holds.
const LAUNCHES_PER_NODE: usize = 32;

/// A validated launch that has not gone to the device yet.
pub struct Queued<F> {
    pub op: Op,
    pub site: Site,
    /// A hash of all but the arguments.
    pub shape: u64,
    pub launch: Launch<F>,
}

impl<F> Queued<F> {
    #[inline]
    pub fn new(op: Op, site: Site, launch: Launch<F>) -> Self {
        let shape = FxBuildHasher.hash_one((Rc::as_ptr(&launch.kernel), launch.shape));
        Self {
            op,
            site,
            shape,
            launch,
        }
    }
}

struct Entry<D: Device> {
    graph: D::Graph,
    /// What the graph's nodes hold now.
    launches: Vec<Launch<D::Function>>,
    size: usize,
    last_used: u64,
}

pub struct Cache<D: Device> {
    entries: FxHashMap<u64, Entry<D>>,
    /// Keys of blocks that have no graph, with how often each was seen. A collision forgets one.
    sightings: Vec<(u64, u8)>,
    size: usize,
    capacity: usize,
    /// In launches; see [`LAUNCHES_PER_NODE`].
    allowance: usize,
    clock: u64,
    pub built: u64,
}

impl<D: Device> Cache<D> {
    /// `capacity` is in nodes. One with long arguments counts as several.
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: FxHashMap::default(),
            sightings: vec![(0, 0); SIGHTING_SLOTS],
            size: 0,
            capacity,
            allowance: capacity.saturating_mul(LAUNCHES_PER_NODE),
            clock: 0,
            built: 0,
        }
    }

    /// A graph that does exactly what `block` does, if the block has earned one.
    /// Only a fault is an error: whatever else goes wrong, the block can still run as launches.
    pub fn graph_for(
        &mut self,
        device: &mut D,
        stream: StreamId,
        block: &[Queued<D::Function>],
    ) -> DeviceResult<Option<&D::Graph>> {
        if block.len() < FEWEST_NODES {
            return Ok(None);
        }
        self.clock += 1;
        self.allowance = self
            .allowance
            .saturating_add(block.len())
            .min(self.capacity.saturating_mul(LAUNCHES_PER_NODE));

        // Launches of one graph never overlap, so streams must not share one.
        let mut hasher = FxHasher::default();
        hasher.write_u32(stream.0);
        block
            .iter()
            .for_each(|queued| hasher.write_u64(queued.shape));
        let key = hasher.finish();

        let ready = match self.entries.get_mut(&key) {
            Some(entry) => entry.update(device, block),
            None => self.build_if_due(device, key, block),
        };
        match ready {
            Ok(true) => Ok(self.entries.get_mut(&key).map(|entry| {
                entry.last_used = self.clock;
                &entry.graph
            })),
            Err(error) if error.is_fault() => Err(error),
            Ok(false) | Err(_) => {
                self.remove(key);
                Ok(None)
            }
        }
    }

    /// Drops the graphs that launch a kernel for which `stale` is true.
    pub fn forget(&mut self, stale: impl Fn(&Rc<Kernel<D::Function>>) -> bool) {
        self.entries
            .retain(|_, entry| !entry.launches.iter().any(|launch| stale(&launch.kernel)));
        self.size = self.entries.values().map(|entry| entry.size).sum();
    }

    fn build_if_due(
        &mut self,
        device: &mut D,
        key: u64,
        block: &[Queued<D::Function>],
    ) -> DeviceResult<bool> {
        let sighting = &mut self.sightings[key as usize % SIGHTING_SLOTS];
        *sighting = (
            key,
            if sighting.0 == key {
                sighting.1.saturating_add(1)
            } else {
                1
            },
        );
        if sighting.1 < SIGHTINGS_TO_BUILD {
            return Ok(false);
        }
        let size: usize = block
            .iter()
            .map(|queued| 1 + queued.launch.params.len() / 256)
            .sum();
        if size > self.capacity || block.len() * LAUNCHES_PER_NODE > self.allowance {
            return Ok(false);
        }
        sighting.1 = 0;
        self.allowance -= block.len() * LAUNCHES_PER_NODE;

        while self.size + size > self.capacity
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_used)
        {
            self.remove(oldest);
        }
        let nodes = block.iter().zip(0u32..).map(|(queued, index)| Node {
            site: queued.site,
            after: index.checked_sub(1).into_iter().collect(),
            step: Step::Launch(queued.launch.clone()),
        });
        let graph = device.instantiate(&GraphSpec {
            nodes: nodes.collect(),
        })?;
        let launches = block.iter().map(|queued| queued.launch.clone()).collect();
        self.entries.insert(
            key,
            Entry {
                graph,
                launches,
                size,
                last_used: self.clock,
            },
        );
        self.size += size;
        self.built += 1;
        Ok(true)
    }

    fn remove(&mut self, key: u64) {
        self.size -= self.entries.remove(&key).map_or(0, |entry| entry.size);
    }
}

impl<D: Device> Entry<D> {
    /// Gives the graph the block's arguments. Returns false if only their hashes agree.
    fn update(&mut self, device: &mut D, block: &[Queued<D::Function>]) -> DeviceResult<bool> {
        if self.launches.len() != block.len() {
            return Ok(false);
        }
        for (node, (held, Queued { launch, .. })) in self.launches.iter_mut().zip(block).enumerate()
        {
            if !Rc::ptr_eq(&held.kernel, &launch.kernel) || held.shape != launch.shape {
                return Ok(false);
            }
            if held.params != launch.params {
                device.set_node_params(&mut self.graph, node, launch)?;
                held.params.copy_from_slice(&launch.params);
            }
        }
        Ok(true)
    }
}
