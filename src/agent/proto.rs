//! The gRPC contract. Both programs compile this file, and each uses its own half.
#![allow(dead_code, clippy::all)]

tonic::include_proto!("metald.agent.v1");
