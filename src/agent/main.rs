//! The agent that metald boots on a machine to inspect it, clean its disks and write an image.

mod disk;
mod identity;
mod proto;

fn main() {}
