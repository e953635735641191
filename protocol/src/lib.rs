//! Internal to Farwarp: wire types, limits and sequencing.
