//! Runs a graph one node at a time, so that a fault names its node.

use farwarp_protocol::Site;

use super::Executor;
use crate::device::{Device, DeviceResult, GraphSpec, Loop, Step, Work};

impl<D: Device> Executor<D> {
    pub(super) fn run_node_by_node(
        &mut self,
        slot: usize,
        graph: &GraphSpec<D::Function>,
    ) -> DeviceResult<()> {
        graph.nodes.iter().try_for_each(|node| match &node.step {
            Step::Launch(launch) => self.launch_now(slot, self.current.op, node.site, launch),
            Step::Work(work) => self.submit(slot, node.site, work),
            Step::Child(child) => self.run_node_by_node(slot, child),
            Step::Loop(body, passes) => self.run_loop(slot, node.site, body, passes),
        })
    }

    fn run_loop(
        &mut self,
        slot: usize,
        site: Site,
        body: &GraphSpec<D::Function>,
        limits: &Loop,
    ) -> DeviceResult<()> {
        let mut passes = 0;
        while passes < limits.max_passes
            && limits
                .flag
                .map_or(Ok(true), |flag| self.is_set(slot, site, flag))?
        {
            self.run_node_by_node(slot, body)?;
            self.keep_up()?;
            passes += 1;
        }
        limits.passes.map_or(Ok(()), |address| {
            self.submit(
                slot,
                site,
                &Work::Fill {
                    address,
                    count: 1,
                    value: passes,
                    width: 4,
                },
            )
        })
    }

    fn is_set(&mut self, slot: usize, site: Site, flag: u64) -> DeviceResult<bool> {
        let staged = self.copy_down(slot, site, flag, 4)?;
        self.drain()?;
        let mut value = Vec::new();
        self.device.read_staging(staged.offset, 4, &mut value);
        self.staging.release(staged);
        Ok(value != [0; 4])
    }
}
