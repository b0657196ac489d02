//! `/metrics`, for Prometheus. No label holds anything that a caller chose, so the series are bounded.

use std::fmt;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use http::{Method, StatusCode, header};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use sandlot_api::ErrorBody;
use sandlot_control::reports::ServerMetrics;
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::Auth;
use crate::{AppState, Routes, Routing};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const METHODS: [Method; 6] = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    previews: Family<Labels, Counter>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (requests, previews) = (Family::default(), Family::default());
        let durations: Family<Labels, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 17)));
        let mut registry = Registry::with_prefix("sandlot");
        registry.register("requests", "API requests answered", requests.clone());
        registry.register("request_duration_seconds", "Time until an API reply begins", durations.clone());
        registry.register("preview_requests", "Preview requests answered", previews.clone());
        Self { registry, requests, durations, previews }
    }

    pub(crate) fn answered(&self, method: &Method, route: &str, status: StatusCode, took: Duration) {
        let method = if METHODS.contains(method) { method.as_str() } else { "other" };
        let mut labels = vec![("method", method.to_owned()), ("route", route.to_owned())];
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.as_str().to_owned()));
        self.requests.get_or_create(&labels).inc();
    }

    /// By class, since a guest chooses the status.
    pub(crate) fn previewed(&self, status: StatusCode) {
        self.previews.get_or_create(&vec![("status", format!("{}xx", status.as_u16() / 100))]).inc();
    }

    fn text(&self, server: ServerMetrics) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode_registry(&mut text, &of_control(server))?;
        encode_registry(&mut text, &of_process())?;
        encode_eof(&mut text)?;
        Ok(text)
    }
}

fn gauge(value: u64) -> ConstGauge<i64> {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

fn of_control(ServerMetrics { host, ended, refused }: ServerMetrics) -> Registry {
    let mut registry = Registry::with_prefix("sandlot");
    registry.register("build", "What runs", Info::new(vec![("version", host.version), ("backend", host.backend)]));
    let sandboxes = Family::<Labels, Gauge>::default();
    let counts =
        [("running", host.running_sandboxes), ("paused", host.paused_sandboxes), ("pooled", host.pooled_sandboxes)];
    for (state, count) in counts {
        sandboxes.get_or_create(&vec![("state", state.to_owned())]).set(count as i64);
    }
    registry.register("sandboxes", "Sandboxes now", sandboxes);
    registry.register("max_sandboxes", "How many may run at once", gauge(host.max_sandboxes));
    let endings = Family::<Labels, Counter>::default();
    for (reason, count) in ended {
        endings.get_or_create(&vec![("reason", reason)]).inc_by(count);
    }
    registry.register("sandboxes_ended", "Sandboxes that have ended", endings);
    registry.register("creates_refused", "Creates, forks and resumes that found no room", ConstCounter::new(refused));
    registry.register("host_memory_available_bytes", "Before the reserve", gauge(host.memory_available_mib << 20));
    registry.register("host_disk_available_bytes", "After the reserve", gauge(host.disk_available_bytes));
    registry
}

fn of_process() -> Registry {
    let mut registry = Registry::with_prefix("process");
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    if let Some(Ok(kib)) = resident.map(str::parse::<u64>) {
        registry.register("resident_memory_bytes", "The daemon's memory", gauge(kib << 10));
    }
    if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
        registry.register("open_fds", "The daemon's descriptors", gauge(descriptors.count() as u64));
    }
    registry
}

pub(crate) fn routes() -> Routes {
    Routes::new().add(Routing::NamedNode, routes!(get_server_metrics))
}

/// Get the server's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "admin", responses(
    (status = 200, description = "OpenMetrics text", body = String, content_type = "application/openmetrics-text"),
    (status = "default", description = "The call failed", body = ErrorBody),
))]
async fn get_server_metrics(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<impl IntoResponse> {
    let text = state.metrics.text(state.control.reports.server_metrics(&caller)?);
    let text = text.map_err(|cause| sandlot_control::Error::internal("writing its metrics", cause))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}
