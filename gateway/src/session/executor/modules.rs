//! Modules, their kernels and their variables.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use farwarp_protocol::command::{
    LoadFunction, QueryBlockSize, QueryOccupancy, SetFunctionAttribute, Source,
};
use farwarp_protocol::handshake::capability;
use farwarp_protocol::limits::{NAME_BYTES, PARAM_BYTES};
use farwarp_protocol::record::Scratch;
use farwarp_protocol::reply::{GlobalFacts, KernelFacts};
use farwarp_protocol::{Code, ModuleId};

use super::Executor;
use crate::device::{
    Device, DeviceError, DeviceResult, Global, Kernel, Loaded, attribute, function_attribute,
};
use crate::session::{Resource, Target};

const WARP_THREADS: u32 = 32;
/// An error lists this many of a module's kernels.
const NAMES_LISTED: usize = 12;

pub(super) struct Module<D: Device> {
    handle: D::Module,
    kernels: HashMap<String, Rc<Kernel<D::Function>>>,
    globals: Vec<Global>,
    host_bytes: u64,
    device_bytes: u64,
}

pub(super) struct Function<D: Device> {
    module: ModuleId,
    pub kernel: Rc<Kernel<D::Function>>,
    pub has_run: bool,
}

impl<D: Device> Executor<D> {
    pub(super) fn module_data(&mut self, id: ModuleId, chunk: &[u8]) -> DeviceResult<()> {
        self.modules.check_unused(id)?;
        if self.modules.has_failed(id) {
            return Ok(());
        }
        self.append_image(id, chunk).inspect_err(|cause| {
            self.take_image(id);
            self.modules.note_failure(id, cause);
        })
    }

    fn append_image(&mut self, id: ModuleId, chunk: &[u8]) -> DeviceResult<()> {
        if !self.images.contains(id) {
            self.ledger.take(Resource::Handles, 1)?;
            self.images.insert(id, Vec::new());
        }
        let limit = self.settings.module_bytes;
        if (self.images.get(id)?.len() + chunk.len()) as u64 > limit {
            let message =
                format!("the module is larger than this gateway's limit of {limit} bytes");
            return Err(DeviceError::new(Code::INVALID_MODULE, message));
        }
        self.ledger.take(Resource::HostMemory, chunk.len() as u64)?;
        self.images.get_mut(id)?.extend_from_slice(chunk);
        Ok(())
    }

    fn take_image(&mut self, id: ModuleId) -> Option<Vec<u8>> {
        let image = self.images.remove(id)?;
        self.ledger.give(Resource::HostMemory, image.len() as u64);
        self.ledger.give(Resource::Handles, 1);
        Some(image)
    }

    pub(super) fn load_module(&mut self, id: ModuleId, source: bool) -> DeviceResult<()> {
        self.modules.check_unused(id)?;
        if self.modules.has_failed(id) {
            return self.modules.get(id).map(drop);
        }
        // Loading can take seconds, and what has finished should not wait for that.
        self.poll(Instant::now())?;
        let image = self.take_image(id).unwrap_or_default();
        let module = self.with_handle(|this| {
            let image = if source { this.compile(&image)? } else { image };
            // Compiling is excused from the stall timeout only while it lasts.
            this.poll(Instant::now())?;
            this.charged(Resource::HostMemory, image.len() as u64, |this| {
                this.load_image(&image)
            })
        });
        let module = module.inspect_err(|cause| self.modules.note_failure(id, cause))?;

        for kernel in module.kernels.values() {
            self.replies.push(&KernelFacts {
                module: id,
                name: kernel.name.clone(),
                param_sizes: kernel
                    .params
                    .iter()
                    .map(|param| param.size as u32)
                    .collect(),
                attributes: kernel.attributes.iter().map(std::cell::Cell::get).collect(),
            });
        }
        for &Global {
            ref name,
            address,
            len,
        } in &module.globals
        {
            self.memory.add(address, len);
            self.replies.push(&GlobalFacts {
                module: id,
                name: name.clone(),
                address,
                len,
            });
        }
        self.modules.insert(id, module);
        self.replies.answer(self.current, [0; 2]);
        Ok(())
    }

