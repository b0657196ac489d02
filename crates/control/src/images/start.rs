//! Start commands: what runs once, before an image's template is taken, instead of in each sandbox.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandlot_accounts::Caller;
use sandlot_api::AccountId;
use sandlot_api::images::{Image, StartCommand};
use sandlot_core::{Error, Result, input};
use sandlot_image::{Config, ImageId};
use sandlot_node::guest::{Actor, Command, ExecutionId, Guest, Program, Read, Until};
use sandlot_node::{Origin, Resources, SnapshotId};
use sandlot_sandboxes::SandboxImage;
use sandlot_store::to_json;

use super::names::NamedImage;
use super::{DEFAULT, Images, own_name, table};
use crate::build_sandbox::{failure, from_guest, kept_bytes, new_execution, run_to_end};
use crate::templates::Template;

const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
const MAX_TIMEOUT_SECONDS: u32 = 600;
const MAX_BYTES: usize = 64 << 10;
const CHECK_EVERY_MS: u64 = 100;
const OUTPUT_KEPT_FOR_ERRORS: usize = 1000;

impl Images {
    /// Sets or clears the start command. It is tried at the default size first, and kept only if it becomes ready.
    pub async fn set_start_command(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        start: Option<StartCommand>,
    ) -> Result<Image> {
        self.set_start_command_at(caller, name, start, self.sandboxes.choose_size(&Default::default())?.resources).await
    }

    /// The same with the size at which it is tried.
    pub(crate) async fn set_start_command_at(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        start: Option<StartCommand>,
        resources: Resources,
    ) -> Result<Image> {
        let (images, account, name) = (self.clone(), caller.whole_account()?.clone(), own_name("name", name)?);
        // The trial's guest outlasts a caller who hangs up, so its place must too.
        self.tasks
            .detach(async move {
                let named = images.get_named(&account, &name).await?;
                let mut made = None;
                if let Some(start) = start.clone() {
                    check(&start)?;
                    images.peers.copies().fetch_image(&named.image.id).await?;
                    let _place = images.sandboxes.hold_place(&account).await?;
                    made = Some(
                        images.run_job(&account, images.template(&account, &named, start, resources, false)).await?,
                    );
                }
                table::set_start_command(&images.store, &account, &named.name, start.as_ref()).await?;
                if to_json(&named.start)? != to_json(&start)? {
                    images.remove_superseded_templates(&named.image.id, made.as_ref()).await?;
                }
                images.get_named(&account, &name).await.map(NamedImage::view)
            })
            .await
    }

    /// What a sandbox of this image and size starts from.
    pub(crate) async fn origin(
        self: Arc<Self>,
        account: AccountId,
        image: SandboxImage,
        resources: Resources,
        for_volumes: bool,
    ) -> Result<Origin> {
        if image.name == super::interpreter::NAME {
            return self.interpreter_origin(&account, image, resources, for_volumes).await;
        }
        if image.name != DEFAULT
            && let Some(named) = self.find_named(&account, &image.name).await?
            && let Some(start) = named.start.clone()
        {
            // The name may have moved since the sandbox was planned.
            let named = NamedImage { image: self.node.images().get(&image.id)?, ..named };
            let id = self.template(&account, &named, start, resources, for_volumes).await?;
            return Ok(Origin::Snapshot { id, processes: true });
        }
        Ok(Origin::Image { id: image.id.clone(), resources })
    }

    async fn template(
        self: &Arc<Self>,
        account: &AccountId,
        named: &NamedImage,
        start: StartCommand,
        resources: Resources,
        for_volumes: bool,
    ) -> Result<SnapshotId> {
        let owner = self.accounts.get(account)?;
        let never_root = !owner.limits().allow_root;
        // What was started while the account could use root is not reused once it cannot.
        let key = if never_root { to_json(&(&start, "never root")) } else { to_json(&start) }?;
        let template =
            Template { key, image: named.image.id.clone(), resources, account: Some(account.clone()), for_volumes };
        let starter = Starter { start, config: named.image.config.clone(), id: new_execution(), never_root };
        owner.check_user(starter.user())?;
        let made = self.templates.ensure(template, |guest| starter.start_in(guest)).await;
        made.map_err(|error| error.context(format!("the start command of image {}", named.name)))
    }

    /// Removes the templates of a start command that has gone, or given way to the one of `successor`.
    ///
    /// A template does not record its command, so all stay while another name of the image has one.
    pub(super) async fn remove_superseded_templates(
        &self,
        image: &ImageId,
        successor: Option<&SnapshotId>,
    ) -> Result<()> {
        let commands = table::count_start_commands(&self.store, image).await?;
        if commands == i64::from(successor.is_some()) {
            self.templates.remove_of_image(image, successor).await?;
        }
        Ok(())
    }
}

