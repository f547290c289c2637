//! The socket over which two of our programs meet, before and beside UCP.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Starts every message, so that another program on the port is told apart.
const MAGIC: [u8; 4] = *b"rux1";
const MAX_MESSAGE: usize = 1 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// Listens on every address of one family. An IPv6 socket usually takes IPv4 too.
pub fn listen(port: u16, ipv6: bool) -> Result<TcpListener> {
    let address = match ipv6 {
        true => SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)),
        false => SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
    };
    TcpListener::bind(address).with_context(|| format!("cannot listen on port {port}"))
}

pub fn accept(listener: &TcpListener) -> Result<TcpStream> {
    let (stream, _) = listener.accept().context("cannot accept a connection")?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Connects to the first address of `host` that answers.
pub fn connect(host: &str, port: u16) -> Result<TcpStream> {
    let connect = || {
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        for address in (host.trim_matches(['[', ']']), port).to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, CONNECT_LIMIT) {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    };
    connect().with_context(|| format!("cannot connect to port {port} of {host:?}"))
}

pub fn send(link: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let body = serde_json::to_vec(message)?;
    let length = u32::try_from(body.len())?.to_le_bytes();
    link.write_all(&[&MAGIC[..], &length, &body].concat())
        .context("the other side has gone")
}

pub fn receive<T: DeserializeOwned>(link: &mut impl Read) -> Result<T> {
    let mut read = |bytes: &mut [u8]| link.read_exact(bytes).context("the other side has gone");
    let (mut magic, mut length) = ([0; 4], [0; 4]);
    read(&mut magic)?;
    ensure!(magic == MAGIC, "the other side is not a program of rucx");
    read(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    ensure!(length <= MAX_MESSAGE, "the other side sent {length} bytes");
    let mut body = vec![0; length];
    read(&mut body)?;
    serde_json::from_slice(&body).context("the other side is another program, or another release")
}

/// Gives the other side a value, and returns its own.
pub fn swap<T: Serialize + DeserializeOwned>(
    link: &mut (impl Read + Write),
    ours: &T,
) -> Result<T> {
    send(link, ours)?;
    receive(link)
}
