//! The planner, run against a model of a machine and of the executor, on a made-up clock.

mod agent;
mod disks;
mod failures;
mod late_edits;
mod machine;
mod network;
mod overlays;
mod ramdisk;
mod random;
mod states;
mod wiping;
mod world;
