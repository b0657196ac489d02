//! Listing sandboxes, newest first.
//!
//! An account may have a great many ended sandboxes and few live ones, so each query is shaped to
//! walk the narrowest index in order and stop at the end of the page.

use sandlot_api::Page;
use sandlot_api::sandboxes::{ListSandboxes, Sandbox, Status};

use super::{Access, Record};
use crate::paging::Limit;
use crate::store::{self, Query};
use crate::{Caller, Control, Error, Result, input};

const MAX_LABEL_FILTERS: usize = 8;

/// A label's name, and the value that it must have, if any.
type LabelFilter<'a> = (&'a str, Option<&'a str>);

fn label_filters(text: &str) -> Result<Vec<LabelFilter<'_>>> {
    let split = |term| str::split_once(term, '=').map_or((term, None), |(name, value)| (name, Some(value)));
    let filters: Vec<_> = text.split(',').map(split).collect();
    if filters.len() > MAX_LABEL_FILTERS {
        return Err(Error::invalid(format!("label may name at most {MAX_LABEL_FILTERS} labels")));
    }
    filters.iter().try_for_each(|(name, _)| input::label_name("label", name))?;
    Ok(filters)
}

fn push_label(sql: &mut Query<Record>, table: &'static str, (name, value): LabelFilter) {
    sql.push(" AND ").push(table).push(".name = ").push_bind(name);
    if let Some(value) = value {
        sql.push(" AND ").push(table).push(".value = ").push_bind(value);
    }
}

impl Control {
    pub async fn list_sandboxes(&self, caller: &Caller, query: ListSandboxes) -> Result<Page<Sandbox>> {
        let account = caller.account()?;
        let limit = Limit::new(query.limit)?;
        let project = self.project_filter(caller, query.project_id.as_ref()).await?;
        let mut labels = query.label.as_deref().map(label_filters).transpose()?.unwrap_or_default();
        let live_only = match query.status {
            Some(status) => !matches!(status, Status::Deleted | Status::Failed),
            None => query.include_deleted != Some(true),
        };

        let mut sql = store::query_as("SELECT s.* FROM ");
        let leading_label = if live_only || query.parent_id.is_some() { None } else { labels.pop() };
        let walked = if leading_label.is_some() { "l" } else { "s" };
        sql.push(match (leading_label, &query.parent_id, query.status, &project) {
            (Some(_), ..) => "sandbox_labels l CROSS JOIN sandboxes s WHERE s.id = l.sandbox_id",
            _ if live_only => "sandboxes s INDEXED BY sandboxes_live WHERE s.ended_at IS NULL",
            (_, Some(_), ..) => "sandboxes s INDEXED BY sandboxes_by_parent WHERE TRUE",
            (_, _, Some(Status::Failed), _) => "sandboxes s INDEXED BY sandboxes_failed WHERE s.status = 'failed'",
            (.., Some(_)) => "sandboxes s INDEXED BY sandboxes_by_project WHERE TRUE",
            _ => "sandboxes s WHERE TRUE",
        });
        sql.push(" AND ").push(walked).push(".account_id = ").push_bind(account.as_str());
        if let Some(label) = leading_label {
            push_label(&mut sql, "l", label);
        }
        for label in labels {
            sql.push(" AND EXISTS (SELECT 1 FROM sandbox_labels m WHERE m.sandbox_id = s.id");
            push_label(&mut sql, "m", label);
            sql.push(")");
        }
        let equalities = [
            ("status", query.status.map(Status::as_str)),
            ("project_id", project.as_ref().map(|id| id.as_str())),
            ("parent_id", query.parent_id.as_ref().map(|id| id.as_str())),
        ];
        for (column, value) in equalities {
            if let Some(value) = value {
                sql.push(" AND s.").push(column).push(" = ").push_bind(value);
            }
        }
        if let Some(cursor) = query.starting_after {
            let after =
                self.record(caller, &cursor.into(), Access::Work).await.map_err(|error| match error.kind() {
                    sandlot_api::ErrorKind::NotFound => Error::invalid(format!("starting_after: {error}")),
                    _ => error,
                })?;
            sql.push(" AND ").push(walked).push(".ordinal < ").push_bind(after.ordinal);
        }
        sql.push(" ORDER BY ").push(walked).push(".ordinal DESC LIMIT ").push_bind(limit.rows());

        let records: Vec<Record> = sql.fetch_all(self.store.reader()).await?;
        let views = records.iter().map(|record| record.view(&self.host)).collect();
        Ok(limit.page(views, |sandbox: &Sandbox| sandbox.id.to_string()))
    }
}
