//! `sandlot doctor`: what `sandlot serve`, given the same flags, would make of this host.

use anyhow::{Result, ensure};
use sandlot_image::Progress;
use sandlot_node::backend::doctor::{self, Finding, Status, Subject};

use super::output::{self, Format};

#[derive(clap::Args)]
#[group(id = "doctor")]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    serve: crate::serve::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let serve = args.serve.resolve()?;
    let progress = Progress::new(|line| output::remark(line));
    let (data_dir, cache_dir) = (&serve.data_dir, &serve.cache_dir);
    let subject = Subject { settings: &serve.backend(), data_dir, cache_dir, agent: crate::serve::AGENT };
    crate::serve::prepare_process()?;
    let findings = doctor::examine(&subject, &progress).await;
    if args.format.json {
        output::json(&findings)?;
    } else {
        findings.iter().try_for_each(print)?;
    }
    ensure!(findings.iter().all(|finding| finding.status != Status::Broken), "a server could not start on this host");
    Ok(())
}

fn print(Finding { topic, status, detail, remedy }: &Finding) -> std::io::Result<()> {
    let status = match status {
        Status::Ok => "ok",
        Status::Weak => "weak",
        Status::Unavailable => "unavailable",
        Status::Broken => "BROKEN",
    };
    output::line(format_args!("{topic:<12} {status:<12} {}", output::printable(detail)))?;
    remedy.iter().try_for_each(|remedy| output::line(format_args!("{:<25} to fix: {remedy}", "")))
}
