//! What the installed commands share: their way into the library, and to each other.

pub mod library;
pub mod link;
pub mod session;
