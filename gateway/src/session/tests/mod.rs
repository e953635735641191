mod auto_graphs;
mod random_commands;

use farwarp_protocol::command::{Command, Launch};
use farwarp_protocol::{FunctionId, Queue, Site, args};

fn launch(queue: Queue, function: u32, grid_width: u32) -> Command {
    let (site, function) = (Site(1), FunctionId(function));
    let (grid, block) = ([grid_width, 1, 1], [32, 1, 1]);
    Launch {
        site,
        queue,
        function,
        grid,
        block,
        shared_bytes: 0,
        cooperative: false,
    }
    .into()
}

fn one_argument(value: u32) -> Vec<u8> {
    [&args::prefix(4)[..], &value.to_le_bytes()].concat()
}
