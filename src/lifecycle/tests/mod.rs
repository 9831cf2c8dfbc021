//! The planner, run against a model of a machine and of the executor, on a made-up clock.

mod failures;
mod machine;
mod overlays;
mod random;
mod states;
mod world;
