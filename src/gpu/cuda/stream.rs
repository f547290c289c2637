//! A queue of copies: a stream, with one event after each batch.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use super::Cuda;
use super::context::Context;
use crate::gpu::{Fault, Queue, Transfer};
use crate::sys::cuda::*;

enum Batch {
    /// The event follows what was started, which is all of the batch unless this holds a fault.
    Running(CUevent, Result<(), Fault>),
    Ended(Result<(), Fault>),
}

pub struct Stream {
    cuda: &'static Cuda,
    context: &'static Context,
    handle: CUstream,
    batches: VecDeque<Batch>,
    spare_events: Vec<CUevent>,
    /// The latest wakeup that was asked for.
    alarm: Option<Arc<Alarm>>,
}

/// The driver's thread has its own reference, since it may come after the stream has gone.
struct Alarm {
    waker: Waker,
    pending: AtomicBool,
}

impl Stream {
    pub fn new(cuda: &'static Cuda, context: &'static Context) -> Result<Self, Fault> {
        let (_entered, mut handle) = (context.enter(cuda)?, 0);
        // SAFETY: the argument is writable. A blocking stream would wait for the program's work.
        unsafe { call!(cuda, cuStreamCreate(&mut handle, CU_STREAM_NON_BLOCKING)) }?;
        Ok(Self {
            cuda,
            context,
            handle,
            batches: VecDeque::new(),
            spare_events: Vec::new(),
            alarm: None,
        })
    }

    /// # Safety
    ///
    /// As for `Queue::start`.
    unsafe fn submit(&mut self, batch: &[Transfer]) -> Result<Batch, Fault> {
        let (cuda, mut event) = (self.cuda, 0);
        let _entered = self.context.enter(cuda)?;
        match self.spare_events.pop() {
            Some(spare) => event = spare,
            // SAFETY: the argument is writable.
            None => unsafe { call!(cuda, cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING)) }?,
        }
        // SAFETY: the caller vouches for the memory, and the stream and the event are alive.
        unsafe {
            let started = self.copy(batch);
            if call!(cuda, cuEventRecord(event, self.handle)).is_ok() {
                return Ok(Batch::Running(event, started));
            }
            // With no event to follow the copies, only waiting shows that they are over.
            self.spare_events.push(event);
            let ended = call!(cuda, cuStreamSynchronize(self.handle));
            Ok(Batch::Ended(started.and(ended)))
        }
    }

    /// # Safety
    ///
    /// As for `Queue::start`, and the context must be current.
    unsafe fn copy(&self, batch: &[Transfer]) -> Result<(), Fault> {
        let cuda = self.cuda;
        let (Some(copy_all), 2..) = (cuda.library.cuMemcpyBatchAsync_v2, batch.len()) else {
            return batch.iter().try_for_each(|copy| {
                let (to, from) = (copy.to().address, copy.from().address);
                // SAFETY: the caller vouches for the memory.
                unsafe { call!(cuda, cuMemcpyAsync(to, from, copy.len(), self.handle)) }
            });
        };
        let to: Vec<_> = batch.iter().map(|copy| copy.to().address).collect();
        let from: Vec<_> = batch.iter().map(|copy| copy.from().address).collect();
        let lens: Vec<_> = batch.iter().map(Transfer::len).collect();
        let (to, from, lens) = (to.as_ptr(), from.as_ptr(), lens.as_ptr());
        let how = CUmemcpyAttributes {
            srcAccessOrder: CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
            ..Default::default()
        };
        // SAFETY: as above, and each array has an entry for each copy.
        let code = unsafe { copy_all(to, from, lens, batch.len(), &how, &0, 1, self.handle) };
        cuda.check("cuMemcpyBatchAsync", code)
    }

    /// Any answer but "not ready" is final, because an error on a stream ends its whole context.
    fn has_passed(&self, event: CUevent) -> Result<bool, Fault> {
        let _entered = self.context.enter(self.cuda)?;
        // SAFETY: the event lives as long as its context.
        match unsafe { (self.cuda.library.cuEventQuery)(event) } {
            CUDA_ERROR_NOT_READY => Ok(false),
            code => self.cuda.check("cuEventQuery", code).map(|()| true),
        }
    }
}

