//! Internal to Farwarp: workloads, their native twins and micro-benchmarks.
