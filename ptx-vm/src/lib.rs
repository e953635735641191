//! Internal to Farwarp: runs PTX on the CPU.