impl Queue for Stream {
    unsafe fn start(&mut self, batch: &[Transfer]) {
        // SAFETY: the caller makes the same promise.
        let batch = unsafe { self.submit(batch) };
        let batch = batch.unwrap_or_else(|fault| Batch::Ended(Err(fault)));
        self.batches.push_back(batch);
    }

    fn poll(&mut self) -> Option<Result<(), Fault>> {
        let passed = match *self.batches.front()? {
            Batch::Running(event, _) => self.has_passed(event),
            Batch::Ended(_) => Ok(true),
        };
        if passed == Ok(false) {
            return None;
        }
        Some(match self.batches.pop_front()? {
            Batch::Running(event, started) => {
                self.spare_events.push(event);
                started.and(passed.map(drop))
            }
            Batch::Ended(result) => result,
        })
    }

    fn wait(&mut self) {
        if !self
            .batches
            .iter()
            .any(|it| matches!(it, Batch::Running(..)))
        {
            return;
        }
        let synchronize = |_entered| {
            // SAFETY: the stream lives as long as its context.
            unsafe { call!(self.cuda, cuStreamSynchronize(self.handle)) }
        };
        let ended = self.context.enter(self.cuda).and_then(synchronize);
        for batch in &mut self.batches {
            if let Batch::Running(event, started) = batch {
                self.spare_events.push(*event);
                *batch = Batch::Ended(started.clone().and(ended.clone()));
            }
        }
    }

    fn wake(&mut self, waker: &Waker) -> bool {
        if let Some(alarm) = &self.alarm
            && alarm.waker.will_wake(waker)
            && alarm.pending.load(SeqCst)
        {
            return self.context.check(self.cuda).is_ok();
        }
        let Ok(_entered) = self.context.enter(self.cuda) else {
            return false;
        };
        let alarm = Arc::new(Alarm {
            waker: waker.clone(),
            pending: AtomicBool::new(true),
        });
        let shared = Arc::into_raw(alarm.clone()).cast_mut();
        // `cuLaunchHostFunc` would not do: after an error in the context, its function never runs.
        // SAFETY: the reference goes to `ring`, or is taken back if that will not be called.
        unsafe {
            let add_callback = self.cuda.library.cuStreamAddCallback;
            if add_callback(self.handle, ring, shared.cast(), 0) != CUDA_SUCCESS {
                drop(Arc::from_raw(shared));
                return false;
            }
        }
        self.alarm = Some(alarm);
        true
    }
}

/// # Safety
///
/// `alarm` must come from `Arc::<Alarm>::into_raw`, and is used up.
unsafe extern "C" fn ring(_: CUstream, _: CUresult, alarm: *mut c_void) {
    // SAFETY: as the caller promised.
    let alarm = unsafe { Arc::from_raw(alarm.cast::<Alarm>()) };
    // Whoever still sees it pending is woken by what follows.
    alarm.pending.store(false, SeqCst);
    alarm.waker.wake_by_ref();
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Ok(_entered) = self.context.enter(self.cuda) else {
            return;
        };
        let running = self.batches.iter().filter_map(|batch| match batch {
            Batch::Running(event, _) => Some(event),
            Batch::Ended(_) => None,
        });
        let library = &self.cuda.library;
        // SAFETY: the context is alive, so these are too, and nothing uses them afterwards.
        unsafe {
            (library.cuStreamSynchronize)(self.handle);
            for &event in running.chain(&self.spare_events) {
                (library.cuEventDestroy_v2)(event);
            }
            (library.cuStreamDestroy_v2)(self.handle);
        }
    }
}
