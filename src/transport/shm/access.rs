//! Puts and gets by cross-memory attach, each in one system call, or many in one.
//!
//! A key is current while its witness is in the target's memory, and a write cannot check that in
//! the same call. So each mailbox counts the times that its process has revoked a key, and a witness
//! that was right is taken on trust while that count stands.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::mailbox::Mailbox;
use super::pair::Pair;
use super::segment::Shared;
use crate::sys::clock;
use crate::sys::fork::PerProcess;
use crate::sys::process::{self, Remote, Witness};
use crate::sys::span::{Dst, Src};
use crate::sys::sync::Mutex;
use crate::transport::{Access, MAX_BATCH, Operation};

/// A process that dies or calls `exec` counts nothing. No other program takes its number and its
/// addresses in this time.
const TRUST: Duration = Duration::from_micros(100);

/// In place of a count that is no longer kept.
const UNCOUNTED: u64 = u64::MAX;

static MAILBOXES: PerProcess<Mutex<Vec<Arc<Shared<Mailbox>>>>> = PerProcess::new();

/// Makes peers read their witnesses again. Call it after changing one, before its memory is reused.
pub fn revoke_keys() {
    for mailbox in MAILBOXES.get().lock().iter() {
        mailbox.revocations.fetch_add(1, SeqCst);
    }
}

/// Has `revoke_keys` count in a worker's mailbox, until this is dropped.
pub struct Subscription(Arc<Shared<Mailbox>>);

impl Subscription {
    pub fn new(mailbox: Arc<Shared<Mailbox>>) -> Self {
        MAILBOXES.get().lock().push(mailbox.clone());
        Self(mailbox)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut mailboxes = MAILBOXES.get().lock();
        mailboxes.retain(|it| !Arc::ptr_eq(it, &self.0));
        self.0.revocations.store(UNCOUNTED, SeqCst);
    }
}

fn revocations(pair: &Pair) -> u64 {
    let mailbox = pair.contact.mailbox.as_ref();
    mailbox.map_or(UNCOUNTED, |it| it.page.revocations.load(Acquire))
}

/// The keys of one peer that were lately found to be current.
#[derive(Default)]
pub struct KeyCache {
    witnesses: ArrayVec<Witness, 8>,
    /// From before any of them was read.
    revocations: u64,
    expiry: Duration,
}

impl KeyCache {
    fn holds(&mut self, pair: &Pair, witness: Witness) -> bool {
        let (count, now) = (revocations(pair), clock::now());
        if count != self.revocations || count == UNCOUNTED || now > self.expiry {
            self.witnesses.clear();
            (self.revocations, self.expiry) = (count, now + TRUST);
        }
        self.witnesses.contains(&witness)
    }

    fn read_and_verify(
        &mut self,
        pair: &Pair,
        address: u64,
        into: Dst<'_>,
        witness: Witness,
    ) -> io::Result<()> {
        process::read(pair.pid.get(), address, into, witness)?;
        _ = self.witnesses.try_push(witness);
        Ok(())
    }

    pub fn get(
        &mut self,
        pair: &Pair,
        address: u64,
        into: Dst<'_>,
        witness: Witness,
    ) -> io::Result<()> {
        if self.holds(pair, witness) {
            process::read_unwitnessed(pair.pid.get(), address, into)?;
            if self.still_holds(pair) {
                return Ok(());
            }
        }
        self.read_and_verify(pair, address, into, witness)
    }

    pub fn put(
        &mut self,
        pair: &Pair,
        address: u64,
        data: Src<'_>,
        witness: Witness,
    ) -> io::Result<()> {
        if !self.holds(pair, witness) {
            self.read_and_verify(pair, address, Dst::EMPTY, witness)?;
        }
        let from = Remote::of(data);
        process::write(pair.pid.get(), &[from], &[Remote { address, ..from }])
    }

    /// Does the leading puts, or the leading gets, whose keys are trusted. Returns how many. After a
    /// failure that is none, and each may be done again.
    pub fn copy_together(&mut self, pair: &Pair, accesses: &[Access<'_>]) -> usize {
        let Some(first) = accesses
            .first()
            .filter(|it| self.holds(pair, it.target.witness))
        else {
            return 0;
        };
        let is_put = matches!(first.operation, Operation::Put(_));
        let mut remote = ArrayVec::<Remote, MAX_BATCH>::new();
        let (mut from, mut into) = (
            ArrayVec::<_, MAX_BATCH>::new(),
            ArrayVec::<_, MAX_BATCH>::new(),
        );
        let trusted = |it: &&Access<'_>| self.witnesses.contains(&it.target.witness);
        for access in accesses.iter().take(MAX_BATCH).take_while(trusted) {
            let len = match access.operation {
                Operation::Put(data) if is_put => {
                    from.push(Remote::of(data));
                    data.len()
                }
                Operation::Get(view) if !is_put => {
                    into.push(view);
                    view.len()
                }
                _ => break,
            } as u64;
            // The kernel looks up the pages of each remote range apart.
            match remote.last_mut() {
                Some(last) if last.address + last.len == access.address => last.len += len,
                _ => remote.push(Remote {
                    address: access.address,
                    len,
                }),
            }
        }
        let is_done = match is_put {
            true => process::write(pair.pid.get(), &from, &remote).is_ok(),
            false => {
                process::read_ranges(pair.pid.get(), &remote, &into).is_ok()
                    && self.still_holds(pair)
            }
        };
        usize::from(is_done) * (from.len() + into.len())
    }

    /// Whether the keys were current until the last byte that has been read.
    fn still_holds(&self, pair: &Pair) -> bool {
        fence(Acquire);
        revocations(pair) == self.revocations
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;
    use crate::transport::Kind;
    use crate::transport::conformance::rig::{DIALER, Rig, lend};
    use crate::transport::shm::tests::pair_of;

    #[test]
    fn a_key_is_trusted_until_it_is_revoked_or_its_worker_is_gone() {
        let mut rig = Rig::dial(Kind::Shm);
        let pair = pair_of(rig.conn(DIALER));
        let (secret, mut target, mut cache) = (AtomicU64::new(7), [0], KeyCache::default());
        let witness = Witness {
            address: secret.as_ptr().expose_provenance() as u64,
            value: 7,
        };
        let target = lend(&mut target);
        let address = target.as_ptr().expose_provenance() as u64;
        let put = |cache: &mut KeyCache, byte: u8| {
            cache.expiry = Duration::MAX;
            cache
                .put(&pair, address, [byte][..].into(), witness)
                .is_ok()
        };

        // Other tests revoke keys too, so the cache may need several tries.
        let is_cached = |_| put(&mut cache, 1) && cache.holds(&pair, witness);
        assert!((0..1000).any(is_cached));
        secret.store(0, SeqCst);
        revoke_keys();
        assert!(!put(&mut cache, 2));
        assert!(cache.get(&pair, address, lend(&mut [0]), witness).is_err());

        secret.store(7, SeqCst);
        rig.nodes.pop();
        assert!(put(&mut cache, 1));
        secret.store(0, SeqCst);
        assert!(!put(&mut cache, 2));
        assert_eq!(target.as_src().to_vec(), [1]);
    }
}
