use farwarp_protocol::FunctionId;
use farwarp_protocol::limits::PARAM_BYTES;
use farwarp_protocol::reply::DeviceFacts;
use smallvec::SmallVec;

use super::arguments::Arguments;
use super::sys::{CUdevice_attribute as Attribute, CUevent_flags};
use super::{
    CudaEvent, CudaFunction, CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceRepr, DeviceSlice,
};
use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};
use crate::queue::{Access, Kernel, Use};

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    /// Blocks along x, y and z.
    pub grid_dim: (u32, u32, u32),
    /// Threads in a block along x, y and z.
    pub block_dim: (u32, u32, u32),
    /// Dynamic shared memory for each block.
    pub shared_mem_bytes: u32,
}

impl LaunchConfig {
    /// Enough blocks of 1024 threads for `n` elements. As in cudarc, 0 gives a grid that fails.
    pub fn for_num_elems(n: u32) -> Self {
        Self {
            grid_dim: (n.div_ceil(1024), 1, 1),
            block_dim: (1024, 1, 1),
            shared_mem_bytes: 0,
        }
    }
}

/// What no kernel on the device can exceed. The gateway checks each kernel's own limits.
pub(crate) struct LaunchLimits {
    pub threads: u32,
    pub shared_bytes: u32,
    block: [u32; 3],
    grid: [u32; 3],
}

impl LaunchLimits {
    pub fn of(device: &DeviceFacts) -> Self {
        let most = |id| device.attribute(id).map_or(u32::MAX, |value| value as u32);
        let three = |x: Attribute| [0, 1, 2].map(|axis| most(x as u32 + axis));
        Self {
            threads: most(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK as u32),
            shared_bytes: most(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN as u32,
            ),
            block: three(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X),
            grid: three(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X),
        }
    }

    #[inline]
    fn check(&self, config: &LaunchConfig) -> Result<(), String> {
        let (grid, block): ([u32; 3], [u32; 3]) = (config.grid_dim.into(), config.block_dim.into());
        let is_within = |sizes: [u32; 3], most: [u32; 3]| {
            (0..3).all(|axis| sizes[axis].wrapping_sub(1) < most[axis])
        };
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        if threads > self.threads {
            Err(format!(
                "a block of {block:?} has {threads} threads, and the device allows {}",
                self.threads
            ))
        } else if !is_within(block, self.block) {
            let most = self.block;
            Err(format!(
                "a block of {block:?} is outside [1, 1, 1] to {most:?}"
            ))
        } else if !is_within(grid, self.grid) {
            let most = self.grid;
            Err(format!(
                "a grid of {grid:?} is outside [1, 1, 1] to {most:?}"
            ))
        } else if config.shared_mem_bytes > self.shared_bytes {
            Err(format!(
                "a block asks for {} bytes of shared memory, and the device allows {}",
                config.shared_mem_bytes, self.shared_bytes
            ))
        } else {
            Ok(())
        }
    }
}

/// A kernel and its arguments, from [`CudaStream::launch_builder`].
///
/// It uses the heap only beyond 15 buffers or about 400 bytes of arguments.
#[derive(Debug)]
pub struct LaunchArgs<'a> {
    stream: &'a CudaStream,
    function: &'a CudaFunction,
    values: Arguments,
    pub(crate) uses: SmallVec<[Use; 16]>,
    flaw: Option<Flaw>,
    events: Option<CUevent_flags>,
}

/// What is wrong with an argument. `arg` cannot fail, so the launch reports it.
#[derive(Debug)]
enum Flaw {
    OtherSession,
    Buffer(DriverError),
}

/// Adds an argument to a launch: `&value`, `&buffer` to read it or `&mut buffer` to write it.
///
/// # Safety
///
/// There is nothing to uphold. The trait is unsafe so that impls written for cudarc still build.
pub unsafe trait PushKernelArg<T> {
    /// Adds the kernel's next argument. Local.
    fn arg(&mut self, arg: T) -> &mut Self;
}

impl CudaStream {
    /// Starts a launch of `func` on this stream. Local.
    #[inline]
    pub fn launch_builder<'a>(&'a self, func: &'a CudaFunction) -> LaunchArgs<'a> {
        let mut uses = SmallVec::new();
        uses.push(Use {
            resource: func.module.resource,
            access: Access::Keep,
        });
        LaunchArgs {
            stream: self,
            function: func,
            values: Arguments::new(),
            uses,
            flaw: None,
            events: None,
        }
    }
}

