use std::time::Duration;

macro_rules! counters {
    (
        totals { $($(#[$total_doc:meta])* $total:ident: $total_type:ty,)* }
        levels { $($(#[$level_doc:meta])* $level:ident: $level_type:ty,)* }
    ) => {
        /// A snapshot of what a session has done, from
        /// [`CudaContext::counters`](crate::driver::CudaContext::counters).
        ///
        /// The gateway's own figures come with its replies, so they are current after a wait.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Counters {
            $(pub(crate) $total: $total_type,)*
            $(pub(crate) $level: $level_type,)*
        }

        impl Counters {
            /// What happened between the `earlier` snapshot and this one. The memory figures and
            /// the round-trip time stay this snapshot's.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self {
                    $($total: self.$total.saturating_sub(earlier.$total),)*
                    $($level: self.$level,)*
                }
            }

            $($(#[$total_doc])* pub fn $total(&self) -> $total_type { self.$total })*
            $($(#[$level_doc])* pub fn $level(&self) -> $level_type { self.$level })*
        }
    };
}

counters! {
    totals {
        /// How often the program blocked for an answer, connecting aside. Answers that were in
        /// flight together count once.
        round_trips: u64,
        /// How long the program was blocked for answers.
        time_blocked: Duration,
        /// How often a call was held back because the queue was full.
        waits_for_room: u64,
        /// How long calls were held back.
        time_waiting_for_room: Duration,
        /// Command buffers sent.
        buffers: u64,
        /// Bytes sent, with WebSocket framing and without TLS.
        bytes_up: u64,
        /// Bytes received, with WebSocket framing and without TLS.
        bytes_down: u64,
        /// How often the session resumed over a new connection.
        reconnects: u64,
        /// Kernel launches, matrix products and steering calls, captured ones aside.
        launches: u64,
        /// Replays of the program's own graphs.
        graph_launches: u64,
        /// Kernel and graph launches that the gateway handed to the device.
        submissions: u64,
        /// Graphs that the gateway built from repeating launches.
        auto_graphs_built: u64,
        /// Replays of those graphs.
        auto_graph_replays: u64,
        /// The launches that those replays stood for.
        auto_graph_launches: u64,
        /// How long the device had unfinished work, by the gateway's clock.
        device_busy: Duration,
        /// Calls of [`Steering::add`](crate::steering::Steering::add) that had rows to steer.
        steering_calls: u64,
        /// Launches that merged steering calls with one vector and scale.
        steering_shared_launches: u64,
        /// Table-driven launches that merged steering calls with different vectors or scales.
        steering_table_launches: u64,
        /// Steering calls that got a launch of their own.
        steering_single_launches: u64,
        /// Steering calls that overlapped or depended on an earlier one, and so started afresh.
        steering_conflicts: u64,
    }
    levels {
        /// Device bytes that buffers and graphs hold.
        memory_in_use: u64,
        /// Device bytes that the session holds on the gateway, kept for reuse or in use.
        memory_mapped: u64,
        /// The measured round trip to the gateway.
        round_trip_time: Duration,
    }
}
