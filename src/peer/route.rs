//! Finding a connection for a lane: its first, another after a break, and the way back to the best.
//!
//! Sockets are tried side by side, a little apart, and the first to connect wins. Nothing is written
//! to the others. A path that has lost such a race for an earlier peer keeps its place in the order,
//! so that it wins again once it is mended, but nothing waits for it.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::connections::{Lost, read_welcome};
use crate::error::Error;
use crate::transport::{Conn, Network, Path, Token};

/// How long one path has to itself before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(100);
/// The paths after the second all start within this time, however many they are.
const SPREAD: Duration = Duration::from_millis(400);
/// The most sockets that one lane dials at once. Past that, the later half take turns.
const MAX_ATTEMPTS: usize = 64;
const SHORTEST_LEAD: Duration = Duration::from_micros(100);
/// How long other paths may stay silent once the peer's own host has refused a connection.
const LAST_CHANCE: Duration = Duration::from_millis(250);
/// The shortest and the longest pause between two rounds of trying every path.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What `Route::poll` needs of the worker.
pub struct Dialer<'a, N> {
    pub net: &'a mut N,
    pub token: Token,
    /// How soon a silent path is given up, if there is another.
    pub patience: Option<Duration>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and never stored"
)]
pub enum Dialed {
    Nothing,
    /// Its hello has begun to leave.
    Connected(Conn, Path),
    /// A pause is over. Call `dial` with every path.
    WantsPaths,
    Failed(Error),
}

#[derive(Default)]
enum State {
    /// The lane has its connection, or has given up.
    #[default]
    Idle,
    Dialing(Round),
    Pausing {
        until: Duration,
    },
    /// The lane works, and tries the path that it has had to leave.
    Returning(Round),
}

#[derive(Default)]
struct Round {
    attempts: Vec<(Path, Conn)>,
    /// When another attempt may start beside those.
    next_at: Duration,
    /// The paths that have failed or had their turn.
    losers: Vec<Path>,
}

impl Round {
    /// Adds an attempt, and plans the next of so many that are `untried`.
    fn add(&mut self, attempt: (Path, Conn), untried: usize, is_suspect: bool, now: Duration) {
        let count = self.attempts.len() + self.losers.len() + untried;
        let lead = match self.attempts.is_empty() && self.losers.is_empty() {
            _ if is_suspect => Duration::ZERO,
            true => STAGGER,
            false => STAGGER.min(SPREAD / count as u32),
        };
        if self.attempts.len() == MAX_ATTEMPTS {
            self.losers.push(self.attempts.remove(MAX_ATTEMPTS / 2).0);
            // One call replaces only a few, so that each is looked at again before its turn ends.
            let lead = lead.max(SHORTEST_LEAD);
            let earliest = now.saturating_sub(lead * (MAX_ATTEMPTS as u32 / 4));
            self.next_at = self.next_at.max(earliest) + lead;
        } else if self.attempts.is_empty() {
            self.next_at = now + lead;
        } else {
            // A late call makes up for lost time.
            self.next_at += lead;
        }
        self.attempts.push(attempt);
    }
}

/// What refused connections say of the peer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    None,
    /// Some address has refused. It may be a firewall's, or another host's.
    Unproven,
    /// The address that has led to the peer refuses, so the peer is gone unless a path answers.
    Proven,
}

/// The time that a lane has been without a connection that the peer has welcomed.
struct Outage {
    cause: Error,
    deadline: Duration,
    rounds: u32,
    refusal: Refusal,
    /// The address that has led to the peer has failed without refusing, and may come back.
    is_cut_off: bool,
    /// The lane has been up before.
    has_worked: bool,
    /// A path has been silent for less time than the lane has in all.
    is_hopeful: bool,
}