impl LaunchArgs<'_> {
    /// Makes each launch return an event from just before it and one from just after. Local.
    pub fn record_kernel_launch(&mut self, flags: CUevent_flags) -> &mut Self {
        self.events = Some(flags);
        self
    }

    /// Launches the kernel. Queues.
    ///
    /// This is safe, unlike cudarc's: a kernel can harm only its own session. An impossible shape
    /// fails here. A wrong argument count or size, and a fault, fail at the next wait.
    #[inline]
    #[track_caller]
    pub fn launch(&mut self, cfg: LaunchConfig) -> Result<Option<(CudaEvent, CudaEvent)>> {
        self.launch_as(Call::here(&"launch"), cfg, false)
    }

    /// Launches a kernel whose blocks are all resident at once, so that they can synchronize with
    /// each other. Queues.
    #[track_caller]
    pub fn launch_cooperative(
        &mut self,
        cfg: LaunchConfig,
    ) -> Result<Option<(CudaEvent, CudaEvent)>> {
        self.launch_as(Call::here(&"launch_cooperative"), cfg, true)
    }

    // Inlined, so that the usual `Ok(None)` is never built in memory and copied.
    #[inline(always)]
    #[track_caller]
    fn launch_as(
        &self,
        call: Call,
        config: LaunchConfig,
        cooperative: bool,
    ) -> Result<Option<(CudaEvent, CudaEvent)>> {
        match self.events {
            None => self.submit(call, config, cooperative).map(|()| None),
            Some(_) => self
                .submit_between_events(call, config, cooperative)
                .map(Some),
        }
    }

    #[inline]
    fn submit(&self, call: Call, config: LaunchConfig, cooperative: bool) -> Result<()> {
        let kernel = self.kernel(call, config, cooperative)?;
        let mut queue = self.stream.session().begin(call)?;
        queue.launch(call, self.stream.id, (kernel, self.args()), &self.uses)
    }

    #[cold]
    #[track_caller]
    fn submit_between_events(
        &self,
        call: Call,
        config: LaunchConfig,
        cooperative: bool,
    ) -> Result<(CudaEvent, CudaEvent)> {
        self.kernel(call, config, cooperative)?;
        let start = self.stream.record_event(self.events)?;
        self.submit(call, config, cooperative)?;
        Ok((start, self.stream.record_event(self.events)?))
    }

    #[inline(always)]
    pub(crate) fn kernel(
        &self,
        call: Call,
        config: LaunchConfig,
        cooperative: bool,
    ) -> Result<Kernel> {
        let function = self.check(call, self.stream)?;
        if let Err(message) = self.stream.context().launch_limits.check(&config) {
            return Err(self.error(call, ErrorKind::InvalidLaunch, &message));
        }
        Ok(Kernel {
            function,
            config,
            cooperative,
        })
    }

    /// The function, if the arguments are fit for use in the session of `stream`.
    #[inline]
    pub(crate) fn check(&self, call: Call, stream: &CudaStream) -> Result<FunctionId> {
        stream.check_session(call, self.stream.context(), "launch")?;
        stream.check_session(call, &self.function.module.context, "function")?;
        match &self.flaw {
            Some(Flaw::Buffer(error)) => Err(error.clone()),
            Some(Flaw::OtherSession) => {
                let message = "a buffer among the arguments belongs to another session";
                Err(self.error(call, ErrorKind::WrongSession, message))
            }
            None if let Some(bytes) = self.values.excess() => {
                let message = format!(
                    "the arguments take {bytes} bytes, and a kernel takes at most {PARAM_BYTES}"
                );
                Err(self.error(call, ErrorKind::InvalidArguments, &message))
            }
            None => Ok(self.function.id),
        }
    }

    #[cold]
    pub(crate) fn error(&self, call: Call, kind: ErrorKind, message: &str) -> DriverError {
        call.error(kind, message).in_kernel(&self.function.name)
    }

    #[inline]
    pub(crate) fn args(&self) -> &[u8] {
        self.values.bytes()
    }

    #[inline(always)]
    fn push_value<T: DeviceRepr>(&mut self, value: &T) -> &mut Self {
        self.values.push(value);
        self
    }

    #[inline(always)]
    fn push_buffer<T>(&mut self, buffer: &impl DeviceSlice<T>, access: Access) -> &mut Self {
        let place = buffer.device_place();
        if let Some(flaw) = &place.flaw {
            self.flaw = Some(Flaw::Buffer(flaw.clone()));
        } else if **buffer.stream().context() != **self.stream.context() {
            self.flaw = Some(Flaw::OtherSession);
        }
        let resource = place.resource;
        self.uses.push(Use { resource, access });
        self.push_value(&place.address)
    }
}

// SAFETY: the trait asks for nothing.
unsafe impl<'a, 'b: 'a, T: DeviceRepr> PushKernelArg<&'b T> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, arg: &'b T) -> &mut Self {
        self.push_value(arg)
    }
}

macro_rules! buffer_arguments {
    ($($type:ty => $access:ident,)*) => {$(
        // SAFETY: the trait asks for nothing.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<$type> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, arg: $type) -> &mut Self {
                self.push_buffer(&*arg, Access::$access)
            }
        }
    )*};
}

buffer_arguments! {
    &'b CudaSlice<T> => Read,
    &'b CudaView<'_, T> => Read,
    &'b CudaViewMut<'_, T> => Read,
    &'b mut CudaSlice<T> => Write,
    &'b mut CudaViewMut<'_, T> => Write,
}
