//! assisted-image-service's metrics, under its names. No label holds anything that a client chose.

use std::time::Instant;

use http::{Method, StatusCode};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const SECONDS: [f64; 7] = [0.1, 1.0, 10.0, 50.0, 100.0, 300.0, 600.0];
const BYTES: [f64; 5] = [100.0, 1e6, 5e8, 1e9, 1e10];
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms = Family<Labels<4>, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    durations: Histograms,
    sizes: Histograms,
    in_flight: Family<Labels<2>, Gauge>,
}

/// One request, which is counted when this is dropped.
pub struct Observation {
    pub status: StatusCode,
    pub bytes: u64,
    handler: &'static str,
    method: &'static str,
    started: Instant,
    durations: Histograms,
    sizes: Histograms,
    in_flight: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let durations = Histograms::new_with_constructor(|| Histogram::new(SECONDS));
        let sizes = Histograms::new_with_constructor(|| Histogram::new(BYTES));
        let in_flight = Family::<Labels<2>, Gauge>::default();
        let mut registry = Registry::with_prefix("assisted_image_service_http");
        registry.register("request_duration_seconds", "The time to a response's last byte", durations.clone());
        registry.register("response_size_bytes", "The bytes of an image that a response sent", sizes.clone());
        registry.register("requests_inflight", "Requests that are waiting or being answered", in_flight.clone());
        Self { registry, durations, sizes, in_flight }
    }

    pub fn observe(&self, handler: &'static str, method: &Method) -> Observation {
        let labels = [("handler", handler.to_owned()), ("service", String::new())];
        let in_flight = self.in_flight.get_or_create(&labels).clone();
        in_flight.inc();
        Observation {
            // Stands if the client leaves while it waits.
            status: StatusCode::SERVICE_UNAVAILABLE,
            bytes: 0,
            handler,
            method: METHODS.into_iter().find(|known| *known == method.as_str()).unwrap_or("other"),
            started: Instant::now(),
            durations: self.durations.clone(),
            sizes: self.sizes.clone(),
            in_flight,
        }
    }

    pub fn text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let labels =
            [("code", self.status.as_str()), ("handler", self.handler), ("method", self.method), ("service", "")]
                .map(|(name, value)| (name, value.to_owned()));
        self.durations.get_or_create(&labels).observe(self.started.elapsed().as_secs_f64());
        self.sizes.get_or_create(&labels).observe(self.bytes as f64);
        self.in_flight.dec();
    }
}
