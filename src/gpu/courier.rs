//! Passes a handle's descriptors between two processes, in one datagram.
//!
//! The importer opens a socket with a random name, and tells the owner that name and a password.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix,
};

use crate::sys::fd::Fd;
use crate::sys::{random, socket};

/// The most that Linux passes in one message.
pub const MAX_DESCRIPTORS: usize = 253;

/// The socket at which one handle's descriptors are awaited.
pub struct Letterbox {
    socket: Fd,
    pub name: u64,
    /// Anyone may see the name, and send to it.
    pub password: u64,
}

fn address(name: u64) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(
        format!("rucx-gpu-{name:016x}").as_bytes(),
    )?)
}

impl Letterbox {
    pub fn open() -> io::Result<Self> {
        let (socket, name, password) =
            (socket::unix_datagram()?, random::secret(), random::secret());
        rustix::net::bind(&socket, &address(name)?)?;
        Ok(Self {
            socket,
            name,
            password,
        })
    }

    /// The descriptors that have come with the password. Some are missing if we had no room for them.
    pub fn collect(self) -> Option<Vec<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        // Strangers may have been first, but a socket holds only so many datagrams.
        for _ in 0..1024 {
            let (mut control, mut word) = (RecvAncillaryBuffer::new(&mut space), [0; 8]);
            let parts = &mut [IoSliceMut::new(&mut word)];
            rustix::net::recvmsg(&self.socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
                .ok()?;
            if word == self.password.to_le_bytes() {
                return control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(files) => Some(files.collect()),
                    _ => None,
                });
            }
        }
        None
    }
}

pub fn deliver(name: u64, password: u64, files: &[OwnedFd]) -> io::Result<()> {
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(&files)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let (socket, word) = (socket::unix_datagram()?, password.to_le_bytes());
    let parts = &[IoSlice::new(&word)];
    rustix::net::sendmsg_addr(
        &socket,
        &address(name)?,
        parts,
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_descriptors_with_the_password_are_taken() {
        let files = |count| -> Vec<OwnedFd> {
            (0..count)
                .map(|_| std::fs::File::open("/dev/null").unwrap().into())
                .collect()
        };
        let letterbox = Letterbox::open().unwrap();
        deliver(letterbox.name, !letterbox.password, &files(1)).unwrap();
        deliver(letterbox.name, letterbox.password, &files(3)).unwrap();
        assert_eq!(letterbox.collect().map(|it| it.len()), Some(3));
        assert!(Letterbox::open().unwrap().collect().is_none());
    }
}
