//! The built-in catalogue with an operator's directory laid over it, as one tree of files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use include_dir::{Dir, DirEntry, include_dir};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../catalogue");

const DIRECTORIES: [&str; 3] = ["servers", "benchmarks", "environments"];
/// Left behind by working in a directory, and no part of it.
const DEBRIS: [&str; 4] = ["__pycache__", "node_modules", "venv", "lost+found"];
const MAX_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 16;

/// Contents by relative path.
pub(super) type Files = BTreeMap<String, Vec<u8>>;

/// An operator's manifest or environment replaces the built-in one of the same name, whole.
pub(super) fn load(operators: Option<&Path>) -> Result<Files, String> {
    let mut files = Files::new();
    add_built_in(&BUILT_IN, &mut files);
    let Some(root) = operators else { return Ok(files) };
    if !DIRECTORIES.iter().any(|directory| root.join(directory).is_dir()) {
        return Err(format!("{} has none of the directories {}", root.display(), DIRECTORIES.join(", ")));
    }
    let (mut added, mut room) = (Files::new(), MAX_BYTES);
    for directory in DIRECTORIES.iter().filter(|directory| root.join(directory).exists()) {
        add_path(root, directory, &mut added, &mut room)?;
    }
    files.retain(|path, _| {
        environment_of(path).is_none_or(|name| !added.keys().any(|new| environment_of(new) == Some(name)))
    });
    files.append(&mut added);
    Ok(files)
}

pub(super) fn environment_of(path: &str) -> Option<&str> {
    Some(path.strip_prefix("environments/")?.split_once('/')?.0)
}

/// Hidden names include editors' swap files and the bookkeeping of a Kubernetes volume.
fn is_debris(name: &str) -> bool {
    name.starts_with('.') || DEBRIS.contains(&name)
}

fn add_built_in(directory: &Dir<'_>, files: &mut Files) {
    for entry in directory.entries() {
        if entry.path().file_name().is_some_and(|name| is_debris(&name.to_string_lossy())) {
            continue;
        }
        match entry {
            DirEntry::Dir(directory) => add_built_in(directory, files),
            DirEntry::File(file) => drop(files.insert(file.path().to_string_lossy().into(), file.contents().into())),
        }
    }
}

fn add_path(root: &Path, relative: &str, files: &mut Files, room: &mut u64) -> Result<(), String> {
    let path = root.join(relative);
    let failed = |cause| format!("{}: {cause}", path.display());
    let metadata = fs::metadata(&path).map_err(failed)?;
    if metadata.is_file() {
        let over = || format!("{} holds more than {} MiB", root.display(), MAX_BYTES >> 20);
        *room = room.checked_sub(metadata.len()).ok_or_else(over)?;
        files.insert(relative.into(), fs::read(&path).map_err(failed)?);
        return Ok(());
    }
    if relative.matches('/').count() >= MAX_DEPTH {
        return Err(format!("{} is more than {MAX_DEPTH} directories deep", path.display()));
    }
    for entry in fs::read_dir(&path).map_err(failed)? {
        let name = entry.map_err(failed)?.file_name();
        let name = name.to_string_lossy();
        if !is_debris(&name) {
            add_path(root, &format!("{relative}/{name}"), files, room)?;
        }
    }
    Ok(())
}