    fn compile(&mut self, archive: &[u8]) -> DeviceResult<Vec<u8>> {
        let source: Source = Scratch::default()
            .unarchive("Source", archive)
            .map_err(|error| DeviceError::new(Code::INVALID_MODULE, error.to_string()))?;
        let fact = |id| self.device.facts().attribute(id).unwrap_or(0) as u32;
        let target = Target {
            architecture: 10 * fact(attribute::COMPUTE_CAPABILITY_MAJOR)
                + fact(attribute::COMPUTE_CAPABILITY_MINOR),
            binary: self
                .device
                .capabilities()
                .contains(&capability::BINARY_MODULES),
        };
        self.ledger.host.compile(&source, target)
    }

    fn load_image(&mut self, image: &[u8]) -> DeviceResult<Module<D>> {
        let invalid = |message: String| Err(DeviceError::new(Code::INVALID_MODULE, message));
        if image.is_empty() {
            return invalid("the module is empty".into());
        }
        let Loaded {
            module,
            kernels,
            globals,
            device_bytes,
        } = self.device.load_module(image)?;
        let names = kernels
            .iter()
            .map(|kernel| &kernel.name)
            .chain(globals.iter().map(|global| &global.name));
        if let Some(len) = names.map(String::len).find(|&len| len > NAME_BYTES) {
            return invalid(format!(
                "a name in the module has {len} bytes, and the limit is {NAME_BYTES}"
            ));
        }
        let too_long = |kernel: &&Kernel<_>| {
            kernel.params.len() > PARAM_BYTES
                || kernel
                    .params
                    .iter()
                    .any(|param| param.offset + param.size > PARAM_BYTES)
        };
        if let Some(kernel) = kernels.iter().find(too_long) {
            return invalid(format!(
                "the parameters of `{}` are longer than {PARAM_BYTES} bytes",
                kernel.name
            ));
        }
        self.ledger.take(Resource::DeviceMemory, device_bytes)?;
        let kernels = kernels
            .into_iter()
            .map(|kernel| (kernel.name.clone(), Rc::new(kernel)))
            .collect();
        Ok(Module {
            handle: module,
            kernels,
            globals,
            host_bytes: image.len() as u64,
            device_bytes,
        })
    }

    pub(super) fn unload_module(&mut self, id: ModuleId) -> DeviceResult<()> {
        self.take_image(id);
        let Some(module) = self.modules.remove(id) else {
            return Ok(());
        };
        let functions = self.functions.retain(|function| function.module != id);
        self.ledger.give(Resource::Handles, functions as u64);
        self.auto_graphs.forget(|kernel| {
            module
                .kernels
                .get(&kernel.name)
                .is_some_and(|own| Rc::ptr_eq(own, kernel))
        });
        self.lingering.push(module);
        self.release_modules()
    }

    /// Unloads the lingering modules that no graph holds any more.
    pub(super) fn release_modules(&mut self) -> DeviceResult<()> {
        if self.lingering.is_empty() {
            return Ok(());
        }
        // Work in flight holds its kernels too.
        self.drain()?;
        let unused = |module: &mut Module<D>| {
            module
                .kernels
                .values()
                .all(|kernel| Rc::strong_count(kernel) == 1)
        };
        for module in self.lingering.extract_if(.., unused) {
            module
                .globals
                .iter()
                .for_each(|global| self.memory.remove(global.address));
            self.ledger.give(Resource::Handles, 1);
            self.ledger.give(Resource::HostMemory, module.host_bytes);
            self.ledger
                .give(Resource::DeviceMemory, module.device_bytes);
        }
        Ok(())
    }

    pub(super) fn load_function(&mut self, load: &LoadFunction) -> DeviceResult<()> {
        self.functions.check_unused(load.function)?;
        let kernel = self.with_handle(|this| {
            let kernel = this.modules.get(load.module)?.kernel(&load.name)?;
            let local_bytes = kernel.attributes[function_attribute::LOCAL_SIZE_BYTES].get();
            this.reserve_stack(local_bytes.max(0) as u64)
                .map(|()| kernel)
        });
        let kernel =
            kernel.inspect_err(|cause| self.functions.note_failure(load.function, cause))?;
        self.functions.insert(
            load.function,
            Function {
                module: load.module,
                kernel,
                has_run: false,
            },
        );
        Ok(())
    }