#[derive(Default)]
pub struct Route {
    state: State,
    untried: VecDeque<Path>,
    outage: Option<Outage>,
    /// The path that this side dialed first, and the one of the present connection if it dialed that.
    home: Option<Path>,
    path: Option<Path>,
    connected_at: Duration,
    /// The peer's address on the lane's last socket.
    proven: Option<IpAddr>,
    /// When to try for `home` again, and how long the last wait was. Set only while the lane is away.
    homecoming: Option<(Duration, Duration)>,
    /// The peer's side of the lane keeps no frames, so it would refuse a return.
    pub must_stay: bool,
}

impl Route {
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    /// Whether the lane waits for a connection that is being dialed.
    #[inline]
    pub fn is_dialing(&self) -> bool {
        matches!(self.state, State::Dialing(_) | State::Pausing { .. })
    }

    pub fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    /// The path of the connection, or of the first attempt at one.
    pub fn path(&self) -> Option<&Path> {
        match &self.state {
            State::Dialing(round) => round.attempts.first().map(|it| &it.0),
            _ => self.path.as_ref(),
        }
    }

    /// Adds paths to fall back on.
    pub fn add_paths(&mut self, paths: impl IntoIterator<Item = Path>) {
        // A new list has just the room that it needs, and most peers have one path.
        let paths = self.untried.drain(..).chain(paths);
        self.untried = paths.collect::<Box<[_]>>().into_vec().into();
    }

    /// Starts a round of `paths`, or adds them to the one that is under way.
    pub fn dial(&mut self, paths: impl IntoIterator<Item = Path>) {
        self.add_paths(paths);
        if !matches!(self.state, State::Dialing(_)) {
            self.state = State::Dialing(Round::default());
        }
    }

    /// Starts an outage, unless one is under way. With `has_worked`, the lane has been up before.
    pub fn begin_outage(&mut self, cause: Error, deadline: Duration, has_worked: bool) {
        self.outage.get_or_insert(Outage {
            cause,
            deadline,
            rounds: 0,
            refusal: Refusal::None,
            is_cut_off: false,
            has_worked,
            is_hopeful: false,
        });
    }

    /// The connection has broken. Says whether every path should be tried afresh, which is not so
    /// if it only just failed to end an outage.
    pub fn note_break(&mut self, error: Error, now: Duration, keepalive: Duration) -> bool {
        // A peer's host may hold a connection for long before its busy worker welcomes it.
        self.outage
            .take_if(|_| now - self.connected_at > keepalive / 8);
        let is_new = self.outage.is_none();
        if is_new {
            self.untried.clear();
        }
        self.begin_outage(error, now + keepalive * 3 / 4, true);
        self.note_error(None, error, true);
        // A hello has left, so the peer may have frames of ours.
        self.outage.iter_mut().for_each(|it| it.is_hopeful = true);
        self.state = State::Dialing(Round::default());
        is_new
    }

    fn note_error(&mut self, path: Option<&Path>, error: Error, has_spare: bool) {
        if let Some(outage) = &mut self.outage {
            let is_proven = self.proven.is_some() && path.and_then(Path::remote_ip) == self.proven;
            match (error == Error::NotConnected, is_proven) {
                (true, true) => outage.refusal = Refusal::Proven,
                (true, false) if outage.refusal == Refusal::None => {
                    outage.refusal = Refusal::Unproven;
                }
                (false, true) => outage.is_cut_off = true,
                _ => {}
            }
            outage.is_hopeful |= error == Error::EndpointTimeout && has_spare;
            // That one path leads nowhere says nothing of the others.
            if outage.cause == Error::Unreachable && error != Error::NotConnected {
                outage.cause = error;
            }
        }
    }

    /// The lane has a connection that the peer dialed, or has ended.
    pub fn stop(&mut self) {
        (self.state, self.path) = (State::Idle, None);
        self.untried.clear();
    }

