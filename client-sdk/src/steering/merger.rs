//! Holds steering calls back until something else happens, then launches them together.

use farwarp_protocol::{FunctionId, ModuleId};

use super::batch::{Batch, Entry, Shape, TABLE_SIZES};
use crate::call::Call;
use crate::error::{ErrorKind, Result};
use crate::queue::{Kernel, Queue, Use, Work};

const KERNELS: &str = include_str!("kernels.ptx");

/// In the order of the protocol's element numbers.
const ELEMENT_NAMES: [&str; 3] = ["f32", "f16", "bf16"];

#[derive(Default)]
pub(crate) struct Merger {
    merges: bool,
    /// Set while the batch holds calls.
    open: Option<Shape>,
    batch: Batch,
    /// The batch has sat out one tick, so that the timer rarely cuts one in two.
    is_old: bool,
    args: Vec<u8>,
    module: Option<ModuleId>,
    functions: [[Option<FunctionId>; TABLE_SIZES.len()]; ELEMENT_NAMES.len()],
}

impl Merger {
    pub fn new(merges: bool) -> Self {
        Self {
            merges,
            ..Self::default()
        }
    }
}

impl Queue {
    pub(super) fn steering_module(&mut self, call: Call) -> ModuleId {
        let module = (self.steering.module)
            .unwrap_or_else(|| self.load_module(call, KERNELS.as_bytes(), false).0);
        *self.steering.module.insert(module)
    }

    /// Has the next call load the kernels again. Queued work and graphs keep the old ones.
    pub fn forget_steering_kernels(&mut self) {
        self.steering.functions = Default::default();
        if let Some(module) = self.steering.module.take() {
            self.unload_module(module);
        }
    }

    pub(super) fn steer(
        &mut self,
        call: Call,
        shape: Shape,
        entry: Entry,
        uses: [Use; 2],
    ) -> Result<()> {
        self.check_mapped(call, &uses)?;
        if entry.row_count == 0 {
            return Ok(());
        }
        if entry.overwrites_its_vector(&shape) {
            let message = "the vector lies within the rows that it steers";
            return Err(call.error(ErrorKind::InvalidValue, message));
        }
        if let Some(open) = self.steering.open {
            let batch = &self.steering.batch;
            if open != shape || batch.is_full() {
                self.launch_batch(open);
            } else if batch.conflicts(&shape, &entry) {
                self.tally.steering_conflicts += 1;
                self.launch_batch(open);
            }
        }
        self.tally.steering_calls += 1;
        self.tally.launches += u64::from(!self.is_capturing(shape.stream));
        self.steering.batch.push(call, &shape, entry, uses);
        if self.steering.merges {
            self.steering.open = Some(shape);
            self.wire.start_timer();
        } else {
            self.launch_batch(shape);
        }
        Ok(())
    }

    #[inline]
    pub fn launch_steering(&mut self) {
        if let Some(shape) = self.steering.open {
            self.launch_batch(shape);
        }
    }

    /// Captured calls can wait for as long as they like, since nothing runs yet.
    pub fn has_steering_to_send(&self) -> bool {
        (self.steering.open).is_some_and(|shape| !self.is_capturing(shape.stream))
    }

    pub fn age_steering(&mut self) {
        if self.has_steering_to_send() && std::mem::replace(&mut self.steering.is_old, true) {
            self.launch_steering();
        }
    }

    #[inline(never)]
    fn launch_batch(&mut self, shape: Shape) {
        (self.steering.open, self.steering.is_old) = (None, false);
        let mut batch = std::mem::take(&mut self.steering.batch);
        let mut args = std::mem::take(&mut self.steering.args);
        let (size, config) = batch.describe(&shape, &mut args);
        let work = Work::Launch(Kernel {
            function: self.steering_function(batch.lines[0], shape.element.0.into(), size),
            config,
            cooperative: false,
        });
        let site = self.merged_site(&batch.lines);
        self.submit_at(site, shape.stream, (&work, &args), &batch.uses);
        *match batch.calls {
            1 => &mut self.tally.steering_single_launches,
            _ if batch.is_uniform() => &mut self.tally.steering_shared_launches,
            _ => &mut self.tally.steering_table_launches,
        } += 1;
        batch.clear();
        (self.steering.batch, self.steering.args) = (batch, args);
    }

    fn steering_function(&mut self, call: Call, element: usize, size: usize) -> FunctionId {
        let function = self.steering.functions[element][size].unwrap_or_else(|| {
            let name = format!("steer_{}_{}", ELEMENT_NAMES[element], TABLE_SIZES[size]);
            let module = self.steering_module(call);
            self.load_function(call, module, &name)
        });
        *self.steering.functions[element][size].insert(function)
    }
}
