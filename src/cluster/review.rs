//! Asks the API server whether a caller of the daemon's own listener may do something.
//!
//! The question is asked with the caller's token, so metald needs no permission for it.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::core::Request;
use tokio::sync::Semaphore;

use super::describe;
use crate::api::ApiError;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/// Anyone can make us ask, which must not crowd out the renewal of a Lease.
const MAX_IN_FLIGHT: usize = 4;

#[derive(Clone)]
pub struct Reviewer {
    /// Has no credential of its own. Absent if a token would travel in the clear.
    client: Option<kube::Client>,
    in_flight: Arc<Semaphore>,
}

impl Reviewer {
    pub(super) fn new(client: Option<kube::Client>) -> Self {
        Self { client, in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)) }
    }

    pub async fn check(&self, headers: &HeaderMap, what: SelfSubjectAccessReviewSpec) -> Result<(), ApiError> {
        let unavailable = |why: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", why);
        // An empty token would be reviewed as the anonymous user.
        let token = headers
            .get(AUTHORIZATION)
            .filter(|value| value.to_str().is_ok_and(|text| text.trim_end().starts_with("Bearer ")))
            .ok_or_else(ApiError::unauthorized)?;
        let client = self.client.as_ref().ok_or_else(|| unavailable("the API server does not use HTTPS".into()))?;
        let _turn = self.in_flight.try_acquire().map_err(|_| {
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", "too many logins are being checked")
        })?;

        let review = SelfSubjectAccessReview { spec: what, ..SelfSubjectAccessReview::default() };
        let body = serde_json::to_vec(&review).map_err(ApiError::bad_request)?;
        let mut request = Request::new(REVIEWS).create(&PostParams::default(), body).map_err(ApiError::bad_request)?;
        request.headers_mut().insert(AUTHORIZATION, token.clone());
        match client.request::<SelfSubjectAccessReview>(request).await {
            Ok(answer) if answer.status.as_ref().is_some_and(|status| status.allowed) => Ok(()),
            Err(kube::Error::Api(status)) if status.code == 401 => Err(ApiError::unauthorized()),
            Err(error) => Err(unavailable(format!("cannot check the login: {}", describe(&error)))),
            Ok(_) => Err(ApiError::new(StatusCode::FORBIDDEN, "Forbidden", "the cluster's RBAC does not allow this")),
        }
    }
}
