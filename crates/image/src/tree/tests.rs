use std::collections::BTreeMap;
use std::io;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tar::{EntryType, Header};

use super::*;
use crate::erofs;

/// Entries are `dir/`, `link -> target`, `name => hard link target`, or a file that holds its own path.
fn layer<S: AsRef<str>>(entries: &[S]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries.iter().map(AsRef::as_ref) {
        let (kind, path, target) = match (entry.split_once(" -> "), entry.split_once(" => ")) {
            (Some((path, target)), _) => (EntryType::Symlink, path, target),
            (_, Some((path, target))) => (EntryType::Link, path, target),
            _ if entry.ends_with('/') => (EntryType::Directory, entry, ""),
            _ => (EntryType::Regular, entry, ""),
        };
        let data = if kind.is_file() { path } else { "" };
        // As PAX records, because the builder refuses `..` and absolute paths.
        archive.append_pax_extensions([("path", path.as_bytes()), ("linkpath", target.as_bytes())]).unwrap();
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(0o777);
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn empty() -> Tree {
    Tree::new(tempfile::tempfile().unwrap(), Limits::default())
}

fn listing(tree: &Tree) -> BTreeMap<String, String> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![(String::new(), ROOT)]);
    while let Some((path, directory)) = pending.pop() {
        for (name, id) in tree.children(directory) {
            let path = format!("{path}/{}", String::from_utf8_lossy(name));
            let bytes = match &tree.inode(id).content {
                Content::File(data) => data.clone().read_whole(u64::MAX).unwrap(),
                Content::Symlink(target) => target.to_vec(),
                _ => Vec::new(),
            };
            found.insert(path.clone(), format!("{:?} {}", tree.inode(id).attributes, shown(&bytes)));
            pending.push((path, id));
        }
    }
    found
}

fn write_whole(tree: &mut Tree) {
    let (inodes, spool) = tree.parts();
    erofs::write(inodes, spool).unwrap();
}

/// The names of each file that has several.
fn hard_links(tree: &Tree) -> Vec<Vec<String>> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for path in listing(tree).into_keys() {
        let (parent, name) = split(path.as_bytes()).unwrap();
        names.entry(tree.child(tree.find(&parent).unwrap(), name).unwrap().index()).or_default().push(path);
    }
    let mut groups: Vec<_> = names.into_values().filter(|names| names.len() > 1).collect();
    groups.sort();
    groups
}

fn paths_after(layers: &[&[&str]]) -> Vec<String> {
    let mut tree = empty();
    layers.iter().for_each(|entries| tree.apply_layer(&layer(entries)[..]).unwrap());
    listing(&tree).into_keys().collect()
}

#[test]
fn a_whiteout_hides_earlier_layers_and_spares_its_own() {
    let lower = ["a/old", "a/sub/old", "b", "c"];
    let upper = ["a/sub/new", "a/.wh..wh..opq", ".wh.b", "c", ".wh.c", "none/.wh.x", ".wh...", ".wh."];
    assert_eq!(paths_after(&[&lower, &upper]), ["/a", "/a/sub", "/a/sub/new", "/c"]);
}

#[test]
fn every_way_out_of_the_root_leads_back_into_it() {
    let entries = ["../../a", "/b", "up -> ../../..", "up/c", "abs -> /host", "abs/d", "e => ../../up/a"];
    assert_eq!(paths_after(&[&entries]), ["/a", "/abs", "/b", "/c", "/e", "/host", "/host/d", "/up"]);
}

#[test]
fn malformed_layers_are_refused_with_their_fault() {
    let whole = layer(&["a"]);
    for (bytes, reason) in [
        (layer(&["loop -> loop", "loop/a"]), "too many levels"),
        (layer(&["a => missing"]), "hard link"),
        (layer(&["d/", "a => d"]), "hard link"),
        (layer(&["a", "a/b"]), "not a directory"),
        (layer(&["a/".repeat(300)]), "deeper than"),
        (layer(&["a".repeat(256)]), "longer than 255"),
        (layer(&["a".repeat(2 << 20)]), "header is larger"),
        (whole[..3 * 512].to_vec(), "cut off"),
        (b"PK\x03\x04 a zip file".to_vec(), "not a tar archive"),
    ] {
        let error = empty().apply_layer(&bytes[..]).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    empty().apply_layer(&whole[..3 * 512 + 1]).expect("only the padding is missing");
}

#[test]
fn a_file_over_the_limit_is_refused_before_it_is_read() {
    let mut header = Header::new_gnu();
    header.set_path("endless").unwrap();
    header.set_size(1 << 50);
    header.set_cksum();
    let error = empty().apply_layer(header.as_bytes().chain(io::repeat(1))).unwrap_err();
    assert!(matches!(error, Error::TooLarge(_)), "{error}");
}

fn entry() -> impl Strategy<Value = String> {
    let path = || "((a|b|\\.\\.|-|z{200})/){0,3}(a|b|!|[c-y]{1,250})";
    prop_oneof![
        path(),
        path().prop_map(|path| format!("{path}/")),
        "(a/|b/)?\\.wh\\.(a|b|\\.wh\\.\\.opq)",
        (path(), prop_oneof![path(), "x{4000,4095}"]).prop_map(|(path, target)| format!("{path} -> {target}")),
        (path(), "a|b").prop_map(|(path, target)| format!("{path} => {target}")),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_tree_reads_back_from_its_image(entries in prop::collection::vec(entry(), 0..120)) {
        let image = tempfile::NamedTempFile::new().unwrap();
        let mut tree = Tree::new(image.reopen().unwrap(), Limits::default());
        for entry in entries {
            // A refused entry must leave a tree that can still be written.
            let _ = tree.apply_layer(&layer(&[entry])[..]);
        }
        let expected = listing(&tree);
        write_whole(&mut tree);
        let mut copy = empty();
        erofs::read(image.path(), &mut copy).unwrap();
        prop_assert_eq!(listing(&copy), expected);
    }

    #[test]
    fn the_changes_to_any_tree_stack_up_to_it(layers in prop::collection::vec(prop::collection::vec(entry(), 0..25), 1..8)) {
        let (mut tree, mut stacked) = (empty(), empty());
        for entries in layers {
            tree.set_baseline();
            for entry in entries {
                let _ = tree.apply_layer(&layer(&[entry])[..]);
            }
            let file = tempfile::NamedTempFile::new().unwrap();
            erofs::write(&tree.changes().inodes, &mut Spool::new(file.reopen().unwrap())).unwrap();
            erofs::read(file.path(), &mut stacked).unwrap();
            prop_assert_eq!((listing(&stacked), hard_links(&stacked)), (listing(&tree), hard_links(&tree)));
        }
    }
}

#[test]
fn fuzz_a_damaged_layer_leaves_a_tree_that_can_be_written() {
    let sample = layer(&["a/", "a/file", "up -> ../..", "twin => a/file", "up/file", "a/.wh.file", "a/.wh..wh..opq"]);
    sandlot_fuzz::fuzz(&[sample], |bytes| {
        let mut tree = empty();
        let applied = tree.apply_layer(&sandlot_fuzz::with_tar_checksums(bytes)[..]).is_ok();
        write_whole(&mut tree);
        applied
    });
}
