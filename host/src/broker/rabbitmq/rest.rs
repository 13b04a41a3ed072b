//! Leaves a busy socket to fill, without a wake-up for each packet that it gets meanwhile.

use std::io;
use std::time::Duration;

use async_rs::Tokio;
use async_rs::traits::Reactor;
use lapin::AsyncTcpStream;

pub type Transport = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

/// More than arrives during one rest.
const PLENTY: i32 = 256 << 10;

/// Blocks the calling thread.
pub fn rest(stream: &Transport, length: Duration) -> io::Result<()> {
    if length.is_zero() {
        return Ok(());
    }
    let hushed = wake_at(stream, PLENTY).is_ok();
    std::thread::sleep(length);
    if hushed { wake_at(stream, 1) } else { Ok(()) }
}

/// Sets the bytes at which the socket counts as readable. When that is lowered, Linux announces
/// what has already arrived.
#[cfg(target_os = "linux")]
fn wake_at(stream: &Transport, bytes: i32) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let socket = match stream {
        Transport::Plain(plain) => plain.get_ref().as_raw_fd(),
        Transport::Rustls(tls) => tls.get_ref().0.get_ref().as_raw_fd(),
        #[allow(unreachable_patterns, reason = "another crate may give lapin more kinds of TLS")]
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: `stream` keeps the descriptor open, and `value` points to `size` bytes.
    match unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(target_os = "linux"))]
fn wake_at(_: &Transport, _: i32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