    /// The peer has taken the connection, which is on this device. Says whether the lane has
    /// recovered from a break.
    pub fn note_welcome(&mut self, conn: &Conn, now: Duration, keepalive: Duration) -> bool {
        if !self.is_dialing() {
            self.untried = VecDeque::new();
        }
        self.proven = conn.socket_addresses().map(|it| it.1.ip().to_canonical());
        let is_away = |home: &Path| (home.kind(), &home.device) != (conn.kind(), &conn.device());
        let wait = self.homecoming.map_or(keepalive / 16, |it| it.1);
        let has_moved = self.outage.take().is_some_and(|it| it.has_worked);
        let has_rdma = |home: &Path| home.kind().capabilities().has_rdma;
        let is_slower = self.home.as_ref().is_some_and(has_rdma) && conn.capabilities().is_socket;
        if let (Some(home), true, false) = (&self.home, is_slower, self.is_away()) {
            warn_of_fallback(home, conn);
        }
        let is_away =
            (has_moved || is_slower || self.is_away()) && self.home.as_ref().is_some_and(is_away);
        self.homecoming = (is_away && !self.must_stay).then_some((now + wait, wait));
        has_moved
    }

    /// Whether the lane is away from the path that it began on.
    #[inline]
    pub fn is_away(&self) -> bool {
        self.homecoming.is_some()
    }

    /// Starts trying for that path, if it is time to. Only traffic asks, so an idle lane stays put.
    pub fn try_return(&mut self, now: Duration, keepalive: Duration) -> bool {
        let (Some((at, wait)), State::Idle) = (&mut self.homecoming, &self.state) else {
            return false;
        };
        if now < *at || self.outage.is_some() {
            return false;
        }
        *wait = (2 * *wait).min(keepalive);
        *at = now + *wait;
        self.untried = self.home.iter().cloned().collect();
        self.state = State::Returning(Round::default());
        true
    }

    /// When `poll` has something to do though no notice has come.
    pub fn deadline(&self) -> Option<Duration> {
        match &self.state {
            State::Dialing(round) if self.may_overlap(round) => Some(round.next_at),
            State::Dialing(round) => self.last_chance(round),
            &State::Pausing { until } => Some(until),
            _ => None,
        }
    }

    /// When to give up the silent paths to a peer that is all but known to be gone.
    fn last_chance(&self, round: &Round) -> Option<Duration> {
        let is_gone = matches!(&self.outage, Some(it) if it.refusal == Refusal::Proven);
        let are_sockets = round.attempts.iter().all(|it| it.0.remote_ip().is_some());
        (is_gone && are_sockets && self.untried.is_empty()).then(|| round.next_at + LAST_CHANCE)
    }

    /// A device takes its time to connect, and must not lose to a slower path for that.
    fn may_overlap(&self, round: &Round) -> bool {
        let is_socket = |path: &Path| path.kind().capabilities().is_socket;
        self.untried.front().is_some_and(is_socket)
            && round.attempts.iter().all(|it| is_socket(&it.0))
    }

