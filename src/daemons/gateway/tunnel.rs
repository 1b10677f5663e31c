//! Carries bytes between two sockets. The kernel moves them through a pipe, as copying them would halve the rate.

use std::io;

use nix::{
    fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice},
    unistd::pipe2,
};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
};

use super::limits::Pulse;

const USUAL_PIPE: usize = 64 << 10;
/// A user's pipes have a limit in all, so only a busy one gets this.
const BUSY_PIPE: usize = 256 << 10;

/// Until both have finished sending, or one fails.
pub(super) async fn join(mut one: TcpStream, mut other: TcpStream, pulse: &Pulse) -> io::Result<()> {
    let (from_one, to_one) = one.split();
    let (from_other, to_other) = other.split();
    tokio::try_join!(pump(from_one, to_other, None, pulse), pump(from_other, to_one, None, pulse)).map(drop)
}

/// Until `from` has finished, or has sent `most` bytes.
pub(super) async fn pump(
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    most: Option<u64>,
    pulse: &Pulse,
) -> io::Result<()> {
    const FLAGS: SpliceFFlags = SpliceFFlags::SPLICE_F_NONBLOCK;
    let (outlet, inlet) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
    let source: &TcpStream = from.as_ref();
    let mut is_busy = false;
    let mut left = most.unwrap_or(u64::MAX);
    while left > 0 {
        let wanted = left.min(BUSY_PIPE as u64) as usize;
        let fill = || Ok(splice(source, None, &inlet, None, wanted, FLAGS)?);
        let mut held = source.async_io(Interest::READABLE, fill).await?;
        if held == 0 {
            break;
        }
        left -= held as u64;
        if held >= USUAL_PIPE && !is_busy {
            is_busy = true;
            // Past the limit it stays as it is.
            let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(BUSY_PIPE as i32));
        }
        let sink: &TcpStream = to.as_ref();
        while held > 0 {
            held -= sink.async_io(Interest::WRITABLE, || Ok(splice(&outlet, None, sink, None, held, FLAGS)?)).await?;
            pulse.beat();
        }
    }
    to.shutdown().await
}
