//! Graphs: their form on the device's thread, and one launch of one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use farwarp_protocol::Code;
use smallvec::SmallVec;

use super::CpuFunction;
use super::action::{Action, KernelCall, Runner, State, Turn, bad_access};
use crate::device::{DeviceError, DeviceResult, GraphSpec, Loop, Step};

#[derive(Clone)]
struct PlanNode {
    action: Action,
    followers: SmallVec<[u32; 2]>,
}

#[derive(Clone, Default)]
pub(super) struct Plan {
    nodes: Vec<PlanNode>,
    /// How many nodes each one runs after.
    dependencies: Vec<u32>,
    roots: Vec<u32>,
}

type Spec = GraphSpec<CpuFunction>;

impl Plan {
    pub fn build(spec: &Spec) -> DeviceResult<Arc<Self>> {
        Self::build_sharing(spec, &mut HashMap::new())
    }

    /// A child that several nodes hold is built once.
    fn build_sharing(
        spec: &Spec,
        built: &mut HashMap<*const Spec, Arc<Self>>,
    ) -> DeviceResult<Arc<Self>> {
        if let Some(plan) = built.get(&std::ptr::from_ref(spec)) {
            return Ok(plan.clone());
        }
        let mut plan = Self::default();
        for (index, node) in (0..).zip(&spec.nodes) {
            let action = match &node.step {
                Step::Launch(launch) => Action::Kernel(KernelCall::new(launch)?),
                Step::Work(work) => Action::Work(work.clone()),
                Step::Child(child) => Action::once(Self::build_sharing(child, built)?),
                Step::Loop(body, repeat) => {
                    Action::Graph(Self::build_sharing(body, built)?, *repeat)
                }
            };
            for &earlier in &node.after {
                plan.nodes[earlier as usize].followers.push(index);
            }
            plan.nodes.push(PlanNode {
                action,
                followers: SmallVec::new(),
            });
            plan.dependencies.push(node.after.len() as u32);
            plan.roots.extend(node.after.is_empty().then_some(index));
        }
        Ok(built.entry(spec).or_insert(Arc::new(plan)).clone())
    }

    pub fn replace(&mut self, node: usize, action: Action) -> DeviceResult<()> {
        let missing =
            || DeviceError::new(Code::INVALID_VALUE, format!("the graph has no node {node}"));
        self.nodes
            .get_mut(node)
            .map(|node| node.action = action)
            .ok_or_else(missing)
    }
}

#[derive(Default)]
pub(super) struct GraphRun {
    passes: u32,
    /// How many dependencies of each node are unfinished in this pass.
    blockers: Vec<u32>,
    /// Empty between passes.
    ready: VecDeque<(u32, State)>,
}

impl GraphRun {
    pub fn advance(
        &mut self,
        plan: &Plan,
        repeat: &Loop,
        runner: &mut Runner<'_>,
    ) -> DeviceResult<Turn> {
        if self.ready.is_empty() {
            return self.begin_pass(plan, repeat, runner);
        }
        let (turn, finished) = runner.advance_one(&mut self.ready, |(node, state), runner| {
            plan.nodes[*node as usize].action.advance(state, runner)
        })?;
        let Some((node, _)) = finished else {
            return Ok(turn);
        };
        for &follower in &plan.nodes[node as usize].followers {
            self.blockers[follower as usize] -= 1;
            if self.blockers[follower as usize] == 0 {
                self.ready.push_back((follower, State::default()));
            }
        }
        Ok(Turn::Advanced)
    }

    /// Starts another pass, or ends the run.
    fn begin_pass(
        &mut self,
        plan: &Plan,
        repeat: &Loop,
        runner: &mut Runner<'_>,
    ) -> DeviceResult<Turn> {
        let mut flag = 1u32.to_le_bytes();
        if let Some(address) = repeat.flag {
            runner.memory.read(address, &mut flag).map_err(bad_access)?;
        }
        if self.passes == repeat.max_passes || flag == [0; 4] {
            if let Some(address) = repeat.passes {
                runner
                    .memory
                    .write(address, &self.passes.to_le_bytes())
                    .map_err(bad_access)?;
            }
            return Ok(Turn::Finished);
        }
        self.passes += 1;
        self.blockers.clone_from(&plan.dependencies);
        self.ready
            .extend(plan.roots.iter().map(|&root| (root, State::default())));
        Ok(Turn::Advanced)
    }
}
