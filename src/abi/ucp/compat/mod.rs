//! The older calls of `ucp_compat.h`, each in terms of its successor.

pub mod atomics;
pub mod messages;
pub mod objects;
mod older;
pub mod rma;