    pub(super) fn set_function_attribute(
        &mut self,
        set: &SetFunctionAttribute,
    ) -> DeviceResult<()> {
        let kernel = self.functions.get(set.function)?.kernel.clone();
        let (index, value) = (set.attribute as usize, set.value);
        let allowed = match index {
            function_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let per_block = self
                    .device
                    .facts()
                    .attribute(attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
                0..=per_block.unwrap_or(0)
                    - kernel.attributes[function_attribute::SHARED_SIZE_BYTES].get()
            }
            function_attribute::PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
            _ => {
                return Err(DeviceError::new(
                    Code::UNSUPPORTED,
                    format!("function attribute {index} cannot be set"),
                ));
            }
        };
        if !allowed.contains(&value) {
            let message = format!(
                "attribute {index} of `{}` must be in {allowed:?}, not {value}",
                kernel.name
            );
            return Err(DeviceError::new(Code::INVALID_VALUE, message));
        }
        if kernel.attributes[index].get() != value {
            self.device
                .set_function_attribute(&kernel.function, index, value)?;
            kernel.attributes[index].set(value);
            self.auto_graphs.forget(|other| Rc::ptr_eq(other, &kernel));
        }
        Ok(())
    }

    pub(super) fn query_global(&mut self, id: ModuleId, name: &str) -> DeviceResult<[u64; 2]> {
        let module = self.modules.get_mut(id)?;
        if let Some(global) = module.globals.iter().find(|global| global.name == name) {
            return Ok([global.address, global.len]);
        }
        let missing = || {
            DeviceError::new(
                Code::NOT_FOUND,
                format!("the module has no variable named {name:?}"),
            )
        };
        let global = self
            .device
            .global(&module.handle, name)?
            .ok_or_else(missing)?;
        self.memory.add(global.address, global.len);
        let answer = [global.address, global.len];
        module.globals.push(global);
        Ok(answer)
    }

    pub(super) fn query_occupancy(&mut self, query: &QueryOccupancy) -> DeviceResult<[u64; 2]> {
        let kernel = &self.functions.get(query.function)?.kernel;
        if query.block_threads == 0 {
            return Err(DeviceError::new(
                Code::INVALID_VALUE,
                "a block has at least one thread",
            ));
        }
        Ok([
            occupancy(
                &mut self.device,
                kernel,
                query.block_threads,
                query.shared_bytes,
            )?
            .into(),
            0,
        ])
    }

    /// The largest block with which the most threads are resident.
    pub(super) fn query_block_size(&mut self, query: &QueryBlockSize) -> DeviceResult<[u64; 2]> {
        let kernel = &self.functions.get(query.function)?.kernel;
        let allowed = kernel.attributes[function_attribute::MAX_THREADS_PER_BLOCK]
            .get()
            .max(0) as u32;
        let most = if query.max_threads == 0 {
            allowed
        } else {
            allowed.min(query.max_threads)
        };
        let (mut best_blocks, mut best_threads) = (0, 0);
        for warps in (1..=most.div_ceil(WARP_THREADS)).rev() {
            let threads = most.min(warps * WARP_THREADS);
            let blocks = occupancy(&mut self.device, kernel, threads, query.shared_bytes)?;
            if blocks * threads > best_blocks * best_threads {
                (best_blocks, best_threads) = (blocks, threads);
            }
        }
        let multiprocessors = self
            .device
            .facts()
            .attribute(attribute::MULTIPROCESSOR_COUNT)
            .unwrap_or(1);
        Ok([
            u64::from(best_blocks) * multiprocessors as u64,
            best_threads.into(),
        ])
    }
}

/// A block that could not be launched at all has an occupancy of 0.
fn occupancy<D: Device>(
    device: &mut D,
    kernel: &Kernel<D::Function>,
    threads: u32,
    shared_bytes: u32,
) -> DeviceResult<u32> {
    let exceeds =
        |value: u32, attribute: usize| i64::from(value) > kernel.attributes[attribute].get().into();
    if exceeds(threads, function_attribute::MAX_THREADS_PER_BLOCK)
        || exceeds(
            shared_bytes,
            function_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES,
        )
    {
        return Ok(0);
    }
    device.occupancy(&kernel.function, threads, shared_bytes)
}

impl<D: Device> Module<D> {
    fn kernel(&self, name: &str) -> DeviceResult<Rc<Kernel<D::Function>>> {
        self.kernels.get(name).cloned().ok_or_else(|| {
            let mut names: Vec<&str> = self.kernels.keys().map(String::as_str).collect();
            names.sort_unstable();
            if names.len() > NAMES_LISTED {
                names.truncate(NAMES_LISTED);
                names.push("...");
            }
            let known = if names.is_empty() {
                "none".into()
            } else {
                names.join(", ")
            };
            DeviceError::new(
                Code::NOT_FOUND,
                format!("the module has no kernel named {name:?}; it has {known}"),
            )
        })
    }
}
