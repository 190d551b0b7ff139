//! Checks one case's answer under every combination of mode, partitions and join method.

use anyhow::Result;
use itertools::iproduct;

use crate::answer::Answer;
use crate::case::{Case, Setting, Settings};
use crate::harness::{MODES, run_plan};

/// The combinations that fail, and why.
pub async fn check(case: &Case, settings: &Settings) -> Result<Vec<String>> {
    std::env::set_current_dir(&case.folder)?;
    let stock = case.open(&settings.unlimited().with([Setting::new("aqe.enabled", false)])).await?;
    let expected =
        run_plan(&stock.ctx, stock.query().await?.create_physical_plan().await?).await?.answer;
    let answer_under = async |settings: Settings| -> Result<Answer> {
        let session = case.open(&settings).await?;
        Ok(run_plan(&session.ctx, session.query().await?.create_physical_plan().await?)
            .await?
            .answer)
    };
    let mut failed = Vec::new();
    for (mode, partitions, prefers_hash) in iproduct!(MODES, [1, 2, 16, 200], [true, false]) {
        let settings = settings.clone().with([
            Setting::new("aqe.mode", mode),
            Setting::new("aqe.enable_fall_back", false),
            Setting::new("datafusion.execution.target_partitions", partitions),
            Setting::new("datafusion.optimizer.prefer_hash_join", prefers_hash),
        ]);
        let checked = async {
            answer_under(settings).await?.check(&expected, async || stock.query().await).await
        };
        if let Err(error) = checked.await {
            failed.push(format!(
                "{}, {mode}, {partitions} partitions, prefer_hash_join={prefers_hash}: {error:#}",
                case.name
            ));
        }
    }
    Ok(failed)
}
