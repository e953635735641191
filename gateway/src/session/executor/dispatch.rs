//! Sends each command to its handler, and decides what is skipped after a failure.

use farwarp_protocol::command::{Command, Configure};
use farwarp_protocol::reply::Skipped;
use farwarp_protocol::{Code, Site, StreamId};

use super::Executor;
use crate::device::{Device, DeviceError, DeviceResult, Loop};
use crate::session::auto_graph::Ahead;

impl<D: Device> Executor<D> {
    /// Carries out one command. An error ends the session; a command that merely fails is
    /// reported to the client.
    #[inline]
    pub fn execute(&mut self, command: Command, tail: &[u8]) -> DeviceResult<()> {
        self.current.op += 1;
        self.replies.progress.ops += 1;
        match command {
            Command::Launch(launch) => self.launch(&launch, tail),
            other => {
                self.execute_other(other, tail)?;
                self.keep_up()
            }
        }
    }

    fn execute_other(&mut self, command: Command, tail: &[u8]) -> DeviceResult<()> {
        use Command as C;
        self.end_runs(stream_of(&command))?;
        let nowhere = Site::default();
        match command {
            C::Launch(launch) => self.launch(&launch, tail),
            C::Configure(switches) => self.always(nowhere, |this| this.configure(switches)),
            C::ClearError(_) => {
                self.failed = false;
                self.replies.answer(self.current, [0; 2]);
                Ok(())
            }
            C::Close(_) => self.close(),

            C::Map(map) => self.always(map.site, |this| this.map(map.address, map.len)),
            C::Unmap(unmap) => self.always(nowhere, |this| this.unmap(unmap.address)),

            C::CreateStream(new) => self.always(new.site, |this| {
                this.create_stream(new.stream, new.priority)
            }),
            C::Fence(fence) => self.always(nowhere, |this| this.fence(fence.stream, fence.after)),
            C::Notify(notify) => {
                self.notifying(nowhere, notify.stream, |this| this.notify(notify.stream))
            }
            C::RecordEvent(record) => self.notifying(record.site, record.stream, |this| {
                this.record_event(&record)
            }),
            C::WaitEvent(wait) => {
                self.always(wait.site, |this| this.wait_event(wait.stream, wait.event))
            }
            C::DestroyEvent(destroy) => {
                self.destroy_event(destroy.event);
                Ok(())
            }
            C::QueryElapsed(query) => self.request(query.site, |this| {
                this.query_elapsed(query.start, query.end)
            }),

            C::ModuleData(data) => {
                self.always(data.site, |this| this.module_data(data.module, tail))
            }
            C::LoadModule(load) => {
                let loaded = self.load_module(load.module, load.source);
                self.conclude(load.site, true, loaded)
            }
            C::UnloadModule(unload) => {
                self.always(nowhere, |this| this.unload_module(unload.module))
            }
            C::LoadFunction(load) => {
                let loaded = self.load_function(&load);
                self.conclude_kernel(load.site, &load.name, loaded)
            }
            C::SetFunctionAttribute(set) => {
                self.always(set.site, |this| this.set_function_attribute(&set))
            }
            C::QueryGlobal(query) => self.query(query.site, |this| {
                this.query_global(query.module, &query.name)
            }),
            C::QueryOccupancy(query) => self.query(query.site, |this| this.query_occupancy(&query)),
            C::QueryBlockSize(query) => {
                self.query(query.site, |this| this.query_block_size(&query))
            }

            C::Fill(fill) => self.queue_work(fill.site, fill.queue, self.memory.fill(&fill)),
            C::DeviceCopy(copy) => self.queue_work(copy.site, copy.queue, self.memory.copy(&copy)),
            C::Gemm(gemm) => self.queue_work(gemm.site, gemm.queue, self.memory.gemm(gemm)),

            C::Upload(upload) => self.unless_failed(upload.site, |this| this.upload(&upload, tail)),
            C::UploadCached(upload) => self.query(upload.site, |this| this.upload_cached(&upload)),
            C::Download(download) => self.request(download.site, |this| this.download(&download)),

            C::BeginGraph(begin) => self.building(begin.site, begin.graph, |this| {
                this.begin_graph(begin.graph)
            }),
            C::After(after) => self.building(after.site, after.graph, |this| {
                this.set_after(after.graph, after.nodes)
            }),
            C::AddChild(add) => self.building(add.site, add.graph, |this| {
                this.nest(add.site, add.graph, add.child, None)
            }),
            C::AddLoop(add) => {
                let address = |address| Some(address).filter(|&address| address != 0);
                let passes = Loop {
                    max_passes: add.max_passes,
                    flag: address(add.flag),
                    passes: address(add.passes),
                };
                self.building(add.site, add.graph, |this| {
                    this.nest(add.site, add.graph, add.body, Some(passes))
                })
            }
            C::EndGraph(end) => {
                self.building(end.site, end.graph, |this| this.end_graph(end.graph))
            }
            C::PrepareGraph(prepare) => {
                self.always(prepare.site, |this| this.prepare_graph(prepare.graph))
            }
            C::LaunchGraph(launch) => {
                self.unless_failed(launch.site, |this| this.launch_graph(&launch))
            }
            C::SetNodeArgs(set) => self.always(set.site, |this| this.set_node_args(&set, tail)),
            C::DestroyGraph(destroy) => {
                self.always(nowhere, |this| this.destroy_graph(destroy.graph))
            }

            C::QueryMemory(query) => self.query(query.site, Self::query_memory),
            C::SetLimit(set) => self.always(set.site, |this| this.set_limit(set.limit, set.value)),
            C::QueryLimit(query) => self.query(query.site, |this| this.query_limit(query.limit)),

            C::Unknown(kind) => {
                let message =
                    format!("this gateway does not know command {kind}; it may be too old");
                // It may be a request, whose sender must not wait for ever.
                self.conclude(
                    nowhere,
                    true,
                    Err(DeviceError::new(Code::UNSUPPORTED, message)),
                )
            }
        }
    }

