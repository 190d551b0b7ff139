//! What tests take from their environment. Without its program a test is skipped, except under CI.

use std::io::Write;
use std::sync::Arc;

use datafusion_aqe_bench::generated::DUCKDB_PYTHON;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;

#[allow(clippy::explicit_write, reason = "the test harness would hide `eprintln!`")]
pub fn needed<T>(found: Option<T>, what: &str) -> Option<T> {
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{what} is missing");
        // Past the harness, which would hide it.
        writeln!(std::io::stderr(), "skipped a check: {what} is missing. .ci/run has it").unwrap();
    }
    found
}

pub fn s3(bucket: &str) -> Option<Arc<dyn ObjectStore>> {
    let endpoint = needed(std::env::var("AQE_S3_ENDPOINT").ok(), "AQE_S3_ENDPOINT")?;
    let s3 = AmazonS3Builder::new().with_endpoint(endpoint).with_allow_http(true);
    let s3 = s3.with_bucket_name(bucket).with_access_key_id("test").with_secret_access_key("test");
    Some(Arc::new(s3.build().unwrap()))
}

pub fn has_duckdb() -> bool {
    needed(std::env::var_os(DUCKDB_PYTHON), DUCKDB_PYTHON).is_some()
}

/// Whether the part of a sweep with this number is to run. `AQE_QUARTER`, from 0 to 3, picks every fourth.
pub fn is_swept(number: usize) -> bool {
    std::env::var("AQE_QUARTER").map_or(true, |it| it.parse::<usize>().unwrap() == number % 4)
}
