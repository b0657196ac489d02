//! The query behind a list of sandboxes.
//!
//! An account may have a great many ended sandboxes and few live ones, so each query is shaped to
//! walk the narrowest index in order and stop at the end of the page.

use sandlot_api::sandboxes::{ListSandboxes, Status};
use sandlot_api::{AccountId, ProjectId};
use sandlot_core::Result;
use sandlot_store::{self as store, Query, Store};

use crate::SandboxRecord;

/// A label's name, and the value that it must have, if any.
pub(crate) type LabelFilter<'a> = (&'a str, Option<&'a str>);

pub(crate) struct Filter<'a> {
    pub account: &'a AccountId,
    pub project: Option<ProjectId>,
    pub labels: Vec<LabelFilter<'a>>,
    /// Only those with a lower ordinal.
    pub before: Option<i64>,
    /// For its `status`, `parent_id` and `include_deleted`.
    pub query: &'a ListSandboxes,
}

fn push_label(sql: &mut Query<SandboxRecord>, table: &'static str, (name, value): LabelFilter) {
    sql.push(" AND ").push(table).push(".name = ").push_bind(name);
    if let Some(value) = value {
        sql.push(" AND ").push(table).push(".value = ").push_bind(value);
    }
}

/// Newest first.
pub(crate) async fn search(store: &Store, filter: Filter<'_>, rows: i64) -> Result<Vec<SandboxRecord>> {
    let Filter { account, project, mut labels, before, query } = filter;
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
    if let Some(ordinal) = before {
        sql.push(" AND ").push(walked).push(".ordinal < ").push_bind(ordinal);
    }
    sql.push(" ORDER BY ").push(walked).push(".ordinal DESC LIMIT ").push_bind(rows);
    sql.fetch_all(store.reader()).await
}
