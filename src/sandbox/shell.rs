//! Runs commands one after another over one connection, since connecting is most of a short command's time.

use std::{
    cell::{Cell, RefCell},
    io::Cursor,
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, duplex},
    sync::Mutex,
};

use super::{
    exec::{Socket, connect, exchange, messages},
    handle::Handle,
    runner::{Runner, Streams, capture, save_script, with_lent_tools},
    wrapper,
    wrapper::{Command, Exit},
};

/// Its commands have no terminal, and get their whole input as text. Dropping it ends the shell.
pub(crate) struct Shell {
    sandbox: Handle,
    socket: Mutex<Socket>,
    /// Its own, by which it can be killed.
    mark: String,
    /// What it must read before its first command.
    functions: Cell<String>,
    last_command: RefCell<String>,
}

impl Shell {
    pub(crate) async fn start(sandbox: Handle) -> Result<Self> {
        let mark = wrapper::new_mark();
        let socket = connect(&sandbox, &["sh", "-s", &wrapper::process_name(&mark)], false).await?.into();
        Ok(Self { sandbox, socket, mark, functions: wrapper::functions().into(), last_command: RefCell::default() })
    }

    /// Whether it still answers, and its last command has left no process, whose output the next would get.
    pub(crate) async fn is_reusable(&self) -> bool {
        let mark = self.last_command.take();
        let found = capture(self, &["sh", "-c", &with_lent_tools(wrapper::FIND_PROCESSES), &mark], &[]).await;
        // Any other code is not that of a grep that has found nothing.
        matches!(found, Ok((1 | 2, processes)) if processes.is_empty())
    }
}

impl Runner for Shell {
    fn sandbox(&self) -> &Handle {
        &self.sandbox
    }

    async fn exec(&self, command: &Command, mut streams: Streams<'_>) -> Result<Exit> {
        save_script(self, &command.script, &command.script_file()).await?;
        let mut input = String::new();
        streams.stdin.read_to_string(&mut input).await?;
        // The shell's own input must not end with this call.
        let (_held_open, never_ends) = duplex(1);
        streams.stdin = Box::new(Cursor::new(self.functions.take() + &command.as_call(&input)).chain(never_ends));
        self.last_command.replace(command.mark.clone());
        exchange(messages(&mut *self.socket.lock().await), &mut streams, command, false).await?.exit()
    }

    /// The shell goes too, as it may be stuck on a full pipe.
    async fn kill(&self, mark: &str) -> Result<()> {
        tokio::try_join!(self.sandbox.kill(mark), self.sandbox.kill(&self.mark)).map(drop)
    }
}
