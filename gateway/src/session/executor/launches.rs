//! Checks launches, holds them while more are being read, and hands them to the device.

use std::rc::Rc;

use farwarp_protocol::reply::DeviceFacts;
use farwarp_protocol::{Code, Op, Site, args, command};

use super::Executor;
use crate::device::{
    Device, DeviceError, DeviceResult, Kernel, Launch, Params, Shape, Step, attribute,
    function_attribute,
};
use crate::session::auto_graph::{Ahead, BLOCK_SIZES, Queued};

/// Each stream holds less than a block, but a client may have any number of streams.
const MOST_HELD: usize = 16 * BLOCK_SIZES[0];

/// What the device allows any launch.
pub(super) struct Limits {
    grid: [u32; 3],
    block: [u32; 3],
}

impl Limits {
    pub fn new(facts: &DeviceFacts) -> Self {
        let limit = |id| facts.attribute(id).unwrap_or(0).max(0) as u32;
        Self {
            grid: attribute::MAX_GRID_DIM.map(limit),
            block: attribute::MAX_BLOCK_DIM.map(limit),
        }
    }

    #[inline]
    fn check<F>(&self, kernel: &Kernel<F>, shape: &Shape) -> DeviceResult<()> {
        let impossible = |message: String| Err(DeviceError::new(Code::INVALID_LAUNCH, message));
        let fits = |sizes: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]))
        };
        let Shape {
            grid,
            block,
            shared_bytes,
            ..
        } = *shape;
        if !fits(grid, self.grid) {
            return impossible(format!(
                "the grid {grid:?} is not between [1, 1, 1] and {:?}",
                self.grid
            ));
        }
        if !fits(block, self.block) {
            return impossible(format!(
                "the block {block:?} is not between [1, 1, 1] and {:?}",
                self.block
            ));
        }
        let limit = |attribute: usize| kernel.attributes[attribute].get().max(0) as u64;
        let threads: u64 = block.into_iter().map(u64::from).product();
        let most_threads = limit(function_attribute::MAX_THREADS_PER_BLOCK);
        if threads > most_threads {
            return impossible(format!(
                "the block {block:?} has {threads} threads, and this kernel allows {most_threads}"
            ));
        }
        let most_shared = limit(function_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES);
        if u64::from(shared_bytes) > most_shared {
            return impossible(format!(
                "{shared_bytes} bytes of dynamic shared memory are asked for, and this kernel allows \
                 {most_shared}; raise its CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
            ));
        }
        Ok(())
    }
}

/// Lays the arguments in `tail` out as the kernel expects them.
#[inline]
pub(super) fn pack_args<F>(kernel: &Kernel<F>, tail: &[u8]) -> DeviceResult<Params> {
    let wrong = |message: String| DeviceError::new(Code::INVALID_ARGUMENTS, message);
    let wrong_count = || {
        let (takes, given) = (kernel.params.len(), args::split(tail).count());
        wrong(format!(
            "the kernel takes {takes} arguments, and {given} were given"
        ))
    };
    let mut params = Params::from_elem(
        0,
        kernel
            .params
            .last()
            .map_or(0, |last| last.offset + last.size),
    );
    let mut given = args::split(tail);
    for (index, param) in kernel.params.iter().enumerate() {
        let argument = given
            .next()
            .ok_or_else(wrong_count)?
            .map_err(|error| wrong(error.to_string()))?;
        if argument.len() != param.size {
            if args::split(tail).count() != kernel.params.len() {
                return Err(wrong_count());
            }
            let (number, given, takes) = (index + 1, argument.len(), param.size);
            return Err(wrong(format!(
                "argument {number} has {given} bytes, and the kernel takes {takes}"
            )));
        }
        params[param.offset..][..param.size].copy_from_slice(argument);
    }
    given.next().map_or(Ok(params), |_| Err(wrong_count()))
}

impl<D: Device> Executor<D> {
    #[inline]
    pub(super) fn launch(&mut self, command: &command::Launch, tail: &[u8]) -> DeviceResult<()> {
        let result = match command.queue.graph() {
            Ok(graph) => {
                let launch = self.check_launch(command, tail);
                let added = launch.and_then(|(launch, _)| {
                    self.add_node(command.site, graph, Step::Launch(launch))
                });
                added.inspect_err(|cause| self.spoil_graph(graph, cause))
            }
            Err(_) if self.failed => return self.keep_up(),
            Err(stream) => self
                .slot(stream)
                .and_then(|slot| self.hold(slot, command, tail)),
        };
        if result.is_ok() {
            return Ok(());
        }
        let kernel = self
            .functions
            .get(command.function)
            .ok()
            .map(|function| function.kernel.clone());
        self.conclude_kernel(
            command.site,
            kernel.as_ref().map_or("", |kernel| &kernel.name),
            result,
        )
    }

    /// Also says whether this is the function's first launch on a stream.
    #[inline]
    fn check_launch(
        &self,
        command: &command::Launch,
        tail: &[u8],
    ) -> DeviceResult<(Launch<D::Function>, bool)> {
        let &command::Launch {
            grid,
            block,
            shared_bytes,
            cooperative,
            ..
        } = command;
        let shape = Shape {
            grid,
            block,
            shared_bytes,
            cooperative,
        };
        let function = self.functions.get(command.function)?;
        self.launch_limits.check(&function.kernel, &shape)?;
        let params = pack_args(&function.kernel, tail)?;
        Ok((
            Launch {
                kernel: Rc::clone(&function.kernel),
                shape,
                params,
            },
            !function.has_run,
        ))
    }

