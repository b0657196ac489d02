//! Listing sandboxes, newest first.

use sandlot_accounts::{Access, Caller};
use sandlot_api::Page;
use sandlot_api::sandboxes::{ListSandboxes, Sandbox};
use sandlot_core::paging::Limit;
use sandlot_core::{Error, Result, input};

use crate::Sandboxes;
use crate::table::{Filter, LabelFilter, search};

const MAX_LABEL_FILTERS: usize = 8;

fn label_filters(text: &str) -> Result<Vec<LabelFilter<'_>>> {
    let split = |term| str::split_once(term, '=').map_or((term, None), |(name, value)| (name, Some(value)));
    let filters: Vec<_> = text.split(',').map(split).collect();
    if filters.len() > MAX_LABEL_FILTERS {
        return Err(Error::invalid(format!("label may name at most {MAX_LABEL_FILTERS} labels")));
    }
    filters.iter().try_for_each(|(name, _)| input::label_name("label", name))?;
    Ok(filters)
}

impl Sandboxes {
    pub async fn list_sandboxes(&self, caller: &Caller, query: ListSandboxes) -> Result<Page<Sandbox>> {
        let account = caller.account()?;
        let limit = Limit::new(query.limit)?;
        let project = self.accounts.project_filter(caller, query.project_id.as_ref()).await?;
        let labels = query.label.as_deref().map(label_filters).transpose()?.unwrap_or_default();
        let mut before = None;
        if let Some(cursor) = &query.starting_after {
            let after = self.record(caller, &cursor.clone().into(), Access::Work).await.map_err(|error| match error
                .kind()
            {
                sandlot_api::ErrorKind::NotFound => Error::invalid(format!("starting_after: {error}")),
                _ => error,
            })?;
            before = Some(after.ordinal);
        }
        let filter = Filter { account, project, labels, before, query: &query };
        let records = search(&self.store, filter, limit.rows()).await?;
        let views = records.iter().map(|record| record.view(&self.host)).collect();
        Ok(limit.page(views, |sandbox: &Sandbox| sandbox.id.to_string()))
    }
}
