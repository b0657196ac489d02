//! The default image: Debian 13 with the tools that agents reach for.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{SUITE, keyring, keys_directory, mmdebstrap, run};
use crate::config::DEFAULT_PATH;
use crate::digest::sha256;
use crate::draft::Steps;
use crate::error::Context;
use crate::store::image_id;
use crate::{Config, Image, Progress, Result, Scope, Store, files};

/// Names the cached bootstrap. Raise the revision when the packages, exclusions or script change.
const BASE_LAYER: &str = "debian-13-r3";
const PACKAGES: &str = "bash,bzip2,ca-certificates,curl,file,g++,gcc,git,iproute2,jq,less,libc6-dev,make,nano,netbase,\
    nodejs,npm,openssh-client,passwd,patch,pkgconf,procps,python-is-python3,python3,python3-dev,python3-pip,\
    python3-venv,ripgrep,rsync,sqlite3,sudo,tmux,tzdata,unzip,wget,xz-utils,zip";
/// Debian 13 has no uv, so it comes from its makers' wheels. The hashes are of those for x86-64 and ARM64.
const UV_REQUIREMENT: &str = "uv==0.14.0 \
    --hash=sha256:db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66 \
    --hash=sha256:48006965143d897c13ea391911db5611305bddbfb87cd3703ee5ffe72515a471";
/// Runs on the host, with the new root in `$1`. The host's pip goes first, since it knows the host's index and
/// certificates. A host that reaches no index gets an image without uv.
const INSTALL_UV: &str = r#"mkdir "$1/tmp/uv" && echo "$SANDLOT_UV" >"$1/tmp/uv/requirement" &&
get="download --quiet --no-cache-dir --no-deps --only-binary=:all: --require-hashes --retries=1 --timeout=15" &&
if pip3 $get -r "$1/tmp/uv/requirement" -d "$1/tmp/uv" ||
    chroot "$1" pip3 $get -r /tmp/uv/requirement -d /tmp/uv; then
    chroot "$1" unzip -qj '/tmp/uv/*.whl' '*/scripts/*' -d /usr/local/bin
