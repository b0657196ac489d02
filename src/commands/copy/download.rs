//! Copies out of a sandbox.
//!
//! The guest writes the archive, so it is not trusted: nothing lands outside the destination, whatever names and links
//! it holds, and no device, pipe or set-id bit is made.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use sandlot_api::client::{ClientError, Response};
use tar::EntryType;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Opened, Remote, own_name};
use crate::commands::output;

/// Cleared in all that an archive holds, so that the guest cannot let this machine's other users write.
const MASK: u32 = 0o022;

pub(super) async fn run(from: Remote, mut to: PathBuf) -> anyhow::Result<()> {
    if to == Path::new("-") {
        return to_file(from.client.download_file(&from.sandbox, &from.query()).await?, to).await;
    }
    if let Some(name) = own_name(&from.path)
        && (to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/"))
    {
        to.push(name);
    }
    let context = format!("cannot copy to {}", to.display());
    if from.is_directory().await? {
        let response = from.open_directory().await?;
        return receive(response, move |archive| unpack(archive, &to)).await.context(context);
    }
    match from.open_file().await? {
        Opened::DanglingLink(target) => save_dangling_link(&target, &to),
        Opened::File { response, mode } => {
            receive(response, move |content| save(content, &to, mode.unwrap_or(0o666))).await
        }
    }
    .context(context)
}

/// Writes a reply's body to a file, or for `-` to standard output.
pub async fn to_file(response: Response, path: PathBuf) -> anyhow::Result<()> {
    if path == Path::new("-") {
        return receive(response, |content| Ok(io::copy(content, &mut io::stdout().lock()).map(drop)?)).await;
    }
    let context = format!("cannot write {}", path.display());
    receive(response, move |content| save(content, &path, 0o666)).await.context(context)
}

/// The link must dangle here too. Otherwise the same command, run again, would write through it to wherever the guest
/// chose.
fn save_dangling_link(target: &str, path: &Path) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().context("it has no directory")?;
    fs::create_dir_all(directory)?;
    let link = tempfile::Builder::new().prefix(".sandlot.").make_in(directory, |draft| symlink(target, draft))?;
    let dangles = fs::metadata(link.path()).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    ensure!(
        dangles,
        "it is a link to {target:?}, which is missing in the sandbox but would lead somewhere on this machine"
    );
    Ok(link.persist(path)?)
}

/// Hands the body to blocking code as it arrives.
async fn receive(
    response: Response,
    consume: impl FnOnce(&mut dyn Read) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let progress = output::transfer("Copying", None);
    let chunks = response.bytes_stream().map_err(|error| io::Error::other(ClientError::interrupted(error)));
    let mut body = progress.wrap_read(SyncIoBridge::new(StreamReader::new(Box::pin(chunks))));
    tokio::task::spawn_blocking(move || consume(&mut body)).await?
}

/// Replaces a file in one step, so a copy that is cut off leaves the old one.
fn save(content: &mut dyn Read, path: &Path, mode: u32) -> anyhow::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        io::copy(content, &mut File::options().write(true).open(path)?)?;
        return Ok(());
    }
    // As with `cp`, a link at the destination is written through.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().context("it has no directory")?;
    fs::create_dir_all(directory)?;
    let permissions = Permissions::from_mode(mode & 0o777);
    let mut partial = tempfile::Builder::new().prefix(".sandlot.").permissions(permissions).tempfile_in(directory)?;
    if let Some(existing) = existing {
        partial.as_file().set_permissions(existing.permissions())?;
    }
    io::copy(content, &mut partial)?;
    partial.persist(path)?;
    Ok(())
}

fn unpack(archive: &mut dyn Read, directory: &Path) -> anyhow::Result<()> {
    // The directories that this copy made, with their modes. One that was there already keeps its own.
    let mut made = BTreeMap::new();
    if !directory.exists() {
        fs::create_dir_all(directory)?;
        made.insert(directory.to_owned(), None);
    }
    let mut archive = tar::Archive::new(archive);
    archive.set_mask(MASK);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let is_unpacked = match entry.header().entry_type() {
            // Its own mode could shut out the files that follow, or be applied through a link.
            EntryType::Directory => make_directory(directory, &name, entry.header().mode()?, &mut made)?,
            EntryType::Regular | EntryType::Symlink | EntryType::Link => entry.unpack_in(directory)?,
            _ => false,
        };
        if !is_unpacked {
            output::remark(format_args!("Left out {}.", output::printable(&name.to_string_lossy())));
        }
    }
    // The end of the reply tells whether the server sent everything.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    // Innermost first, while the way to each is still open.
    for (path, mode) in made.into_iter().rev().filter_map(|(path, mode)| Some((path, mode?))) {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o777 & !MASK))?;
    }
    Ok(())
}

/// Makes `name` below `root`, unless the way there leads through a link or `..`.
fn make_directory(root: &Path, name: &Path, mode: u32, made: &mut BTreeMap<PathBuf, Option<u32>>) -> io::Result<bool> {
    let mut path = root.to_owned();
    for component in name.components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => return Ok(false),
            _ => continue,
        }
        match fs::symlink_metadata(&path) {
            Ok(existing) if existing.is_dir() => {}
            Ok(_) => return Ok(false),
            Err(_) => {
                fs::create_dir(&path)?;
                made.insert(path.clone(), None);
            }
        }
    }
    made.entry(path).and_modify(|wanted| *wanted = Some(mode));
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, target) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4777);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn an_archive_cannot_write_outside_its_directory() {
        let link = (EntryType::Symlink, "out", "..");
        for entries in [
            &[(EntryType::Regular, "../escaped", "")][..],
            &[(EntryType::Directory, "../escaped", "")],
            &[link, (EntryType::Regular, "out/escaped", "")],
            &[link, (EntryType::Regular, "out/deeper/escaped", "")],
            &[link, (EntryType::Directory, "out/escaped", "")],
            &[(EntryType::Symlink, "file", "../escaped"), (EntryType::Regular, "file", "")],
        ] {
            let outer = tempfile::tempdir().unwrap();
            let _ = unpack(&mut archive(entries).as_slice(), &outer.path().join("inner"));
            let names: Vec<_> = fs::read_dir(outer.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
            assert_eq!(names, ["inner"], "{entries:?}");
        }
    }

    #[test]
    fn a_new_directory_takes_its_mode_and_an_existing_one_keeps_its_own() {
        let mut builder = tar::Builder::new(Vec::new());
        for name in ["old", "new"] {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(EntryType::Directory);
            header.set_mode(0o2770);
            header.set_size(0);
            builder.append_data(&mut header, name, io::empty()).unwrap();
        }
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("old")).unwrap();
        let mode = |name: &str| fs::metadata(directory.path().join(name)).unwrap().permissions().mode() & 0o7777;
        let before = mode("old");
        unpack(&mut builder.into_inner().unwrap().as_slice(), directory.path()).unwrap();
        assert_eq!((mode("old"), mode("new")), (before, 0o750));
    }

    #[test]
    fn set_id_bits_and_special_files_are_dropped() {
        let directory = tempfile::tempdir().unwrap();
        let entries = [(EntryType::Regular, "program", ""), (EntryType::Fifo, "pipe", "")];
        unpack(&mut archive(&entries).as_slice(), directory.path()).unwrap();
        assert_eq!(fs::metadata(directory.path().join("program")).unwrap().permissions().mode() & 0o7777, 0o755);
        assert!(!directory.path().join("pipe").exists());
    }
}
