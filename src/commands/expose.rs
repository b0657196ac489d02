//! `sandlot expose`.

use sandlot_api::SandboxId;
use sandlot_api::previews::{CreateLink, ExposePort};

use super::output::{self, Format};
use super::settings::connect;
use super::values;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox
    id: SandboxId,
    /// The port that a server in the sandbox listens on. Without it, the previews are listed
    port: Option<u16>,
    /// Admit only visitors with a key or a link
    #[arg(long, requires = "port")]
    private: bool,
    /// Make it private, and print a link that admits a browser for this long, up to 7d
    #[arg(long, requires = "port", value_name = "DURATION", value_parser = values::seconds)]
    link: Option<u32>,
    /// Take the port's URL away
    #[arg(long, requires = "port", conflicts_with_all = ["private", "link", "json"])]
    close: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(mut args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    args.id = super::names::sandbox(&client, &args.id).await?;
    let Some(port) = args.port else {
        return args.format.print(&client.previews(&args.id).await?, |previews| {
            let rows = previews.iter().map(|preview| {
                let access = if preview.private { "private" } else { "public" };
                [preview.port.to_string(), access.to_owned(), preview.url.clone()]
            });
            output::table(["PORT", "ACCESS", "URL"], rows)
        });
    };
    if args.close {
        return Ok(client.close_port(&args.id, port).await?);
    }
    let private = (args.private || args.link.is_some()).then_some(true);
    let preview = client.expose_port(&args.id, ExposePort { port, private }).await?;
    let Some(seconds) = args.link else { return args.format.print(&preview, |preview| output::line(&preview.url)) };
    let link = client.create_link(&args.id, port, CreateLink { ttl_seconds: Some(seconds.into()) }).await?;
    args.format.print(&link, |link| output::line(&link.url))
}