fi && rm -r "$1/tmp/uv""#;
const DPKG_OPTIONS: [&str; 5] = [
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*/*",
    "path-exclude=/usr/share/man/*/*.gz",
];
/// Runs inside the new root. `mmdebstrap` copies the host's name and resolver into it.
const FINISH: &str = "set -eu
useradd --uid 1000 --user-group --create-home --shell /bin/bash user
install -d -o user -g user /workspace /home/user/.local /home/user/.local/bin /home/user/.local/lib
echo 'prefix=/home/user/.local' >/home/user/.npmrc
chown user:user /home/user/.npmrc
rm -f /etc/hostname /etc/resolv.conf /var/log/*.log /var/log/apt/*";

/// Laid over the bootstrap, so that changing one needs no download.
const FILES: [(&str, &str); 1] = [
    // Without an author git refuses to commit. A user's or a repository's own settings win over this one.
    ("etc/gitconfig", "[user]\n\tname = Sandbox\n\temail = user@sandbox.invalid\n"),
];

fn files_layer() -> io::Result<Vec<u8>> {
    let mut layer = tar::Builder::new(Vec::new());
    for (path, contents) in FILES {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        layer.append_data(&mut header, path, contents.as_bytes())?;
    }
    layer.into_inner()
}

fn default_config() -> Config {
    let mut config = Config { user: Some("user".into()), workdir: "/workspace".into(), ..Config::default() };
    let env = [
        // What a user installs comes first for that user, and never shadows the system's programs for root.
        ("PATH", format!("~/.local/bin:{DEFAULT_PATH}:/home/user/.local/bin")),
        ("LANG", "C.UTF-8".into()),
        // The system's Python is as disposable as the rest of the sandbox.
        ("PIP_BREAK_SYSTEM_PACKAGES", "1".into()),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()),
    ];
    config.env.extend(env.map(|(name, value)| (name.to_owned(), value)));
    config
}

/// The layer of our own files, and its digest.
fn extras() -> Result<(Vec<u8>, String)> {
    let layer = files_layer().context("making the default image's files")?;
    let digest = sha256(&layer[..]).context("making the default image's files")?;
    Ok((layer, digest))
}

impl Store {
    /// Names what the default image is made of. Two builds of one recipe differ, and so have different ids.
    pub fn default_recipe(&self) -> Result<String> {
        let recipe = image_id(&Scope::BuiltIn, &format!("{BASE_LAYER} {}", extras()?.1), &default_config());
        Ok(format!("default-{recipe}"))
    }

    /// The file that holds the default image's id.
    fn default_pointer(&self) -> Result<PathBuf> {
        Ok(self.directory(&Scope::BuiltIn).join(self.default_recipe()?))
    }

    pub fn cached_default_image(&self) -> Option<Image> {
        self.get(&fs::read_to_string(self.default_pointer().ok()?).ok()?.parse().ok()?).ok()
    }

    /// For an image in the cache that was built from [`Self::default_recipe`].
    pub fn set_default_image(&self, image: &Image) -> Result<()> {
        let pointer = self.default_pointer()?;
        fs::write(&pointer, image.id.as_str()).context(format!("writing {}", pointer.display()))
    }

    /// Builds the image on first use, which takes minutes and needs root. After that it is a look-up.
    pub async fn default_image(&self, progress: Progress) -> Result<Image> {
        if let Some(image) = self.cached_default_image() {
            return Ok(image);
        }
        progress.say("Preparing the default image. This happens once and takes a few minutes.");
        let layer = self.base_layer();
        let _lock = files::lock(layer.with_extension("lock")).await?;
        if let Some(image) = self.cached_default_image() {
            return Ok(image);
        }
        if !layer.exists() {
            bootstrap(&self.directory(&Scope::BuiltIn), &layer, &progress).await?;
        }
        self.write_default_image(layer, progress).await
    }

    /// Builds it again from Debian's current packages. Until that has succeeded, servers keep finding the old one.
    pub async fn update_default_image(&self, progress: Progress) -> Result<Image> {
        let layer = self.base_layer();
        let _lock = files::lock(layer.with_extension("lock")).await?;
        let old = self.cached_default_image();
        bootstrap(&self.directory(&Scope::BuiltIn), &layer, &progress).await?;
        let new = self.write_default_image(layer, progress).await?;
        // A build or a create may be about to use the old one, so it is only marked as evictable.
        if let Some(old) = old.filter(|old| old.id != new.id) {
            self.lease(&old.id).await?;
        }
        Ok(new)
    }

    fn base_layer(&self) -> PathBuf {
        self.settings.cache_dir.join(format!("layers/{BASE_LAYER}.tar"))
    }

    async fn write_default_image(&self, layer: PathBuf, progress: Progress) -> Result<Image> {
        progress.say("Writing the root file system");
        let mut draft = self.draft(&Steps { scope: &Scope::BuiltIn, base: None, hashes: Vec::new() })?;
        let (store, config, (extras, extras_digest)) = (self.clone(), default_config(), extras()?);
        files::blocking(move || {
            let open = || File::open(&layer).context(format!("reading {}", layer.display()));
            // Two bootstraps differ, so the id comes from the bytes and not from the recipe.
            let content = sha256(open()?).context("reading the base layer")? + &extras_digest;
            draft.tree.apply_layer(open()?).map_err(|error| error.about(layer.display()))?;
            draft.tree.apply_layer(&extras[..])?;
            if draft.tree.file(b"usr/local/bin/uv").is_none() {
                progress.say("No Python package index gave uv, so it is left out. `sandlot image update` tries again.");
            }
            let image = draft.publish(image_id(&Scope::BuiltIn, &content, &config), config)?;
            store.set_default_image(&image).map(|()| image)
        })
        .await
    }
}

async fn bootstrap(work: &Path, layer: &Path, progress: &Progress) -> Result<()> {
    let (scratch, keys) = (files::scratch(work)?, keys_directory()?);
    let partial = scratch.path().join("base.tar");
    let mut command = mmdebstrap(&keyring(keys.path(), progress).await?);
    command
        .args(["--variant=apt", "--format=tar", &format!("--include={PACKAGES}")])
        .args(DPKG_OPTIONS.map(|option| format!("--dpkgopt={option}")))
        .arg(format!("--customize-hook={INSTALL_UV}"))
        .env("SANDLOT_UV", UV_REQUIREMENT)
        .arg(r#"--customize-hook=chroot "$1" sh -c "$SANDLOT_FINISH""#)
        .env("SANDLOT_FINISH", FINISH)
        .arg(SUITE)
        .arg(&partial);
    run(command, progress).await?;
    files::publish(&partial, layer)
}
