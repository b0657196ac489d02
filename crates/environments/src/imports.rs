//! A benchmark's data, given by the operator in place of being fetched.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use sandlot_accounts::Caller;
use sandlot_core::{Error, Result, input};
use sandlot_peers::ArchiveName;

use crate::Environments;
use crate::incoming::cut_off;

/// An import is held in memory while its layer is built.
const MAX_IMPORT_BYTES: u64 = 512 << 20;
/// Every repository has it. A submodule's checkout does not, and so has no history for tasks to read.
const REPOSITORY_MARK: &str = ".git/HEAD";

impl Environments {
    pub async fn import_benchmark_data(
        &self,
        caller: &Caller,
        benchmark: &str,
        archive: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<()> {
        self.check_benchmark(caller, benchmark)?;
        let received = self.incoming.receive(archive.map_err(cut_off), MAX_IMPORT_BYTES).await?;
        let repositories = self.catalogue.repositories(benchmark);
        let contents =
            received.inspect(repositories.iter().map(|(path, _)| path.join(REPOSITORY_MARK)).collect()).await?;
        if contents.files == 0 {
            return Err(Error::invalid("there is no file in it, and an empty workspace would spoil every score"));
        }
        let missing = repositories.iter().filter(|(path, _)| contents.missing.contains(&path.join(REPOSITORY_MARK)));
        let missing: Vec<_> = missing.map(|(path, source)| format!("{} ({source})", path.display())).collect();
        if !missing.is_empty() {
            return Err(Error::invalid(format!(
                "it lacks git repositories that the tasks of {benchmark} read. Clone each into it: {}",
                missing.join(", ")
            )));
        }
        self.archives().keep(received.path, &ArchiveName::import(benchmark)).await
    }

    pub async fn remove_benchmark_data(&self, caller: &Caller, benchmark: &str) -> Result<()> {
        self.check_benchmark(caller, benchmark)?;
        self.archives().remove(&ArchiveName::import(benchmark)).await
    }

    /// `None` if the benchmark has no imported data.
    pub(super) async fn import_version(&self, benchmark: Option<&str>) -> Result<Option<String>> {
        let Some(benchmark) = benchmark else { return Ok(None) };
        self.archives().version(&ArchiveName::import(benchmark)).await
    }

    fn check_benchmark(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.require_admin()?;
        let known: Vec<&str> = self.catalogue.benchmarks().collect();
        if known.contains(&name) {
            return Ok(());
        }
        Err(Error::not_found(format!("there is no benchmark {}; there are {}", input::quoted(name), known.join(", "))))
    }
}
