//! Tests of the disk work.