    /// Moves the search on. `hello` makes the greeting for a path.
    pub fn poll<N: Network>(
        &mut self,
        dialer: Dialer<'_, N>,
        hello: impl Fn(&Path) -> Vec<u8>,
    ) -> Dialed {
        let now = dialer.net.now();
        let (mut round, is_returning) = match std::mem::take(&mut self.state) {
            State::Dialing(round) => (round, false),
            State::Returning(round) => (round, true),
            State::Pausing { until } if now >= until => return Dialed::WantsPaths,
            state => {
                self.state = state;
                return Dialed::Nothing;
            }
        };
        let (has_spare, mut index) = (dialer.patience.is_some(), 0);
        loop {
            while let Some((path, conn)) = round.attempts.get_mut(index) {
                match greet(conn, || hello(path)) {
                    Ok(false) => index += 1,
                    Ok(true) => return self.commit(dialer.net, round, index),
                    Err(Error::NoResource) => {
                        self.untried.push_front(round.attempts.remove(index).0)
                    }
                    Err(error) => {
                        let (path, _) = round.attempts.remove(index);
                        round.next_at = now;
                        self.note_error(Some(&path), error, has_spare);
                        round.losers.push(path);
                    }
                }
            }
            let may_start =
                round.attempts.is_empty() || self.may_overlap(&round) && now >= round.next_at;
            let Some(path) = self.untried.pop_front_if(|_| may_start) else {
                break;
            };
            // A device is the lane's home even if a slower path has to carry it first.
            if path.kind().capabilities().has_rdma {
                self.home.get_or_insert_with(|| path.clone());
            }
            match dialer.net.dial(&path, dialer.token) {
                Ok(mut conn) => {
                    dialer
                        .patience
                        .inspect(|&patience| conn.set_patience(patience));
                    let is_suspect = dialer.net.is_suspect(&path);
                    round.add((path, conn), self.untried.len(), is_suspect, now);
                    index = index.min(round.attempts.len() - 1);
                }
                Err(error) => self.note_error(Some(&path), error, has_spare),
            }
        }
        if self.last_chance(&round).is_some_and(|end| now >= end) {
            round.attempts.clear();
        }
        match (round.attempts.is_empty(), is_returning) {
            (false, false) => self.state = State::Dialing(round),
            (false, true) => self.state = State::Returning(round),
            (true, false) => return self.end_round(now),
            (true, true) => {}
        }
        Dialed::Nothing
    }

    fn commit(&mut self, net: &mut impl Network, mut round: Round, index: usize) -> Dialed {
        let ((path, conn), now) = (round.attempts.remove(index), net.now());
        let earlier = round.attempts[..index].iter().map(|it| it.0.clone());
        round.losers.extend(earlier);
        net.note_race(&path, &round.losers);
        self.proven = path.remote_ip();
        self.untried
            .extend(round.attempts.into_iter().map(|(path, _)| path));
        self.home.get_or_insert_with(|| path.clone());
        (self.path, self.connected_at) = (Some(path.clone()), now);
        Dialed::Connected(conn, path)
    }

    /// A program that was busy may have slept through the whole outage, so time alone never ends it.
    fn end_round(&mut self, now: Duration) -> Dialed {
        let Some(outage) = &mut self.outage else {
            return Dialed::Failed(Error::Unreachable);
        };
        outage.rounds += 1;
        if outage.refusal == Refusal::Proven
            || outage.refusal == Refusal::Unproven && !outage.is_cut_off
            || !(outage.has_worked || outage.is_hopeful)
            || outage.rounds > 1 && now >= outage.deadline
        {
            return Dialed::Failed(outage.cause);
        }
        let pause = (FIRST_PAUSE * (1 << outage.rounds.min(10))).min(LONGEST_PAUSE);
        self.state = State::Pausing { until: now + pause };
        Dialed::Nothing
    }
}

/// A port's failure moves the lanes to all peers, so only the first is worth a warning.
fn warn_of_fallback(home: &Path, conn: &Conn) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let level = match HAS_WARNED.swap(true, Ordering::Relaxed) {
        false => log::Level::Warn,
        true => log::Level::Info,
    };
    let (fast, slow) = (&home.device, conn.device());
    log::log!(
        level,
        "{fast} does not reach a peer, so its traffic takes TCP on {slow} until it does"
    );
}

/// Offers an attempt its hello, and says whether it is connected. An acceptor that got tired of
/// waiting for that may have answered already.
fn greet(conn: &mut Conn, hello: impl FnOnce() -> Vec<u8>) -> Result<bool, Error> {
    match read_welcome(conn) {
        Ok(None) => {}
        Ok(Some(_)) => return Err(Error::Unreachable),
        Err(Lost::Broken(error) | Lost::Refused(error)) => return Err(error),
    }
    conn.frames_mut().greet(hello());
    conn.frames_mut().send(&[]);
    Ok(conn.is_connected())
}
