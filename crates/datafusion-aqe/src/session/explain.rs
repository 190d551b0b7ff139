//! Reports on a session's queries, and `EXPLAIN ADAPTIVE`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
#[cfg(feature = "sql")]
use datafusion::{common::Result, prelude::DataFrame};

use crate::backend;
use crate::config::AdaptiveOptions;
use crate::exec::{AdaptiveExec, task_groups};
use crate::operators::outline;
use crate::plan::Plan;
use crate::report::{QueryReport, QueryStatus, StaticReason};
use crate::rules::eligibility;

/// Asks a [`SessionContext`] what adaptation did.
pub trait AdaptiveReports: sealed::Sealed {
    /// The report on a plan that this session made, whether it was adapted or left static.
    fn adaptive_report(&self, plan: &Arc<dyn ExecutionPlan>) -> QueryReport;

    /// Stands in for [`SessionContext::sql`], and also accepts `EXPLAIN ADAPTIVE <query>`. That runs
    /// the query at once, drops its rows, and gives the report's lines as a column `report`.
    #[cfg(feature = "sql")]
    fn adaptive_sql(&self, sql: &str) -> impl Future<Output = Result<DataFrame>> + Send;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::SessionContext {}
}

impl AdaptiveReports for SessionContext {
    fn adaptive_report(&self, plan: &Plan) -> QueryReport {
        if let Some(adaptive) = AdaptiveExec::find(plan) {
            return adaptive.report();
        }
        let config = self.copied_config();
        let options = AdaptiveOptions::of(config.options());
        static_report(
            plan,
            &options,
            eligibility::why_static(plan, &options, backend::capabilities(&options)),
        )
    }

    #[cfg(feature = "sql")]
    async fn adaptive_sql(&self, sql: &str) -> Result<DataFrame> {
        use datafusion::arrow::array::{RecordBatch, StringArray};
        use datafusion::physical_plan::execute_stream;
        use futures::TryStreamExt;

        let Some(query) = strip_explain_adaptive(sql) else { return self.sql(sql).await };
        let plan = self.sql(query).await?.create_physical_plan().await?;
        let start = std::time::Instant::now();
        execute_stream(Arc::clone(&plan), self.task_ctx())?
            .try_for_each(|_| async { Ok(()) })
            .await?;
        let report = QueryReport { elapsed: start.elapsed(), ..self.adaptive_report(&plan) };
        let lines = report.to_string().lines().map(Some).collect::<StringArray>();
        self.read_batch(RecordBatch::try_from_iter([("report", Arc::new(lines) as _)])?)
    }
}

pub(super) fn static_report(
    plan: &Plan,
    options: &AdaptiveOptions,
    reason: StaticReason,
) -> QueryReport {
    let nodes = outline(plan, BTreeMap::new());
    QueryReport {
        id: options.query_id_or_random(),
        status: QueryStatus::Static(reason),
        initial_plan: nodes.clone(),
        final_plan: nodes,
        task_groups: task_groups(plan, Some(Duration::ZERO)),
        ..QueryReport::default()
    }
}

/// The query in `EXPLAIN ADAPTIVE <query>`, or `None` for any other statement. For shells and
/// servers that parse SQL before it reaches [`AdaptiveReports::adaptive_sql`].
pub fn strip_explain_adaptive(sql: &str) -> Option<&str> {
    let query = after_keyword(after_keyword(sql, "explain")?, "adaptive")?;
    // `EXPLAIN adaptive` alone is about a table of that name.
    (!query.trim_matches(|c: char| c == ';' || c.is_whitespace()).is_empty()).then_some(query)
}

fn after_keyword<'a>(mut sql: &'a str, keyword: &str) -> Option<&'a str> {
    loop {
        sql = sql.trim_start();
        sql = match sql.get(..2)? {
            "--" => sql.split_once('\n')?.1,
            "/*" => sql.split_once("*/")?.1,
            _ => break,
        };
    }
    let (word, rest) =
        sql.split_at(sql.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.')?);
    word.eq_ignore_ascii_case(keyword).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keywords_are_found_in_any_case_and_among_comments() {
        let sql = "-- why?\r\n Explain /* slow */\tADAPTIVE(SELECT 1)";
        assert_eq!(strip_explain_adaptive(sql), Some("(SELECT 1)"));
        for other in
            ["EXPLAIN SELECT 1", "explain adaptive;", "explain adaptive_x select 1", "é", ""]
        {
            assert_eq!(strip_explain_adaptive(other), None, "{other}");
        }
    }
}
