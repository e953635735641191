//! Loading modules, and keeping each for as long as any work can use it.

use std::cell::Cell;
use std::sync::Arc;

use farwarp_protocol::Code;
use farwarp_ptx_vm as vm;
use parking_lot::Mutex;

use super::{CpuDevice, facts};
use crate::device::{DeviceError, DeviceResult, Global, Kernel, Loaded, Param};

const CUBIN_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();

/// Modules that nothing uses any more. Their last user may be the device's thread, at a time
/// when it holds the memory, so their variables are released at the next load.
type Retired = Arc<Mutex<Vec<Arc<vm::Module>>>>;

pub struct CpuModule {
    loaded: Arc<vm::Module>,
    retired: Retired,
}

impl CpuModule {
    pub(super) fn globals(&self) -> impl Iterator<Item = Global> {
        let globals = self.loaded.globals().iter();
        globals.map(|global| Global {
            name: global.name.clone(),
            address: global.address,
            len: global.size,
        })
    }
}

impl Drop for CpuModule {
    fn drop(&mut self) {
        self.retired.lock().push(self.loaded.clone());
    }
}

#[derive(Clone)]
pub struct CpuFunction {
    pub(super) kernel: Arc<vm::Kernel>,
    _module: Arc<CpuModule>,
}

#[derive(Default)]
pub(super) struct Loader {
    retired: Retired,
}

impl Loader {
    pub fn load(&self, image: &[u8], memory: &mut vm::Memory) -> DeviceResult<Loaded<CpuDevice>> {
        for module in self.retired.lock().drain(..) {
            module.unload(memory);
        }
        if image.starts_with(CUBIN_MAGIC) || image.starts_with(FATBIN_MAGIC) {
            let message = "the CPU device runs PTX only, and this module is a cubin or a fatbin";
            return Err(DeviceError::new(Code::UNSUPPORTED, message));
        }
        // Bytes that are not UTF-8 do no harm in comments and file names, and are refused elsewhere.
        let loaded =
            vm::Module::load(&String::from_utf8_lossy(image), memory).map_err(|error| {
                DeviceError::new(
                    Code::INVALID_MODULE,
                    format!("the CPU device cannot load this PTX: {error}"),
                )
            })?;
        let module = Arc::new(CpuModule {
            loaded: Arc::new(loaded),
            retired: self.retired.clone(),
        });

        let constants = module
            .loaded
            .globals()
            .iter()
            .filter(|global| global.is_constant);
        let constant_bytes = constants.map(|global| global.size).sum();
        let param = |span: &vm::Span| Param {
            offset: span.offset as usize,
            size: span.size as usize,
        };
        let describe = |kernel: &Arc<vm::Kernel>| Kernel {
            name: kernel.name().into(),
            params: kernel.parameters().iter().map(param).collect(),
            attributes: facts::function_attributes(kernel, constant_bytes).map(Cell::new),
            function: CpuFunction {
                kernel: kernel.clone(),
                _module: module.clone(),
            },
        };
        let kernels = module.loaded.kernels().iter().map(describe).collect();
        let globals = module.globals().collect();
        Ok(Loaded {
            device_bytes: module.globals().map(|global| global.len).sum(),
            module,
            kernels,
            globals,
        })
    }
}
