//! The kernel that VMs boot: Debian 13's cloud kernel, and an initrd made from its modules.
//!
//! It is fetched once into the cache and published whole, by renaming its directory.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::{Error, Progress, Result, debian, files};

/// The versioned package that Debian's metapackage points at.
const PACKAGE: &str = "?and(?name(^linux-image-),?reverse-depends(?exact-name(linux-image-cloud-amd64)))";
/// Its number rises when the directory's contents change.
const DIRECTORY: &str = "kernel-1";

/// What a guest needs for its disks, network and root, each after those it depends on.
const MODULES: [&str; 9] = [
    "drivers/virtio/virtio_mmio",
    "drivers/virtio/virtio_balloon",
    "drivers/block/virtio_blk",
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
    "lib/libcrc32c",
    "fs/erofs/erofs",
    "fs/overlayfs/overlay",
];

pub struct Kernel {
    dir: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
}

impl Kernel {
    /// From the cache, or else from Debian.
    pub async fn fetch(cache_dir: &Path, progress: &Progress) -> Result<Self> {
        let dir = cache_dir.join(DIRECTORY);
        if let Ok(kernel) = Self::open(&dir) {
            return Ok(kernel);
        }
        fs::create_dir_all(cache_dir).context("making the cache directory")?;
        let _lock = files::lock(&dir.with_extension("lock")).await?;
        if !dir.exists() {
            progress.say("Fetching the guest kernel");
            let scratch = files::scratch(cache_dir)?;
            let draft = scratch.path().join(DIRECTORY);
            fs::create_dir_all(draft.join("package")).context("unpacking the guest kernel")?;
            debian::unpack_package(PACKAGE, &draft.join("package"), progress).await?;
            let published = dir.clone();
            let work = move || prepare(&draft).and_then(|()| fs::rename(draft, published));
            files::blocking(move || work().context("unpacking the guest kernel")).await?;
        }
        Self::open(&dir).map_err(|cause| {
            Error::Unavailable(format!(
                "the cached guest kernel is damaged ({cause}); run: sudo rm -r {}",
                dir.display()
            ))
        })
    }

    fn open(dir: &Path) -> io::Result<Self> {
        Ok(Self { dir: dir.to_owned(), release: fs::read_to_string(dir.join("release"))? })
    }

    /// The uncompressed kernel, which both VMMs load directly.
    pub fn elf(&self) -> PathBuf {
        self.dir.join("vmlinux")
    }

    /// An initrd that holds the modules and starts `init`. The same input gives the same bytes. It blocks on file I/O.
    pub fn initrd(&self, init: &[u8]) -> Result<Vec<u8>> {
        let mut archive = fs::read(self.dir.join("modules.cpio")).context("reading the guest kernel's modules")?;
        append_entry(&mut archive, "init", libc::S_IFREG | 0o700, init);
        append_entry(&mut archive, "TRAILER!!!", 0, &[]);
        Ok(archive)
    }
}

/// Derives the kernel's files from the unpacked package in `dir`.
fn prepare(dir: &Path) -> io::Result<()> {
    let package = dir.join("package");
    // Debian's security archive may offer a second, newer one.
    let releases = fs::read_dir(package.join("usr/lib/modules"))?.flatten();
    let release = releases.filter_map(|entry| entry.file_name().into_string().ok()).max_by_key(|name| numbers(name));
    let release = release.ok_or_else(|| io::Error::other("the package holds no modules"))?;
    // All modules are kept: the nested test boots this kernel as a host.
    let modules = dir.join("modules");
    fs::rename(package.join("usr/lib/modules").join(&release), &modules)?;

    let mut archive = Vec::new();
    append_entry(&mut archive, "modules", libc::S_IFDIR | 0o700, &[]);
    for (order, module) in MODULES.iter().enumerate() {
        let packed = fs::File::open(modules.join(format!("kernel/{module}.ko.xz")))
            .map_err(|cause| io::Error::other(format!("module {module}: {cause}")))?;
        let mut contents = Vec::new();
        liblzma::read::XzDecoder::new(packed).read_to_end(&mut contents)?;
        let name = module.rsplit('/').next().unwrap_or(module);
        append_entry(&mut archive, &format!("modules/{order:02}-{name}.ko"), libc::S_IFREG | 0o600, &contents);
    }

    let elf = unpack(&fs::read(package.join(format!("boot/vmlinuz-{release}")))?)?;
    for (name, contents) in [("vmlinux", &elf[..]), ("modules.cpio", &archive), ("release", release.as_bytes())] {
        fs::write(dir.join(name), contents)?;
        fs::File::open(dir.join(name))?.sync_all()?;
    }
    fs::remove_dir_all(package)
}

fn numbers(release: &str) -> Vec<u32> {
    release.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The ELF file inside a bzImage, found through the header of Linux's x86 boot protocol.
fn unpack(image: &[u8]) -> io::Result<Vec<u8>> {
    const SETUP_SECTORS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let payload = || {
        let start = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * 512 + field(PAYLOAD_OFFSET)?;
        // The payload ends with four bytes that give its unpacked size.
        image.get(start..start + field(PAYLOAD_LENGTH)?.checked_sub(4)?)
    };
    zstd::decode_all(payload().ok_or_else(|| io::Error::other("the kernel is not a whole bzImage"))?)
}

/// One entry of a cpio archive in the `newc` format, owned by root and dated 1970.
fn append_entry(archive: &mut Vec<u8>, name: &str, mode: u32, contents: &[u8]) {
    let links = 1;
    archive.extend(b"070701");
    for field in [0, mode as usize, 0, 0, links, 0, contents.len(), 0, 0, 0, 0, name.len() + 1, 0] {
        archive.extend(format!("{field:08x}").bytes());
    }
    for part in [format!("{name}\0").as_bytes(), contents] {
        archive.extend_from_slice(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bz_image(elf: &[u8]) -> Vec<u8> {
        let packed = zstd::encode_all(elf, 1).unwrap();
        let mut image = vec![0; 3 * 512 + 7];
        image[0x1f1] = 2;
        image[0x248..0x24c].copy_from_slice(&7u32.to_le_bytes());
        image[0x24c..0x250].copy_from_slice(&(packed.len() as u32 + 4).to_le_bytes());
        image.extend(packed);
        image.extend((elf.len() as u32).to_le_bytes());
        image
    }

    #[test]
    fn the_payload_of_a_bz_image_is_unpacked() {
        assert_eq!(unpack(&bz_image(b"\x7fELF kernel")).unwrap(), b"\x7fELF kernel");
    }

    #[test]
    fn a_cut_off_kernel_is_an_error_wherever_it_ends() {
        let image = bz_image(b"\x7fELF kernel");
        for length in 0..image.len() - 4 {
            assert!(unpack(&image[..length]).is_err(), "{length} bytes");
        }
    }
}
