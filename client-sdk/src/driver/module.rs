use std::sync::Arc;

use farwarp_protocol::command::QueryGlobal;
use farwarp_protocol::limits::NAME_BYTES;
use farwarp_protocol::{FunctionId, ModuleId, Op};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::context::saturate;
use super::pointer::Place;
use super::{CudaContext, CudaFunction, CudaStream, CudaViewMut};
use crate::call::Call;
use crate::error::{ErrorKind, Result};
use crate::nvrtc::Ptx;
use crate::pending::Pending;
use crate::profile::WaitKind;
use crate::queue::ResourceId;
use crate::session::{Goal, ModuleFacts, Ticket};

/// Loaded kernels and their globals. Its functions, and graphs that use them, keep it alive.
#[derive(Debug)]
pub struct CudaModule {
    id: ModuleId,
    loaded_by: Op,
    pub(super) resource: ResourceId,
    pub(super) context: Arc<CudaContext>,
    /// So that asking for a function again costs the gateway nothing.
    functions: Mutex<FxHashMap<Arc<str>, FunctionId>>,
    pub(super) attributes_set: Mutex<FxHashMap<(FunctionId, u32), i32>>,
}

impl CudaContext {
    /// Loads PTX, a cubin, a fatbin or CUDA C++ source. Queues.
    ///
    /// A module that does not load or compile fails at the next wait, with the compiler's log.
    #[track_caller]
    pub fn load_module(self: &Arc<Self>, ptx: Ptx) -> Result<Arc<CudaModule>> {
        let call = Call::here(&"load_module");
        let (image, is_source) = ptx.into_image().map_err(|error| error.during(call))?;
        let most = self.session.info.greeting.module_bytes;
        if image.len() as u64 > most {
            let message = format!(
                "the module has {} bytes, and the gateway takes at most {most}",
                image.len()
            );
            return Err(call.error(ErrorKind::InvalidModule, message));
        }
        let mut queue = self.session.begin(call)?;
        let (id, loaded_by) = queue.load_module(call, &image, is_source);
        Ok(Arc::new(CudaModule {
            id,
            loaded_by,
            resource: queue.hold_module(id),
            context: self.clone(),
            functions: Mutex::default(),
            attributes_set: Mutex::default(),
        }))
    }
}

impl CudaModule {
    /// The kernel of that name. Queues: an unknown name fails at the next wait.
    #[track_caller]
    pub fn load_function(self: &Arc<Self>, fn_name: &str) -> Result<CudaFunction> {
        let call = Call::here(&"load_function");
        check_name(call, fn_name)?;
        let name: Arc<str> = fn_name.into();
        let mut queue = self.context.session.begin(call)?;
        let mut functions = self.functions.lock();
        let id = *(functions.entry(name.clone()))
            .or_insert_with(|| queue.load_function(call, self.id, fn_name));
        Ok(CudaFunction {
            id,
            name,
            module: self.clone(),
        })
    }

    /// **Waits** until the module has loaded, unless that is known. After it, the attributes of its
    /// functions and the places of its globals are local.
    #[track_caller]
    pub fn wait_loaded(&self) -> Result<()> {
        self.wait_loaded_async().block()
    }

    /// A handle that is ready once the module has loaded. Local.
    #[track_caller]
    pub fn wait_loaded_async(&self) -> Pending<()> {
        Pending::done(self.loading(Call::here(&"wait_loaded")))
    }

    /// The bytes of a `__device__` or `__constant__` variable. **Waits** if the module has yet to
    /// load, or if the device could not list the variable; then the first time only.
    ///
    /// Copies through the view are ordered with kernels on `stream`, as in CUDA, and with kernels
    /// on other streams only by events.
    #[track_caller]
    pub fn get_global<'a>(
        self: &'a Arc<Self>,
        name: &str,
        stream: &'a Arc<CudaStream>,
    ) -> Result<CudaViewMut<'a, u8>> {
        let call = Call::here(&"get_global");
        check_name(call, name)?;
        stream.check_session(call, &self.context, "module")?;
        let [address, len] = match self.facts(|facts| facts.globals.get(name).copied()) {
            Some(known) => known,
            None => {
                let (module, wanted) = (self.id, name.into());
                let ask = |site| QueryGlobal {
                    site,
                    module,
                    name: wanted,
                };
                let found = self.context.query(call, ask)?.blocking().value()?;
                self.facts(|facts| facts.globals.insert(name.into(), found));
                found
            }
        };
        if address.checked_add(len).is_none() {
            return Err(crate::session::violation("puts a global at no address"));
        }
        let place = Place::new(self.resource, address, saturate(len));
        Ok(CudaViewMut::at(place, stream))
    }

    pub(super) fn loading(&self, call: Call) -> Ticket {
        let inbox = self.context.session.shared.inbox.lock();
        let op = Some(self.loaded_by).filter(|op| inbox.loading.contains_key(op));
        drop(inbox);
        let goal = Goal::Loaded(self.id, op.unwrap_or(0));
        Ticket::new(self.context.clone(), call, WaitKind::Query, goal)
    }

    pub(super) fn facts<R>(&self, read: impl FnOnce(&mut ModuleFacts) -> Option<R>) -> Option<R> {
        let mut inbox = self.context.session.shared.inbox.lock();
        inbox.modules.get_mut(&self.id).and_then(read)
    }
}

fn check_name(call: Call, name: &str) -> Result<()> {
    if name.len() > NAME_BYTES {
        let message = format!("a name has at most {NAME_BYTES} bytes");
        return Err(call.error(ErrorKind::InvalidValue, message));
    }
    Ok(())
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        self.context.session.lock().release(self.resource);
    }
}
