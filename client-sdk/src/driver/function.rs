use std::sync::Arc;

use farwarp_protocol::FunctionId;
use farwarp_protocol::command::SetFunctionAttribute;

use super::CudaModule;
use super::sys::CUfunction_attribute;
use crate::call::Call;
use crate::error::{ErrorKind, Result};

/// A kernel of a module.
#[derive(Clone, Debug)]
pub struct CudaFunction {
    pub(super) id: FunctionId,
    pub(super) name: Arc<str>,
    pub(super) module: Arc<CudaModule>,
}

macro_rules! attributes {
    ($($(#[$doc:meta])* $method:ident => $attribute:ident;)*) => {$(
        $(#[$doc])*
        /// **Waits** as [`get_attribute`](Self::get_attribute) does.
        #[track_caller]
        pub fn $method(&self) -> Result<i32> {
            self.get_attribute(CUfunction_attribute::$attribute)
        }
    )*};
}

impl CudaFunction {
    /// A fact about the kernel. **Waits** if its module has yet to load, so at most once a module;
    /// [`CudaModule::wait_loaded_async`] does not.
    #[track_caller]
    pub fn get_attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let (call, module) = (Call::here(&"get_attribute"), &self.module);
        let key = (self.id, attribute as u32);
        if let Some(&value) = module.attributes_set.lock().get(&key) {
            return Ok(value);
        }
        module.loading(call).blocking().wait()?;
        let known = module.facts(|facts| {
            let attributes = facts.kernels.get(&*self.name)?;
            Some(attributes.get(attribute as usize).copied())
        });
        let (kind, message) = match known {
            Some(Some(value)) => return Ok(value),
            Some(None) => (ErrorKind::Unsupported, "the device lacks that attribute"),
            None => (ErrorKind::NotFound, "the module has no such kernel"),
        };
        Err(call.error(kind, message).in_kernel(&self.name))
    }

    attributes! {
        /// Registers for each thread.
        num_regs => CU_FUNC_ATTRIBUTE_NUM_REGS;
        /// Static shared memory for each block.
        shared_size_bytes => CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        /// Constant memory.
        const_size_bytes => CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES;
        /// Local memory for each thread.
        local_size_bytes => CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
        /// The largest block that it can launch with.
        max_threads_per_block => CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
        /// The architecture of its PTX, such as 75.
        ptx_version => CU_FUNC_ATTRIBUTE_PTX_VERSION;
        /// The architecture of its machine code, such as 90.
        binary_version => CU_FUNC_ATTRIBUTE_BINARY_VERSION;
    }

    /// Changes a setting of the kernel for later launches. Queues.
    ///
    /// More than 48 KiB of dynamic shared memory needs
    /// [`CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`](CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES).
    #[track_caller]
    pub fn set_attribute(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        let call = Call::here(&"set_attribute");
        let most = match attribute {
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                0..=self
                    .module
                    .context
                    .launch_limits
                    .shared_bytes
                    .min(i32::MAX as u32) as i32
            }
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
            _ => {
                let message = format!("{attribute:?} cannot be set");
                return Err(call.error(ErrorKind::InvalidValue, message));
            }
        };
        if !most.contains(&value) {
            let message = format!("{attribute:?} must be within {most:?}, and {value} is not");
            return Err(call.error(ErrorKind::InvalidValue, message));
        }
        let mut queue = self.module.context.session.begin(call)?;
        let set = SetFunctionAttribute {
            site: queue.site(call),
            function: self.id,
            attribute: attribute as u32,
            value,
        };
        queue.push_fallible(&set, &[]);
        (self.module.attributes_set.lock()).insert((self.id, set.attribute), value);
        Ok(())
    }
}
