//! An account's Dockerfile builds.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandlot_accounts::Caller;
use sandlot_api::images::{BuildImage, Image, ImageSource};
use sandlot_core::{Error, Result, input};
use sandlot_image::Progress;
use sandlot_image::build::{Build, DockerfileSource};

use super::build_host::BuildHost;
use super::import::{Upload, blocking_reader, tag};
use super::{Images, scope};

impl Images {
    /// `context` is a tar archive, compressed or not. Dropping the future stops the build, unless its steps are done.
    pub async fn build_image(
        self: &Arc<Self>,
        caller: &Caller,
        request: BuildImage,
        context: Upload,
        progress: &Progress,
    ) -> Result<Image> {
        let (account, name) = (caller.whole_account()?, tag("name", &request.name)?);
        caller.require_root()?;
        let arguments: BTreeMap<String, String> = serde_json::from_str(request.args.as_deref().unwrap_or("{}"))
            .map_err(|_| Error::invalid("args must be a JSON object of strings"))?;
        input::env(&arguments).map_err(|error| error.context("args"))?;
        let host = BuildHost::new(self, Some(self.accounts.owner(caller, None).await?), request.size, progress)?;
        let dockerfile = DockerfileSource::Path(request.dockerfile.unwrap_or_else(|| "Dockerfile".to_owned()));
        let job = async {
            let slot = self.admit_job(account).await?;
            let (store, scope) = (self.node.images(), scope(account));
            let context = store.read_context(blocking_reader(context), dockerfile, &scope).await?;
            let (target, no_cache, progress) = (request.target, request.no_cache, progress.clone());
            let build = Build { context, scope, arguments, target, no_cache, progress };
            let blueprint = store.build(&build, &host).await;
            // The templates of its temporary images hold layers that no image may have now.
            if blueprint.is_err() {
                self.node.clean_up().await;
            }
            let blueprint = blueprint?;
            build.progress.say("Writing the image");
            // Writing cannot be stopped, and what it writes must be named.
            let (images, account, name, scope) = (self.clone(), account.clone(), name.clone(), build.scope);
            let operation = async move {
                let _held = (slot, host);
                let write = async {
                    let image = images.node.images().realize(blueprint, &scope).await?;
                    images.name_all(&account, vec![(name, image)], ImageSource::Built).await
                };
                let written = images.within_deadline(write).await;
                images.node.clean_up().await;
                written
            };
            self.tasks.detach(operation).await
        };
        let built = self.within_deadline(job).await.map_err(|error| error.context(format!("building {name}")));
        Ok(built?.remove(0).view())
    }
}
