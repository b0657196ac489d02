//! `sandlot ssh` and `sandlot ssh-config`: OpenSSH, with this program as the proxy that carries it through the API.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, ensure};
use sandlot_api::SandboxId;
use sandlot_api::tunnels::DEFAULT_SSH_USER;

use super::{forward, names, output, settings};

/// Ends the host names that the printed config matches.
const SUFFIX: &str = ".sandlot";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sandlot ssh $id\n  sandlot ssh $id uname -a\n  sandlot ssh $id -N -L 8080:localhost:80"
)]
pub struct Args {
    /// Whom to log in as, such as root [default: the sandbox's user]
    #[arg(short, long)]
    user: Option<String>,
    /// Carry an SSH connection on stdin and stdout, as a ProxyCommand
    #[arg(long, conflicts_with_all = ["user", "arguments"])]
    stdio: bool,
    /// The sandbox
    id: String,
    /// Options for ssh, and then a command
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGUMENTS")]
    arguments: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let given = args.id.strip_suffix(SUFFIX).filter(|_| args.stdio).unwrap_or(&args.id);
    let (client, id) = names::connect_to(&SandboxId::new(given)).await?;
    if args.stdio {
        return forward::carry(client.ssh_tunnel(&id).await?, tokio::io::stdin(), tokio::io::stdout()).await;
    }
    // The id goes into a shell's command line, so it must be the server's own, and plain.
    let id = client.sandbox(&id).await?.id;
    let is_plain = id.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(is_plain && !id.as_str().starts_with('-'), "the server gave the sandbox an id that ssh cannot take");
    let mut ssh = Command::new("ssh");
    ssh.args(args.user.iter().flat_map(|user| ["-l", user]));
    ssh.args(options()?.iter().map(|(name, value)| format!("-o{name}={value}")));
    let error = ssh.arg(format!("{id}{SUFFIX}")).args(args.arguments).exec();
    Err(error).context("cannot run ssh: install OpenSSH's client, or use `sandlot shell`")
}

pub fn print_config() -> anyhow::Result<()> {
    let lines = options()?.map(|(name, value)| format!("    {name} {value}\n")).concat();
    output::line(format_args!("# For `ssh ID{SUFFIX}`, where ID is a sandbox's id or name.\nHost *{SUFFIX}\n{lines}"))?;
    if let Some((name, _)) = settings::key_from_environment() {
        output::remark(format_args!(
            "This holds no key. For programs that do not inherit {name}, run `sandlot login`."
        ));
    }
    Ok(())
}

fn options() -> anyhow::Result<[(&'static str, String); 5]> {
    // An editor may not have this program in its PATH.
    let program = std::env::current_exe().context("cannot find this program's own path")?;
    let program = program.to_str().filter(|path| !path.contains(char::is_control));
    let quoted = program.context("ssh cannot take this program's path")?.replace('\'', r"'\''").replace('%', "%%");
    Ok([
        // Unlike %h, %n keeps the capitals of a name.
        ("ProxyCommand", format!("'{quoted}' ssh --stdio '%n'")),
        ("User", DEFAULT_SSH_USER.to_owned()),
        // The API's address and certificate identify the server, whose SSH key is new for each connection.
        ("StrictHostKeyChecking", "no".to_owned()),
        ("UserKnownHostsFile", "/dev/null".to_owned()),
        ("LogLevel", "ERROR".to_owned()),
    ])
}
