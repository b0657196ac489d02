//! Images from uploaded archives.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use sandlot_api::images::{Image, ImageSource};
use sandlot_api::{AccountId, List};
use sandlot_image::{ArchivedImage, Progress, Reference};
use tokio_util::io::{StreamReader, SyncIoBridge};

use sandlot_accounts::Caller;
use sandlot_core::{Error, Result};

use super::names::NamedImage;
use super::{Images, own_name, scope, table};

pub(super) type Upload = BoxStream<'static, io::Result<Bytes>>;

/// For the image store, which reads on a thread of its own.
pub(super) fn blocking_reader(upload: Upload) -> impl Read + Send + 'static {
    SyncIoBridge::new(StreamReader::new(upload))
}

/// A name for an image that comes from no registry, where a digest would promise what nobody checked.
pub(super) fn tag(field: &str, name: &str) -> Result<Reference> {
    let reference = own_name(field, name)?;
    if reference.is_digest() {
        Err(Error::invalid(format!("{field}: give a tag, not a digest")))
    } else {
        Ok(reference)
    }
}

impl Images {
    /// Takes a `docker save` or OCI archive, and returns an image for each of its tags.
    pub async fn import_images(
        self: &Arc<Self>,
        caller: &Caller,
        name: Option<&str>,
        archive: Upload,
        progress: &Progress,
    ) -> Result<List<Image>> {
        let (images, account, progress) = (self.clone(), caller.whole_account()?.clone(), progress.clone());
        let name = name.map(|name| tag("name", name)).transpose()?;
        // Unpacking cannot be stopped, and what it writes must be named. Hanging up earlier cuts the upload off.
        let operation = async move {
            let job = async {
                let archive = images.node.images().read_archive(blocking_reader(archive), &scope(&account)).await?;
                let made = images.unpack_all(&account, choose_names(archive.images, name)?, &progress).await?;
                images.name_all(&account, made, ImageSource::Imported).await
            };
            images.run_job(&account, job).await
        };
        Ok(List { data: self.tasks.detach(operation).await?.into_iter().map(NamedImage::view).collect() })
    }

    async fn unpack_all(
        &self,
        account: &AccountId,
        images: Vec<ArchivedImage>,
        progress: &Progress,
    ) -> Result<Vec<(Reference, sandlot_image::Image)>> {
        let mut made = Vec::new();
        for archived in images {
            let names = archived.names.clone();
            let unpack = async {
                let added = table::added_bytes(self.store.reader(), account, &made).await?;
                self.accounts.check_storage(account, added).await?;
                progress.say(format!("Importing {}", names[0]));
                Ok::<_, Error>(self.node.images().import(archived, &scope(account), progress).await?)
            };
            match unpack.await {
                Ok(image) => made.extend(names.into_iter().map(|name| (name, image.clone()))),
                Err(error) => {
                    self.abandon(made.iter().map(|(_, image)| image)).await?;
                    return Err(error.context(format!("image {}", names[0])));
                }
            }
        }
        Ok(made)
    }
}

/// Leaves every image with at least one name.
fn choose_names(mut images: Vec<ArchivedImage>, given: Option<Reference>) -> Result<Vec<ArchivedImage>> {
    match (&mut images[..], given) {
        ([only], Some(name)) => only.names = vec![name],
        (all, Some(_)) => {
            return Err(Error::invalid(format!("name: the archive holds {} images, so leave it out", all.len())));
        }
        (all, None) if all.iter().any(|image| image.names.is_empty()) => {
            return Err(Error::invalid("name: the archive's image has no tag, so give it a name"));
        }
        (all, None) => {
            let mut names = all.iter().flat_map(|image| &image.names);
            names.try_for_each(|name| tag("the archive's tag", &name.to_string()).map(drop))?;
        }
    }
    Ok(images)
}
