//! This process's own streams. Whoever shares one may have made it non-blocking, and that is not ours to undo.

use std::{
    fs::{File, Permissions},
    io,
    io::{ErrorKind, Read, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, PermissionsExt},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::Stream;
use tokio::{io::AsyncWrite, task::spawn_blocking};
use tokio_util::io::{CopyToBytes, SinkWriter};

const CHUNK: usize = 64 << 10;
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Waits where the stream says that it is not ready.
pub(crate) struct Blocking<T>(pub(crate) T);

fn until_ready<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            outcome => return outcome,
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

impl<T: Write> Write for Blocking<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        until_ready(|| self.0.write(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        until_ready(|| self.0.flush())
    }
}

/// Stdin, in pieces. Nothing is read before it is asked for.
pub(crate) fn input() -> io::Result<impl Stream<Item = io::Result<Bytes>>> {
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    Ok(futures::stream::try_unfold(stdin, async |stdin| {
        let (piece, stdin) = spawn_blocking(move || read_piece(&stdin).map(|piece| (piece, stdin))).await??;
        Ok((!piece.is_empty()).then_some((piece, stdin)))
    }))
}

fn read_piece(mut stdin: &File) -> io::Result<Bytes> {
    let mut piece = vec![0; CHUNK];
    let count = match until_ready(|| stdin.read(&mut piece)) {
        // nohup gives a /dev/null that is open only for writing.
        Err(error) if error.raw_os_error() == Some(nix::libc::EBADF) && is_device(stdin) => 0,
        outcome => outcome?,
    };
    piece.truncate(count);
    Ok(piece.into())
}

fn is_device(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device())
}

/// std's stdout searches every write for a line end, and holds a lock that a stalled reader would never release.
pub(crate) fn output(stream: impl AsFd) -> io::Result<impl AsyncWrite + Unpin> {
    let file = Blocking(File::from(stream.as_fd().try_clone_to_owned()?));
    let sink = futures::sink::unfold(file, async |mut file: Blocking<File>, piece: Bytes| {
        spawn_blocking(move || file.write_all(&piece).map(|()| file)).await?
    });
    Ok(SinkWriter::new(CopyToBytes::new(Box::pin(sink))))
}

/// The shell makes the file behind a `>`, and usually lets everyone read it.
pub(crate) fn make_stdout_private(why: &str) -> Result<()> {
    const GROUP_AND_OTHER_BITS: u32 = 0o077;
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let metadata = stdout.metadata()?;
    if !metadata.is_file() {
        return Ok(());
    }
    // Some file systems ignore this without an error, so the mode itself is checked.
    let _ = stdout.set_permissions(Permissions::from_mode(metadata.permissions().mode() & !GROUP_AND_OTHER_BITS));
    ensure!(
        stdout.metadata()?.permissions().mode() & GROUP_AND_OTHER_BITS == 0,
        "{why}, and the file on stdout cannot be made unreadable to other users; \
         write it to a file of your own, on a file system that has permissions"
    );
    Ok(())
}
