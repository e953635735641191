//! Puts a simulated link between a program and its Farwarp GPU.
