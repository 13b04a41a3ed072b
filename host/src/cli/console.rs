//! `retake console`.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use super::output::{note, stdout};
use crate::console::Server;
use crate::triage::Triage;

#[derive(Args)]
pub struct Console {
    /// The port on 127.0.0.1; 0 for any that is free
    #[arg(long, default_value_t = 9465)]
    port: u16,
}

impl Console {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let (server, mut out) = (Server::bind(triage, self.port).await?, stdout());
        note(
            "open this URL, and share it with no one: it holds the token. Ctrl-C stops the console",
        );
        writeln!(out, "{}", server.url()?)?;
        out.flush()?;
        server.serve().await
    }
}
