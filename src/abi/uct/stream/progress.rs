//! The progress call: turning an engine's messages and events into callbacks.

use std::ffi::c_uint;
use std::rc::Rc;

use super::ep::Ep;
use super::{Engine, Iface};
use crate::abi::uct::types::uct_iface_h;
use crate::error::Error;
use crate::sys::span::Src;
use crate::transport::Notice;
use crate::uct::{Event, LaneId};

/// The most messages that one call takes from one peer.
const BURST: c_uint = 64;

/// # Safety
///
/// The interface is an open one of this table.
pub unsafe extern "C" fn progress(handle: uct_iface_h) -> c_uint {
    /// # Safety
    ///
    /// The handle is from `open`, and is not closed.
    #[inline(never)]
    unsafe fn work(handle: uct_iface_h) -> c_uint {
        // SAFETY: the handle is a counted reference. A second one outlasts a callback that closes it.
        let iface = unsafe {
            Rc::increment_strong_count(handle.cast::<Iface>());
            Rc::from_raw(handle.cast::<Iface>())
        };
        let Some(mut notices) = iface.notices.try_borrow_mut() else {
            return 0;
        };
        match iface.serve_express() {
            0 => iface.serve_all(&mut notices),
            count => count,
        }
    }
    // SAFETY: the handle is one of these interfaces.
    unsafe {
        let iface = Iface::of(handle);
        if let Some(mut engine) = iface.engine.try_borrow_mut()
            && engine.skip_idle_turn()
        {
            iface.base.lookout.wait();
            return 0;
        }
        work(handle)
    }
}

impl Iface {
    #[inline(always)]
    fn serve_express(&self) -> c_uint {
        let (quota, mut count) = (self.engine.borrow_mut().express_quota(), 0);
        while count < quota && !self.closed.get() {
            let Some((message, record_len)) = self.engine.borrow_mut().lend_message() else {
                break;
            };
            // SAFETY: the engine keeps the bytes in place until the message is passed.
            unsafe {
                self.base
                    .handle(message.id, Src::from_raw(message.data, message.len))
            };
            self.engine.borrow_mut().pass_message(record_len);
            count += 1;
        }
        if count > 0 {
            self.engine.borrow_mut().end_express(count, quota);
        }
        count
    }

    #[inline(never)]
    fn serve_all(&self, notices: &mut Vec<Notice>) -> c_uint {
        self.with(|engine| engine.poll(notices));
        // Looking behind a lone message in shared memory costs a cache miss, which would delay
        // the answer to it. That look is left for the next call.
        let budget = if self.in_burst.get() || self.base.tl.is_network() {
            BURST
        } else {
            1
        };
        let count = notices
            .drain(..)
            .map(|notice| self.serve(notice, budget))
            .sum();
        self.in_burst.set(count > 0);
        count
    }

    #[inline(always)]
    fn serve(&self, notice: Notice, budget: c_uint) -> c_uint {
        let Some(id) = self.with(|engine| engine.visit(notice)) else {
            return 0;
        };
        let mut count = self.receive(id, budget);
        if self.with(|engine| engine.finish(id)) {
            count += self.report();
        }
        count
    }

    #[inline(always)]
    fn receive(&self, id: LaneId, budget: c_uint) -> c_uint {
        for count in 0..budget {
            if self.closed.get() {
                return count;
            }
            let Some(message) = self.with(|engine| engine.receive(id)) else {
                return count;
            };
            // SAFETY: the engine keeps the bytes in place until it is asked for this lane again.
            unsafe {
                self.base
                    .handle(message.id, Src::from_raw(message.data, message.len))
            };
        }
        self.with(|engine| engine.defer(id));
        budget
    }

    #[inline(never)]
    fn report(&self) -> c_uint {
        let mut count = 0;
        // Only the events of this moment, since callbacks may cause more without end.
        for _ in 0..self.with(|engine| engine.event_count()) {
            match self.with(Engine::next_event).filter(|_| !self.closed.get()) {
                None => break,
                // SAFETY: the waiter holds what the application passed with its operation.
                Some(Event::Done(waiter, outcome)) => unsafe { waiter.complete(outcome) },
                Some(Event::Room(ep)) if ep.retry_pending(self) => {}
                Some(Event::Room(_)) => continue,
                Some(Event::Failed(ep, error)) => self.report_failure(&ep, error),
            }
            count += 1;
        }
        count
    }

    fn report_failure(&self, ep: &Rc<Ep>, error: Error) {
        let (handler, arg) = self.on_error;
        match handler {
            // SAFETY: the application set the handler with this argument.
            Some(handler) => _ = unsafe { handler(arg, Ep::handle(ep), error.into()) },
            // This is how a peer that is done looks. The endpoint's next use returns the error.
            None if error == Error::ConnectionReset && !ep.has_pending() => {
                log::debug!("the peer of a {} endpoint has gone", self.base.tl.name());
            }
            None => log::error!(
                "a {} endpoint with no error handler failed: {error}",
                self.base.tl.name()
            ),
        }
    }
}
