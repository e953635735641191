//! Buffers and modules: who holds them, and which work last touched them.

use farwarp_protocol::command::{LoadFunction, LoadModule, Map, ModuleData, UnloadModule, Unmap};
use farwarp_protocol::limits::CHUNK_BYTES;
use farwarp_protocol::{FunctionId, ModuleId, Op, StreamId};

use super::allocator::Block;
use super::{Mark, Marks, Queue};
use crate::call::Call;
use crate::error::{ErrorKind, Result};
use crate::session::Goal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceId(u32);

impl ResourceId {
    /// Stands for a buffer with no bytes, which nothing tracks.
    pub const NONE: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Write,
    Read,
    /// It orders nothing, but a graph keeps it alive.
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Use {
    pub resource: ResourceId,
    pub access: Access,
}

pub(super) struct Resource {
    holders: u32,
    what: What,
    pub write: Mark,
    /// Since that write.
    pub reads: Marks,
}

enum What {
    Memory(Block, StreamId),
    /// Work on its globals is ordered as if they were one buffer.
    Module(ModuleId),
}

impl Queue {
    /// Returns the buffer and its address. Work on `stream` may use it at once.
    pub fn allocate(
        &mut self,
        call: Call,
        stream: StreamId,
        bytes: u64,
    ) -> Result<(ResourceId, u64)> {
        if bytes == 0 {
            return Ok((ResourceId::NONE, 0));
        }
        let found = (self.allocator.reuse(stream, bytes))
            .or_else(|| Some((self.map(call, stream, bytes)?, Marks::default())))
            .or_else(|| self.allocator.borrow(bytes));
        let Some((block, busy)) = found else {
            let message = format!(
                "cannot allocate {bytes} bytes: the session holds {} bytes, and its ceiling is {}",
                self.allocator.mapped, self.allocator.ceiling
            );
            return Err(call.error(ErrorKind::OutOfMemory, message));
        };
        // The stream takes over from whatever used the block before, and others follow the stream.
        let mut write = Mark::default();
        for &mark in busy.iter() {
            self.follow(stream, mark);
            write = self.now(stream);
        }
        let resource = self.add_resource(What::Memory(block, stream), write);
        Ok((resource, block.address))
    }

    fn map(&mut self, call: Call, stream: StreamId, bytes: u64) -> Option<Block> {
        let planned = self.allocator.plan_segment(bytes);
        self.unmap_released();
        let segment @ Block { address, len } = planned?;
        let site = self.site(call);
        let op = self.push_fallible(&Map { site, address, len }, &[]);
        Some(self.allocator.add_segment(segment, op, stream, bytes))
    }

    fn unmap_released(&mut self) {
        for address in self.allocator.released.drain(..) {
            self.wire.push(&Unmap { address }, &[]);
        }
    }

    pub fn trim_memory(&mut self) {
        self.allocator.trim_to(0);
        self.unmap_released();
        // So that a sync returns only once the gateway has let go of the memory.
        self.last_fallible = self.wire.op();
    }

    /// An unmapping holds up every stream until all earlier work is done, so this waits for a time
    /// when there is none.
    pub(super) fn trim_if_finished(&mut self) {
        if self.allocator.has_spares()
            && matches!(self.completion(self.all_streams()), Goal::All(open) if open.is_empty())
        {
            self.allocator.trim_to(0);
            self.unmap_released();
        }
    }

    pub fn apply_refusals(&mut self) {
        self.launch_steering();
        let refused = std::mem::take(&mut self.shared.inbox.lock().refused);
        for map in refused {
            self.allocator.refuse(map.address, map.op);
            self.has_refusals = true;
        }
        self.unmap_released();
    }

    /// Fails for a buffer that has no memory behind it.
    #[inline]
    pub fn check_mapped(&mut self, call: Call, uses: &[Use]) -> Result<()> {
        if !self.has_refusals {
            return Ok(());
        }
        let is_refused = uses.iter().any(|used| {
            let resource = self.resources.get(used.resource.index());
            resource.is_some_and(|resource| match resource.what {
                What::Memory(block, _) => self.allocator.is_refused(block),
                What::Module(_) => false,
            })
        });
        // Until the refusal itself is cleared, the gateway skips the work anyway.
        if is_refused && self.shared.inbox.lock().failure.is_none() {
            let message = "the gateway refused the memory for this buffer; allocate it again";
            return Err(call.error(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }

    /// Returns the module and the request that loads it.
    pub fn load_module(&mut self, call: Call, image: &[u8], source: bool) -> (ModuleId, Op) {
        let (site, module) = (self.site(call), ModuleId(self.new_id()));
        for chunk in image.chunks(CHUNK_BYTES) {
            (self.wire).push_bulk(&ModuleData { site, module }, crate::bytes::of(chunk));
        }
        let mut inbox = self.shared.inbox.lock();
        inbox.modules.insert(module, Default::default());
        inbox.loading.insert(self.wire.op() + 1, module);
        drop(inbox);
        let load = LoadModule {
            site,
            module,
            source,
        };
        (module, self.push_fallible(&load, &[]))
    }

    pub fn unload_module(&mut self, module: ModuleId) {
        self.shared.inbox.lock().modules.remove(&module);
        self.wire.push(&UnloadModule { module }, &[]);
    }

    pub fn hold_module(&mut self, module: ModuleId) -> ResourceId {
        self.add_resource(What::Module(module), Mark::default())
    }

    pub fn load_function(&mut self, call: Call, module: ModuleId, name: &str) -> FunctionId {
        let (site, function) = (self.site(call), FunctionId(self.new_id()));
        let load = LoadFunction {
            site,
            function,
            module,
            name: name.into(),
        };
        self.push_fallible(&load, &[]);
        function
    }

    fn add_resource(&mut self, what: What, write: Mark) -> ResourceId {
        let resource = Resource {
            holders: 1,
            what,
            write,
            reads: Marks::default(),
        };
        ResourceId(self.resources.insert(resource) as u32)
    }

    pub fn retain(&mut self, uses: &[Use]) {
        for used in uses {
            if let Some(resource) = self.resources.get_mut(used.resource.index()) {
                resource.holders += 1;
            }
        }
    }

    pub fn release_all(&mut self, uses: &[Use]) {
        uses.iter().for_each(|used| self.release(used.resource));
    }

    pub fn release(&mut self, id: ResourceId) {
        let Some(resource) = self.resources.get_mut(id.index()) else {
            return;
        };
        resource.holders -= 1;
        if resource.holders > 0 {
            return;
        }
        let resource = self.resources.remove(id.index());
        match resource.what {
            What::Memory(block, stream) => {
                let mut busy = resource.reads;
                busy.advance(resource.write);
                // Work on its own stream may have reached it through a raw pointer.
                busy.advance(self.now(stream));
                self.allocator.free(block, busy);
                if self.allocator.has_spares() {
                    self.wire.start_timer();
                }
                self.unmap_released();
            }
            What::Module(module) => self.unload_module(module),
        }
    }
}
