//! What is to be measured. A client sends this to its server.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Tag,
    SyncTag,
    Stream,
    ActiveMessage,
    Put,
    Get,
    Add,
    FetchAdd,
    Swap,
    CompareSwap,
}

impl Operation {
    pub fn is_atomic(self) -> bool {
        use Operation::*;
        matches!(self, Add | FetchAdd | Swap | CompareSwap)
    }

    pub fn is_one_sided(self) -> bool {
        self.is_atomic() || matches!(self, Self::Put | Self::Get)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    /// Each side sends when the other's message has come. The time is that of one way.
    PingPong,
    /// One side starts operations as fast as its window allows.
    Flow,
}

/// Each test's name, what it does, and how many operations it has under way unless told.
pub const TESTS: [(&str, Operation, Pattern, usize); 15] = {
    use {Operation::*, Pattern::*};
    [
        ("tag_lat", Tag, PingPong, 1),
        ("tag_bw", Tag, Flow, 32),
        ("tag_sync_lat", SyncTag, PingPong, 1),
        ("tag_sync_bw", SyncTag, Flow, 32),
        ("ucp_put_lat", Put, PingPong, 1),
        ("ucp_put_bw", Put, Flow, 32),
        ("ucp_get", Get, Flow, 1),
        ("ucp_add", Add, Flow, 1),
        ("ucp_fadd", FetchAdd, Flow, 1),
        ("ucp_swap", Swap, Flow, 1),
        ("ucp_cswap", CompareSwap, Flow, 1),
        ("stream_lat", Stream, PingPong, 1),
        ("stream_bw", Stream, Flow, 1),
        ("ucp_am_lat", ActiveMessage, PingPong, 1),
        ("ucp_am_bw", ActiveMessage, Flow, 32),
    ]
};

/// An enum whose values have a word each on the command line.
macro_rules! choice {
    ($name:ident { $($variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub fn word(self) -> &'static str {
                [$($word),*][self as usize]
            }
        }

        impl clap::ValueEnum for $name {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
                Some(self.word().into())
            }
        }
    };
}

choice!(Memory { Host = "host", Cuda = "cuda", Managed = "cuda-managed", });
choice!(Layout { Contiguous = "contig", Iov = "iov", });
choice!(Threads { Single = "single", Serialized = "serialized", Multi = "multi", });

#[derive(Serialize, Deserialize)]
pub struct Test {
    pub name: String,
    pub operation: Operation,
    pub pattern: Pattern,
    /// The parts of one message.
    pub sizes: Vec<usize>,
    /// Of what is sent, then of what is received.
    pub memory: [Memory; 2],
    pub layout: [Layout; 2],
    pub header: usize,
    pub iterations: u64,
    pub warm_up: u64,
    pub window: usize,
    pub percentile: f64,
    pub threads: Threads,
    pub handles_errors: bool,
    pub any_tag: bool,
    pub unexpected: bool,
}

impl Test {
    /// The bytes of one message.
    pub fn size(&self) -> usize {
        self.sizes.iter().copied().fold(0, usize::saturating_add)
    }

    pub fn check(&self) -> Result<()> {
        let (name, size) = (&self.name, self.size());
        ensure!(self.iterations > 0, "-n must be 1 or more");
        ensure!(self.window > 0, "-O must be 1 or more");
        ensure!(self.header <= 1 << 20, "-H must be at most 1m");
        ensure!(size < 1 << 48, "-s asks for more than any memory holds");
        ensure!(
            (0.0..=100.0).contains(&self.percentile),
            "-R must be from 0 to 100"
        );
        match self.operation {
            it if it.is_atomic() && size != 4 && size != 8 => bail!("{name} needs -s 4 or -s 8"),
            Operation::Put | Operation::Stream if size == 0 => bail!("{name} needs -s 1 or more"),
            it if it.is_one_sided() && self.layout.contains(&Layout::Iov) => {
                bail!("{name} needs -D contig")
            }
            _ => Ok(()),
        }
    }
}
