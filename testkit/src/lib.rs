//! Internal to Farwarp: starts real gateways for tests.