    pub(super) fn always(
        &mut self,
        site: Site,
        handler: impl FnOnce(&mut Self) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        let result = handler(self);
        self.conclude(site, false, result)
    }

    pub(super) fn unless_failed(
        &mut self,
        site: Site,
        handler: impl FnOnce(&mut Self) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        if self.failed {
            Ok(())
        } else {
            self.always(site, handler)
        }
    }

    /// A request whose handler sees to the answer.
    fn request(
        &mut self,
        site: Site,
        handler: impl FnOnce(&mut Self) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        if self.failed {
            self.replies.push(&Skipped {
                op: self.current.op,
            });
            return Ok(());
        }
        let result = handler(self);
        self.conclude(site, true, result)
    }

    /// A request that is answered at once.
    fn query(
        &mut self,
        site: Site,
        handler: impl FnOnce(&mut Self) -> DeviceResult<[u64; 2]>,
    ) -> DeviceResult<()> {
        self.request(site, |this| {
            handler(this).map(|values| this.replies.answer(this.current, values))
        })
    }

    fn configure(&mut self, switches: Configure) -> DeviceResult<()> {
        if switches.pinpoint_faults {
            self.drain()?;
        }
        let auto_graphs =
            switches.auto_graphs && self.settings.auto_graphs && !switches.pinpoint_faults;
        self.switches = Configure {
            auto_graphs,
            ..switches
        };
        Ok(())
    }

    /// Hands all held launches to the device. Those of `stream` end at a boundary.
    pub(super) fn end_runs(&mut self, stream: Option<StreamId>) -> DeviceResult<()> {
        if let Some(&slot) = stream.and_then(|stream| self.stream_slots.get(stream).ok()) {
            self.release_stream(slot, Ahead::Boundary)?;
        }
        self.release_launches(Ahead::Pause)
    }
}

/// The stream on which the command follows the launches before it.
fn stream_of(command: &Command) -> Option<StreamId> {
    use Command as C;
    match command {
        C::Fence(command) => Some(command.stream),
        C::Notify(command) => Some(command.stream),
        C::RecordEvent(command) => Some(command.stream),
        C::WaitEvent(command) => Some(command.stream),
        C::Upload(command) => Some(command.stream),
        C::UploadCached(command) => Some(command.stream),
        C::Download(command) => Some(command.stream),
        C::LaunchGraph(command) => Some(command.stream),
        C::Fill(command) => command.queue.graph().err(),
        C::DeviceCopy(command) => command.queue.graph().err(),
        C::Gemm(command) => command.queue.graph().err(),
        _ => None,
    }
}
