//! Running against a Kubernetes cluster, apart from the store itself.

mod check;
mod connect;

pub use self::check::check;
pub use self::connect::{connect, describe};
