//! Device memory that peers on one host map, so that one copy moves it.
//!
//! A mapping keeps its owner's memory allocated. So it is closed when a channel to its owner ends, and
//! when the owner, which is told of each, finds that its program has freed or unmapped the memory.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::endpoint::{PeerId, SendId};
use crate::gpu::courier::{self, Letterbox, MAX_DESCRIPTORS};
use crate::gpu::{
    Budget, Copier, Device, DeviceSpan, Driver, Fault, Handle, Import, Imports, Transfer,
};
use crate::peer::Peer;
use crate::proto::outgoing::Outgoing;
use crate::proto::recv::TransferId;
use crate::proto::wire::Kind;
use crate::sys::heap::Buf;
use crate::transport::frame::Header;

/// A region may be as large as its GPU, and a host's peers have several.
const BUDGET: Budget = Budget {
    imports: 512,
    bytes: 2 << 40,
};
/// The most handles that each table here remembers.
const REMEMBERED: usize = 4096;
/// The most requests for descriptors that are unanswered. Each takes a socket.
const LETTERBOXES: usize = 4;
/// The most copies in one batch.
const BATCH: usize = 256;

/// What a copy through a mapping is for.
#[derive(Clone, Copy)]
pub enum Job {
    /// With the name of the peer's main lane and the peer's epoch there, as its offer gave them.
    Pull(TransferId, PeerId, [u64; 2]),
    /// With its ticket.
    Access(SendId, u64),
}

/// The jobs of a batch, and the mappings that it uses.
#[derive(Default)]
struct Batch(Vec<Job>, Vec<Import>);

pub struct Sharing {
    driver: &'static dyn Driver,
    /// By the identity of the allocation, which only one that is whole has.
    exports: FxHashMap<u64, Handle>,
    /// What peers have mapped, with the secret of the region that named it, or zero.
    lent: Vec<(PeerId, Handle, u64)>,
    imports: Imports,
    /// The process of each worker whose memory has been mapped.
    owners: FxHashMap<u64, u64>,
    /// The processes and identities of handles that failed, or whose descriptors are awaited.
    unusable: FxHashSet<(u64, u64)>,
    letterboxes: Vec<(Letterbox, Handle, Device)>,
    copier: Copier<Batch>,
    /// The batch that has not started: our device, and each copy's destination and source.
    device: Device,
    copies: Vec<(DeviceSpan, DeviceSpan)>,
    batch: Batch,
    pub copied_bytes: usize,
}

/// Says, once for each of these steps, why device memory does not take the direct way.
#[derive(Clone, Copy)]
pub enum Step {
    Export,
    Import,
    Register,
}

impl Step {
    #[cold]
    pub fn explain(self, reason: impl std::fmt::Display) {
        static EXPLAINED: AtomicU8 = AtomicU8::new(0);
        let what = match self {
            Self::Export => "be shared with peers on this host",
            Self::Import => "be mapped from a peer on this host",
            Self::Register => "be reached by an RDMA device",
        };
        if EXPLAINED.fetch_or(1 << self as u8, Relaxed) & 1 << self as u8 == 0 {
            log::warn!(
                "some GPU memory cannot {what}, so it is staged through host memory: {reason}"
            );
        }
    }
}

/// A span's handle, if peers can be told of it.
pub fn export(driver: &dyn Driver, span: DeviceSpan) -> Result<Handle, Fault> {
    let handle = driver.export(span)?;
    let fits =
        handle.bytes.len() <= Handle::LONGEST && handle.descriptors as usize <= MAX_DESCRIPTORS;
    fits.then_some(handle)
        .ok_or(Fault::Unsupported("the buffer spans too many mappings"))
}

impl Sharing {
    /// Makes no call into the driver.
    pub fn new(driver: &'static dyn Driver) -> Self {
        Self {
            driver,
            exports: FxHashMap::default(),
            lent: Vec::new(),
            imports: Imports::new(driver, BUDGET),
            owners: FxHashMap::default(),
            unusable: FxHashSet::default(),
            letterboxes: Vec::new(),
            copier: Copier::new(driver),
            device: Device(0),
            copies: Vec::new(),
            batch: Batch::default(),
            copied_bytes: 0,
        }
    }