fn check(start: &StartCommand) -> Result<()> {
    if [start.command.is_some(), start.argv.is_some(), start.entrypoint].into_iter().filter(|&given| given).count() != 1
    {
        return Err(Error::invalid("give one of command, argv and entrypoint"));
    }
    let argv = start.argv.as_ref().map(|argv| argv.concat());
    for (field, text) in [("command", &start.command), ("argv", &argv), ("ready", &start.ready)] {
        if text.as_ref().is_some_and(|text| text.trim().is_empty() || text.len() > MAX_BYTES || text.contains('\0')) {
            return Err(Error::invalid(format!("{field} must be 1 to {MAX_BYTES} bytes, with no NUL")));
        }
    }
    input::within("ready_port", start.ready_port, 1..=u16::MAX)?;
    input::within("timeout_seconds", start.timeout_seconds, 1..=MAX_TIMEOUT_SECONDS)?;
    input::optional_name("user", start.user.as_deref())?;
    input::env(&start.env)
}

struct Starter {
    start: StartCommand,
    config: Config,
    id: ExecutionId,
    never_root: bool,
}

impl Starter {
    fn user(&self) -> &str {
        self.start.user.as_deref().or(self.config.user.as_deref()).unwrap_or("root").trim()
    }

    fn command(&self, program: Program) -> Command {
        let (user, cwd) = (self.user().to_owned(), self.config.workdir.clone());
        let actor = Actor { user, cwd, make_cwd: true, never_root: self.never_root, ..Actor::default() };
        let env = self.config.env.clone().into_iter().chain(self.start.env.clone()).collect();
        Command { env, ..Command::new(program, actor) }
    }

    fn program(&self) -> Result<Program> {
        let entrypoint = [&self.config.entrypoint[..], &self.config.cmd[..]].concat();
        match (&self.start.command, &self.start.argv) {
            (Some(script), _) => Ok(Program::Shell(script.clone())),
            (_, Some(argv)) => Ok(Program::Argv(argv.clone())),
            _ if entrypoint.is_empty() => Err(Error::invalid("entrypoint: the image has no ENTRYPOINT or CMD")),
            _ => Ok(Program::Argv(entrypoint)),
        }
    }

    async fn start_in(self, guest: Guest) -> Result<()> {
        guest
            .start(&self.id, self.command(self.program()?), Bytes::new(), Read::default())
            .await
            .map_err(from_guest)?;
        let seconds = self.start.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let problem = match tokio::time::timeout(Duration::from_secs(seconds.into()), self.wait(&guest)).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(how))) => format!("failed: {how}"),
            Ok(Err(error)) => return Err(from_guest(error)),
            Err(_) => format!("not ready after {seconds} s"),
        };
        let output = guest.output(&self.id, Read::default()).await.map_err(from_guest)?;
        let tails = [output.stdout, output.stderr].map(|excerpt| {
            let bytes = kept_bytes(&excerpt);
            String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(OUTPUT_KEPT_FOR_ERRORS)..]).into_owned()
        });
        Err(Error::invalid(format!("{problem}\n{}", tails.concat()).trim_end()))
    }

    /// Until it is ready, or else says how the command failed. One that exits with 0 may have left a daemon.
    async fn wait(&self, guest: &Guest) -> sandlot_node::guest::Result<Option<String>> {
        let status = Read { stdout: u64::MAX, stderr: u64::MAX, wait_ms: 0, until: Until::Exit, follow: false };
        let has_check = self.start.ready.is_some() || self.start.ready_port.is_some();
        loop {
            let exit = guest.output(&self.id, status).await?.exit;
            if let Some(how) = exit.and_then(failure) {
                return Ok(Some(how));
            }
            if (has_check || exit.is_some()) && self.passes_checks(guest).await? {
                return Ok(None);
            }
            tokio::time::sleep(Duration::from_millis(CHECK_EVERY_MS)).await;
        }
    }

    async fn passes_checks(&self, guest: &Guest) -> sandlot_node::guest::Result<bool> {
        if let Some(port) = self.start.ready_port
            && !guest.listening_ports().await?.contains(&port)
        {
            return Ok(false);
        }
        let Some(script) = self.start.ready.clone() else { return Ok(true) };
        Ok(failure(run_to_end(guest, self.command(Program::Shell(script)), |_| {}).await?).is_none())
    }
}
