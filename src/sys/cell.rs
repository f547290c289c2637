//! A cell that lends its value to one borrower at a time.
//!
//! `RefCell` counts its borrowers, so each borrow waits for the stores of the one before, which costs
//! as much as all the rest of an empty progress call. This state is only ever overwritten.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Free,
    /// Free, and as a borrower sealed it.
    Sealed,
    Lent,
}

#[derive(Default)]
pub struct Exclusive<T> {
    state: Cell<State>,
    value: UnsafeCell<T>,
}

pub struct Lent<'a, T>(&'a Exclusive<T>, std::marker::PhantomData<&'a mut T>);

impl<T> Exclusive<T> {
    #[inline(always)]
    pub fn try_borrow_mut(&self) -> Option<Lent<'_, T>> {
        if self.state.get() == State::Lent {
            return None;
        }
        self.state.set(State::Lent);
        Some(Lent(self, std::marker::PhantomData))
    }

    /// Runs `action` if nobody has borrowed the value since it was sealed. The seal stays.
    #[inline(always)]
    pub fn if_sealed(&self, action: impl FnOnce(&mut T) -> bool) -> bool {
        if self.state.get() != State::Sealed {
            return false;
        }
        let mut lent = self.borrow_mut();
        let result = action(&mut lent);
        lent.seal();
        result
    }

    /// Panics if the value is lent.
    #[inline(always)]
    #[track_caller]
    pub fn borrow_mut(&self) -> Lent<'_, T> {
        self.try_borrow_mut().expect("the value is lent already")
    }
}

impl<T> Lent<'_, T> {
    /// Ends the borrow, vouching for the value until somebody next borrows it.
    #[inline(always)]
    pub fn seal(self) {
        let cell = self.0;
        drop(self);
        cell.state.set(State::Sealed);
    }
}

impl<T> From<T> for Exclusive<T> {
    fn from(value: T) -> Self {
        Self {
            state: Cell::default(),
            value: value.into(),
        }
    }
}

impl<T> Deref for Lent<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the state keeps a second `Lent` from being made, and the cell is not `Sync`.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Lent<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Lent<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.state.set(State::Free);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_lasts_until_the_next_borrow() {
        let cell = Exclusive::from(1);
        assert!(!cell.if_sealed(|_| true));
        cell.borrow_mut().seal();
        assert!(cell.if_sealed(|_| cell.try_borrow_mut().is_none()));
        assert!(cell.if_sealed(|value| *value == 1));
        drop(cell.borrow_mut());
        assert!(!cell.if_sealed(|_| true));
    }

    #[test]
    fn lends_to_one_borrower_at_a_time() {
        let cell = Exclusive::from(1);
        let mut lent = cell.borrow_mut();
        *lent += 1;
        assert!(cell.try_borrow_mut().is_none());
        assert!(cell.try_borrow_mut().is_none());
        drop(lent);
        assert_eq!(cell.try_borrow_mut().as_deref(), Some(&2));
    }
}
