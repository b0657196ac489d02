//! `sandlot usage`.

use sandlot_api::usage::{Usage, UsageQuery};

use super::output::{self, Format};
use super::settings::connect;

#[derive(clap::Args)]
pub struct Args {
    /// How many days to cover, today included [default: 30]
    #[arg(long, value_name = "N")]
    days: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let usage: Usage = connect()?.get_with(&["v1", "usage"], &UsageQuery { days: args.days }).await?;
    args.format.print(&usage, |usage| {
        output::facts([
            ("Credit", Some(credit(usage.credit_usd))),
            ("Reserved", usage.credit_usd.map(|_| output::usd(usage.reserved_usd))),
            ("Used", Some(format!("{} in the last {} days", output::usd(usage.spent_usd), usage.days))),
            ("Run time", Some(output::duration(usage.sandbox_seconds))),
        ])?;
        if usage.sandbox_seconds == 0 {
            return Ok(());
        }
        let busy_days = usage.daily.iter().filter(|day| day.sandbox_seconds > 0);
        output::line("")?;
        output::table(
            ["DAY (UTC)", "RUN TIME", "COST"],
            busy_days.map(|day| [day.date.clone(), output::duration(day.sandbox_seconds), output::usd(day.spent_usd)]),
        )
    })
}

pub fn credit(amount: Option<f64>) -> String {
    amount.map_or_else(|| "unmetered".to_owned(), output::usd)
}
