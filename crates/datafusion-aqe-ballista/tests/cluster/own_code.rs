//! An executor with a user's function and codec. The function lets a test hold a stage open.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clap::Parser;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, create_udf,
};
use datafusion::parquet::errors::ParquetError;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_aqe_ballista::{Executor, serve};
use datafusion_aqe_bench::cluster::local::Launcher;
use datafusion_aqe_bench::harness::*;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::{EXECUTOR, connection, eager_session, launcher, start};

const FLAGS: &str = "AQE_TEST_EXECUTOR_FLAGS";

/// `gate(x)` is `x`. It waits until its folder has a file `open`, and while it does, the folder has
/// a file named for its process. Negative numbers pass at once.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Gate {
    folder: PathBuf,
    signature: Signature,
}

pub fn gate(folder: &Path) -> ScalarUDF {
    let signature = Signature::exact(vec![DataType::Int64], Volatility::Immutable);
    AsyncScalarUDF::new(Arc::new(Gate { folder: folder.to_owned(), signature })).into_scalar_udf()
}

impl ScalarUDFImpl for Gate {
    fn name(&self) -> &str {
        "gate"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!("gate is async")
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Gate {
    async fn invoke_async_with_args(&self, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        if values.as_primitive::<Int64Type>().values().iter().all(|value| *value < 0) {
            return Ok(args.args.swap_remove(0));
        }
        let name = format!("{}.", std::process::id());
        let _waiting = tempfile::Builder::new().prefix(&name).tempfile_in(&self.folder)?;
        while !self.folder.join("open").exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(args.args.swap_remove(0))
    }
}

/// `throttled(x)` is `x`. It fails as a busy store does if it can remove the file `busy`.
fn throttled() -> ScalarUDF {
    let throttled = |args: &[ColumnarValue]| match std::fs::remove_file("busy") {
        Ok(()) => {
            let busy = object_store::Error::Generic { store: "S3", source: "slow down".into() };
            Err(ParquetError::from(busy).into())
        }
        Err(_) => Ok(args[0].clone()),
    };
    let number = DataType::Int64;
    create_udf(
        "throttled",
        vec![number.clone()],
        number,
        Volatility::Immutable,
        Arc::new(throttled),
    )
}

/// Knows a function that no executor has registered.
#[derive(Debug)]
struct SameCodec;

fn same() -> ScalarUDF {
    let same = |args: &[ColumnarValue]| Ok(args[0].clone());
    create_udf(
        "same",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(same),
    )
}

impl PhysicalExtensionCodec for SameCodec {
    fn try_decode(
        &self,
        _: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        not_impl_err!("no operators")
    }

    fn try_encode(
        &self,
        _: Arc<dyn ExecutionPlan>,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        not_impl_err!("no operators")
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buf: &mut Vec<u8>) -> Result<()> {
        buf.extend((function.name() == "same").then_some(1));
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        if buf == [1] { Ok(Arc::new(same())) } else { not_impl_err!("no function {name}") }
    }
}

/// Starts this test program as an executor whose gate is in `folder`.
pub fn own_executor(folder: &Path) -> Launcher {
    let folder = folder.to_owned();
    Box::new(move |flags| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "own_code::as_executor", "--ignored", "--nocapture"]);
        command.env(FLAGS, flags.join(" ")).current_dir(&folder);
        command
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "started by own_executor"]
async fn as_executor() {
    let flags = format!("executor {}", std::env::var(FLAGS).unwrap());
    let ctx = SessionContext::new();
    ctx.register_udf(gate(Path::new(".")));
    ctx.register_udf(throttled());
    serve(Executor::parse_from(flags.split(' ')).with_codec(Arc::new(SameCodec)).run(ctx)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_users_codec_reaches_the_executors_and_a_missing_function_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let sql = "SELECT sum(same(a.value)) FROM range(1000) a JOIN range(10) b USING (value)";
    let cluster = start(own_executor(folder.path()), 1, &[]).await;
    let ctx = eager_session();
    ctx.register_udf(same());
    let ctx = connection(&cluster).with_codec(Arc::new(SameCodec)).open(ctx).await.unwrap();
    assert!(!checked(&ctx, sql).await.report.stages.is_empty());

    let plain = start(launcher(EXECUTOR), 1, &[]).await;
    let error = run(&connection(&plain).open(ctx).await.unwrap(), sql).await.err().unwrap();
    assert!(error.to_string().contains("function same"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_a_store_throttles_is_run_again() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = start(own_executor(folder.path()), 1, &[]).await;
    let ctx = eager_session();
    ctx.register_udf(throttled());
    let ctx = connection(&cluster).open(ctx).await.unwrap();
    let busy = folder.path().join("busy");
    std::fs::write(&busy, "").unwrap();
    let sql = "SELECT sum(throttled(a.value)) FROM range(1000) a JOIN range(10) b USING (value)";
    checked(&ctx, sql).await;
    assert!(!busy.exists());
}