    pub fn export(&mut self, span: DeviceSpan) -> Option<Handle> {
        if let Some(handle) = self.exports.get(&span.allocation()) {
            return Some(handle.clone());
        }
        let handle = export(self.driver, span);
        let handle = handle
            .inspect_err(|fault| Step::Export.explain(fault))
            .ok()?;
        if handle.descriptors == 0 && span.allocation() != 0 {
            if self.exports.len() == REMEMBERED {
                self.exports.clear();
            }
            self.exports.insert(span.allocation(), handle.clone());
        }
        Some(handle)
    }

    /// A mapping of the memory that a peer's handle names. With none, the operation goes another way,
    /// and a later one may find it. `secret` is that of the key that held the handle, or zero.
    pub fn import(
        &mut self,
        peer: &mut Peer,
        device: Device,
        handle: &Handle,
        secret: u64,
    ) -> Option<Import> {
        let name = (handle.process, handle.identity);
        if let Some(import) = self.imports.get(device, handle) {
            return Some(import);
        }
        let needs_descriptors = || handle.descriptors > 0 && !self.driver.is_current(handle);
        let needs_descriptors = (!self.unusable.contains(&name)).then(needs_descriptors)?;
        self.owners.insert(peer.identity.uid, handle.process);
        let (import, letterbox) = match needs_descriptors {
            false => (Some(self.open(device, handle, &[])?), [0; 2]),
            true if self.letterboxes.len() == LETTERBOXES => return None,
            true => {
                let letterbox = Letterbox::open()
                    .inspect_err(|it| Step::Import.explain(it))
                    .ok()?;
                let words = [letterbox.name, letterbox.password];
                self.letterboxes.push((letterbox, handle.clone(), device));
                self.give_up(handle);
                (None, words)
            }
        };
        let mut body = Vec::new();
        handle.encode(&mut body);
        let header = Header::new(Kind::Import, [secret, letterbox[0], letterbox[1]]);
        peer.main.push(Outgoing::new(
            header,
            Buf::concat(&[body[..].into()])?.into(),
            None,
        ));
        import
    }

    fn give_up(&mut self, handle: &Handle) {
        if self.unusable.len() == REMEMBERED {
            self.unusable.clear();
        }
        self.unusable.insert((handle.process, handle.identity));
    }

    fn open(
        &mut self,
        device: Device,
        handle: &Handle,
        files: &[std::os::fd::OwnedFd],
    ) -> Option<Import> {
        let opened = self.imports.open(device, handle, files);
        if let Err(fault) = &opened {
            Step::Import.explain(fault);
            self.give_up(handle);
        }
        opened.ok()
    }

    /// Takes an `Import` frame, and returns the answer if it needs one.
    pub fn handle_import(
        &mut self,
        peer: PeerId,
        header: &Header,
        handle: Handle,
    ) -> Option<Header> {
        let [secret, name, password, _] = header.words;
        if name != 0 {
            let files = self.driver.descriptors(&handle);
            let sent = files.and_then(|it| Ok(courier::deliver(name, password, &it)?));
            _ = sent.inspect_err(|fault| Step::Export.explain(fault));
        }
        let revocation = revocation(&handle);
        let loan = (peer, handle, secret);
        match self.lent.contains(&loan) {
            true => {}
            false if self.lent.len() == REMEMBERED && name == 0 => return Some(revocation),
            false => self.lent.push(loan),
        }
        (name != 0).then(|| Header::new(Kind::Delivered, [name]))
    }