    #[inline]
    fn hold(&mut self, slot: usize, command: &command::Launch, tail: &[u8]) -> DeviceResult<()> {
        let (launch, first) = self.check_launch(command, tail)?;
        self.replies.status.launches += 1;
        // The driver may refuse a first or a cooperative launch. Nothing later may have run by then.
        if first || launch.shape.cooperative || !self.switches.auto_graphs {
            self.end_runs(Some(self.streams[slot].id))?;
            if !self.failed {
                self.launch_now(slot, self.current.op, command.site, &launch)?;
                self.functions.get_mut(command.function)?.has_run = true;
            }
            return self.keep_up();
        }

        let held = &mut self.streams[slot].held;
        if held.is_empty() {
            self.holding.push(slot);
        }
        held.push(Queued::new(self.current.op, command.site, launch));
        if held.len() >= BLOCK_SIZES[0] {
            self.release_stream(slot, Ahead::More)?;
            // A few launches on another stream must not wait behind a long run on this one.
            self.release_stale(slot)?;
            self.keep_up()?;
        }
        if self.current.op >= self.count_held_at {
            self.bound_held()?;
        }
        Ok(())
    }

    #[cold]
    fn bound_held(&mut self) -> DeviceResult<()> {
        self.count_held_at = self.current.op + BLOCK_SIZES[0] as Op;
        let held = |&slot: &usize| self.streams[slot].held.len();
        if self.holding.iter().map(held).sum::<usize>() > MOST_HELD {
            self.release_launches(Ahead::Pause)?;
            self.keep_up()?;
        }
        Ok(())
    }

    /// Releases the streams that have had no launch for as long as it took `busy` to fill a block.
    fn release_stale(&mut self, busy: usize) -> DeviceResult<()> {
        let horizon = self.current.op.saturating_sub(BLOCK_SIZES[0] as Op);
        let is_stale = |this: &Self, slot: usize| {
            slot != busy
                && this.streams[slot]
                    .held
                    .last()
                    .is_some_and(|last| last.op <= horizon)
        };
        while let Some(&slot) = self.holding.iter().find(|&&slot| is_stale(self, slot)) {
            self.release_stream(slot, Ahead::Pause)?;
        }
        Ok(())
    }

    pub(super) fn launch_now(
        &mut self,
        slot: usize,
        op: Op,
        site: Site,
        launch: &Launch<D::Function>,
    ) -> DeviceResult<()> {
        self.begin_work(slot).add_launch(op, site, &launch.kernel);
        self.device.launch(&self.streams[slot].handle, launch)?;
        self.replies.progress.submissions += 1;
        self.after_work(slot)
    }

    /// Hands every stream's held launches to the device.
    pub(super) fn release_launches(&mut self, ahead: Ahead) -> DeviceResult<()> {
        while let Some(&slot) = self.holding.first() {
            self.release_stream(slot, ahead)?;
        }
        Ok(())
    }

    /// Hands a stream's held launches to the device: all of them, unless more are ahead.
    pub(super) fn release_stream(&mut self, slot: usize, ahead: Ahead) -> DeviceResult<()> {
        let mut held = std::mem::take(&mut self.streams[slot].held);
        let mut done = 0;
        while let Some((len, whole)) = self.streams[slot]
            .rhythm
            .next_block(held.len() - done, ahead)
        {
            let block = &held[done..][..len];
            let replayed = whole && self.replay(slot, block)?;
            if !replayed && !self.launch_each(slot, block)? {
                done = held.len();
                break;
            }
            self.streams[slot]
                .rhythm
                .advance(block.iter().map(|queued| queued.shape), whole && !replayed);
            done += len;
        }
        held.drain(..done);
        if held.is_empty() {
            self.holding.retain(|&holder| holder != slot);
        }
        if ahead == Ahead::Boundary {
            self.streams[slot].rhythm.boundary();
        }
        self.streams[slot].held = held;
        Ok(())
    }

    /// Runs the block as a graph, if it has earned one.
    fn replay(&mut self, slot: usize, block: &[Queued<D::Function>]) -> DeviceResult<bool> {
        let stream = &self.streams[slot];
        let Some(graph) = self
            .auto_graphs
            .graph_for(&mut self.device, stream.id, block)?
        else {
            return Ok(false);
        };
        let launched = self.device.launch_graph(&stream.handle, graph);
        if launched.as_ref().is_err_and(|error| !error.is_fault()) {
            return Ok(false);
        }
        // A launch can fault before its own call returns, so it is a suspect even then.
        let span = self.begin_work(slot);
        block
            .iter()
            .for_each(|queued| span.add_launch(queued.op, queued.site, &queued.launch.kernel));
        launched?;
        let progress = &mut self.replies.progress;
        progress.submissions += 1;
        progress.auto_graphs_built = self.auto_graphs.built;
        progress.auto_graph_replays += 1;
        progress.auto_graph_launches += block.len() as u64;
        self.after_work(slot).map(|()| true)
    }

    /// Returns false if the driver refused one. The rest, and later ones on any stream, are dropped.
    fn launch_each(&mut self, slot: usize, block: &[Queued<D::Function>]) -> DeviceResult<bool> {
        for Queued {
            op, site, launch, ..
        } in block
        {
            match self.launch_now(slot, *op, *site, launch) {
                Err(error) if !error.code.ends_session() => {
                    self.fail(*op, *site, &launch.kernel.name, &error);
                    self.streams
                        .iter_mut()
                        .for_each(|stream| stream.held.retain(|queued| queued.op < *op));
                    return Ok(false);
                }
                result => result?,
            }
        }
        Ok(true)
    }
}
