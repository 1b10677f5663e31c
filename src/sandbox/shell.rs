//! Runs commands one after another over one connection, since connecting is most of a short command's time.

use std::{
    cell::{Cell, RefCell},
    io::Cursor,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, duplex, empty, sink},
    sync::Mutex,
    task::spawn_local,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    exec::{Ending, Socket, connect, exchange, messages},
    handle::Handle,
    runner::{Runner, Streams, run_script, with_lent_tools},
    wrapper,
    wrapper::{Command, Exit},
};

const MOST_IDLE: usize = 4;
const ANSWERS_WITHIN: Duration = Duration::from_secs(10);

/// The shells of one sandbox that wait for a command. It needs a `LocalSet`.
#[derive(Default)]
pub(crate) struct Shells(RefCell<Vec<AbortOnDropHandle<Option<Shell>>>>);

/// Its commands have no terminal, and get their whole input as text. Dropping it ends the shell.
pub(crate) struct Shell {
    sandbox: Handle,
    socket: Mutex<Socket>,
    /// Its own, by which it can be killed.
    mark: String,
    /// What it must read before its first command.
    functions: Cell<String>,
    /// The mark of a user's command, which may have left processes.
    users_command: Cell<Option<String>>,
    /// A command was given up, so its output may still come.
    is_out_of_step: Cell<bool>,
}

impl Shells {
    /// Lends a shell to the `work`. `find` gives the sandbox, if one must be started.
    pub(crate) async fn lend<T>(
        &self,
        find: impl Future<Output = Result<Handle>>,
        work: impl AsyncFnOnce(&Shell) -> T,
    ) -> Result<T> {
        let shell = match self.take().await {
            Some(shell) => shell,
            None => Shell::start(find.await?).await?,
        };
        let outcome = work(&shell).await;
        if !shell.is_out_of_step.get() {
            let checking = spawn_local(shell.once_free());
            // One too many is checked all the same, and then ends.
            if self.0.borrow().len() < MOST_IDLE {
                self.0.borrow_mut().push(AbortOnDropHandle::new(checking));
            }
        }
        Ok(outcome)
    }

    async fn take(&self) -> Option<Shell> {
        loop {
            let checking = self.0.borrow_mut().pop()?;
            if let Ok(Some(shell)) = checking.await
                && shell.check(&[":"]).await.is_some()
            {
                return Some(shell);
            }
        }
    }
}

impl Shell {
    async fn start(sandbox: Handle) -> Result<Self> {
        let mark = wrapper::new_mark();
        let socket = connect(&sandbox, &["sh", "-s", &wrapper::process_name(&mark)], false).await?.into();
        let functions = wrapper::functions().into();
        Ok(Self { sandbox, socket, mark, functions, users_command: Cell::default(), is_out_of_step: Cell::default() })
    }

    /// Returns the exit code, or `None` if the shell has been killed, has lost its connection, or has printed anything.
    async fn check(&self, words: &[&str]) -> Option<u8> {
        let command = Command::own(words);
        let no_room = Cursor::new(Box::<[u8]>::default());
        let calling = self.call(command.as_bare_call(), &command, Streams::new(empty(), no_room, sink()));
        let exit = timeout(ANSWERS_WITHIN, calling).await.ok()?.ok()?;
        (!self.is_out_of_step.get()).then_some(exit.code)
    }

    /// Sends the `line`, and passes output on until the `command` ends.
    async fn call(&self, line: String, command: &Command, mut streams: Streams<'_>) -> Result<Exit> {
        // The shell's own input must not end with this call.
        let (_held_open, never_ends) = duplex(1);
        streams.stdin = Box::new(Cursor::new(self.functions.take() + &line).chain(never_ends));
        let was_out_of_step = self.is_out_of_step.replace(true);
        let ending = exchange(messages(&mut *self.socket.lock().await), &mut streams, command, false).await?;
        let has_ended_itself = matches!(ending, Ending::Kubernetes(_));
        let exit = ending.exit()?;
        self.is_out_of_step.set(was_out_of_step || has_ended_itself);
        Ok(exit)
    }

    /// `None` if the user's command has left processes, whose output the next would get. The shell then takes that output for
    /// as long as they run, since a server dies of a closed pipe.
    async fn once_free(self) -> Option<Self> {
        let Some(mark) = self.users_command.take() else { return Some(self) };
        let found = self.check(&["sh", "-c", &with_lent_tools(wrapper::FIND_PROCESSES), &mark]).await;
        // Any other code is not that of a grep that has found nothing.
        if matches!(found, Some(1 | 2)) {
            return Some(self);
        }
        spawn_local(async move {
            let script = r#"while [ -n "$(sh -c "$1" "$2")" ]; do sleep 5; done"#;
            // It fails when the sandbox goes.
            let _ = run_script(&self, script, &[wrapper::FIND_PROCESSES, &mark], empty(), sink()).await;
        });
        None
    }
}

impl Runner for Shell {
    fn sandbox(&self) -> &Handle {
        &self.sandbox
    }

    async fn exec(&self, command: &Command, mut streams: Streams<'_>) -> Result<Exit> {
        let mut input = String::new();
        streams.stdin.read_to_string(&mut input).await?;
        if command.limits.is_some() {
            self.users_command.set(Some(command.mark.clone()));
        }
        self.call(command.as_call(&input), command, streams).await
    }

    /// The shell goes too, as it may be stuck on a full pipe.
    async fn kill(&self, mark: &str) -> Result<()> {
        self.is_out_of_step.set(true);
        tokio::try_join!(self.sandbox.kill(mark), self.sandbox.kill(&self.mark)).map(drop)
    }
}
