//! Reports on a session's queries, and `EXPLAIN ADAPTIVE`.

#[cfg(feature = "sql")]
use datafusion::prelude::DataFrame;
use datafusion::prelude::SessionContext;

use crate::backend;
use crate::config::AdaptiveOptions;
use crate::exec::{AdaptiveExec, WholeExec, unwatched_report};
use crate::plan::prelude::*;
use crate::report::QueryReport;
use crate::rules::eligibility;

/// Asks a [`SessionContext`] what adaptation did.
pub trait AdaptiveReports: sealed::Sealed {
    /// The report on a plan that this session made, whether it was adapted or left static.
    fn adaptive_report(&self, plan: &Arc<dyn ExecutionPlan>) -> QueryReport;

    /// Stands in for [`SessionContext::sql`], and also accepts `EXPLAIN ADAPTIVE <query>`. That runs
    /// the query at once, drops its rows, and gives the report's lines as a column `report`. If the
    /// query fails, the report is the context of its error.
    #[cfg(feature = "sql")]
    fn adaptive_sql(&self, sql: &str) -> impl Future<Output = Result<DataFrame>> + Send;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::SessionContext {}
}

impl AdaptiveReports for SessionContext {
    fn adaptive_report(&self, plan: &Plan) -> QueryReport {
        let kept = WholeExec::find(plan).map(WholeExec::report);
        kept.or_else(|| AdaptiveExec::find(plan).map(AdaptiveExec::report)).unwrap_or_else(|| {
            let options = AdaptiveOptions::of(self.copied_config().options());
            let reason = eligibility::why_static(plan, &options, backend::capabilities(&options));
            unwatched_report(plan, reason, options)
        })
    }

    #[cfg(feature = "sql")]
    async fn adaptive_sql(&self, sql: &str) -> Result<DataFrame> {
        use datafusion::arrow::array::{RecordBatch, StringArray};
        use datafusion::physical_plan::execute_stream;
        use futures::TryStreamExt;

        let Some(query) = strip_explain_adaptive(sql) else { return self.sql(sql).await };
        let since = Some(std::time::Instant::now());
        let query =
            super::request::with_options(self.sql(query).await?, |it| it.explained_since = since);
        let (ctx, plan) = (Arc::new(query.task_ctx()), query.create_physical_plan().await?);
        let ran = execute_stream(Arc::clone(&plan), ctx)?.try_for_each(|_| async { Ok(()) }).await;
        let report = self.adaptive_report(&plan);
        ran.map_err(|error| error.context(report.to_string()))?;
        let lines = report.to_string().lines().map(Some).collect::<StringArray>();
        self.read_batch(RecordBatch::try_from_iter([("report", Arc::new(lines) as _)])?)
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