    pub fn handle_delivered(&mut self, header: &Header) {
        let is_named = |it: &(Letterbox, Handle, Device)| it.0.name == header.words[0];
        let Some(index) = self.letterboxes.iter().position(is_named) else {
            return;
        };
        let (letterbox, handle, device) = self.letterboxes.swap_remove(index);
        match letterbox.collect() {
            Some(files) => {
                self.unusable.remove(&(handle.process, handle.identity));
                self.open(device, &handle, &files);
            }
            None => {
                Step::Import.explain("its descriptors did not come, as between network namespaces")
            }
        }
    }

    pub fn handle_revoke(&mut self, header: &Header) {
        self.imports.revoke(header.words[0], header.words[1]);
    }

    /// Closes the mappings of a worker's process, each as soon as no copy uses it.
    pub fn forget(&mut self, uid: u64) {
        if let Some(process) = self.owners.remove(&uid) {
            self.imports.forget(process);
            self.unusable.retain(|it| it.0 != process);
            self.letterboxes.retain(|it| it.1.process != process);
        }
    }

    /// The `Revoke` frames for memory that has been freed, or whose region `is_mapped` no longer. Also
    /// says whether anything is still lent to a peer that `lives`.
    pub fn review_loans(
        &mut self,
        lives: impl Fn(PeerId) -> bool,
        is_mapped: impl Fn(u64) -> bool,
    ) -> (Vec<(PeerId, Header)>, bool) {
        self.lent.retain(|it| lives(it.0));
        let is_over = |(_, handle, secret): &mut (PeerId, Handle, u64)| match *secret {
            0 => !self.driver.is_current(handle),
            secret => !is_mapped(secret),
        };
        let ended = self.lent.extract_if(.., is_over);
        let frames = ended
            .map(|(peer, handle, _)| (peer, revocation(&handle)))
            .collect();
        (frames, !self.lent.is_empty())
    }

    /// Adds a job's copies, of which our side is on `device`, to the batch that starts next.
    pub fn copy(
        &mut self,
        job: Job,
        device: Device,
        import: Import,
        copies: impl Iterator<Item = (DeviceSpan, DeviceSpan)>,
    ) {
        let copies: Vec<_> = copies.collect();
        // The copies of a batch run in no order.
        let conflicts = |&(to, from): &(DeviceSpan, DeviceSpan)| {
            (self.copies.iter())
                .any(|it| it.0.overlaps(to) || it.0.overlaps(from) || it.1.overlaps(to))
        };
        if device != self.device || self.copies.len() >= BATCH || copies.iter().any(conflicts) {
            self.submit();
        }
        self.copied_bytes += copies.iter().map(|it| it.0.len()).sum::<usize>();
        self.device = device;
        self.copies.extend(copies);
        self.batch.0.push(job);
        self.batch.1.push(import);
    }

    /// While the device has a batch running and another waiting, pulls gather for the next. A put
    /// must start though the program makes no further call.
    pub fn submit_if_due(&mut self) {
        let is_access = matches!(self.batch.0.last(), Some(Job::Access(..)));
        if is_access || self.copier.unfinished() < 2 {
            self.submit();
        }
    }

    fn submit(&mut self) {
        if !self.batch.0.is_empty() {
            let copies = self
                .copies
                .drain(..)
                .map(|(to, from)| Transfer::between(to, from));
            self.copier
                .copy(self.device, copies, std::mem::take(&mut self.batch));
        }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !(self.copier.is_idle() && self.batch.0.is_empty())
    }

    /// The jobs of a batch that has ended, and whether it succeeded.
    pub fn poll(&mut self) -> Option<(Vec<Job>, bool)> {
        let finished = self.copier.poll()?;
        let result = finished
            .result
            .inspect_err(|fault| Step::Import.explain(fault));
        Some((finished.owner.0, result.is_ok()))
    }

    /// Returns once `poll` can report every job.
    pub fn wait(&mut self) {
        self.submit();
        self.copier.wait();
    }

    /// See `Copier::arm`.
    pub fn arm(&mut self, waker: &std::task::Waker) -> bool {
        self.submit();
        self.copier.arm(waker)
    }
}

fn revocation(handle: &Handle) -> Header {
    Header::new(Kind::Revoke, [handle.process, handle.identity])
}
