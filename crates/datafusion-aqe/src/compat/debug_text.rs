//! What DataFusion shows only in its debug form. That text may change in any release, so each reading
//! is first tried on a known case, and gives its unsafe answer if it fails there.
//!
//! It imports nothing of ours, so every module may use it.

use std::fmt::{self, Debug, Write};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::functions::math::abs;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::lead_lag::lag_udwf;
use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::windows::create_window_expr;

type Call = Arc<dyn WindowExpr>;

const FILTER: &str = "filter: Some(";
const FUNCTION: &str = "Function";
const OPTIONS: [&str; 2] = ["ignore_nulls: true", "is_reversed: true"];

/// A filtered count, and a `lag` that ignores NULLs and is reversed.
fn known_calls() -> Option<[Call; 2]> {
    let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]));
    let call = |function: WindowFunctionDefinition, filter: Option<Arc<dyn PhysicalExpr>>| {
        let (frame, schema) = (Arc::new(WindowFrame::new(None)), Arc::clone(&schema));
        create_window_expr(
            &function,
            String::new(),
            &[lit(1i64)],
            &[],
            &[],
            frame,
            schema,
            true,
            false,
            filter,
        )
        .ok()
    };
    let filter =
        ScalarFunctionExpr::try_new(abs(), vec![lit(1i64)], &schema, Arc::default()).ok()?;
    let counted = call(count_udaf().into(), Some(Arc::new(filter)))?;
    Some([counted, call(lag_udwf().into(), None)?.get_reverse_expr()?])
}

static WINDOWS_ARE_READABLE: LazyLock<bool> = LazyLock::new(|| {
    known_calls().is_some_and(|[filtered, with_options]| {
        let options = format!("{with_options:?}");
        filter_text(&filtered).is_some_and(|text| text.contains(FUNCTION))
            && OPTIONS.iter().all(|option| options.contains(option))
    })
});

fn filter_text(call: &Call) -> Option<String> {
    format!("{call:?}").split_once(FILTER).map(|(_, filter)| filter.to_owned())
}

/// What is known of a window function's FILTER.
pub(crate) struct WindowFilter {
    pub may_call_function: bool,
}

/// `None` if it surely has none.
pub(crate) fn window_filter(call: &Call) -> Option<WindowFilter> {
    match *WINDOWS_ARE_READABLE {
        true => {
            filter_text(call).map(|it| WindowFilter { may_call_function: it.contains(FUNCTION) })
        }
        false => Some(WindowFilter { may_call_function: true }),
    }
}

#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub(crate) fn may_ignore_nulls_or_be_reversed(call: &Call) -> bool {
    let text = format!("{call:?}");
    !*WINDOWS_ARE_READABLE || OPTIONS.iter().any(|option| text.contains(option))
}

/// Whether two calls surely have the same function, options and frame.
pub(crate) fn are_same_calls(a: &Call, b: &Call) -> bool {
    *WINDOWS_ARE_READABLE && format!("{a:?}") == format!("{b:?}")
}

/// Whether a Parquet source surely has no factory for keys. Take what could make its text long out first.
#[cfg(feature = "cluster")]
pub(crate) fn has_no_encryption_factory(source: &dyn Debug) -> bool {
    let text = format!("{source:?}");
    // It is absent, too, where DataFusion is built without encryption.
    text.contains("encryption_factory: None") || !text.contains("encryption_factory")
}

/// Whether a Parquet reader's options may hold keys. The field is absent without encryption.
#[cfg(feature = "parquet")]
pub(crate) fn may_decrypt(options: &dyn Debug) -> bool {
    let text = format!("{options:?}");
    text.contains("decryption") && !text.contains("decryption_properties: None")
}

/// The start of the debug form of something that cannot be downcast. That of a store may hold all its
/// data. Callers look for names that they know to be safe.
pub(crate) fn start_of_debug(value: &dyn Debug) -> String {
    struct Start(String);
    impl Write for Start {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0.push_str(piece);
            if self.0.len() < 128 { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut start = Start(String::new());
    let _stopped = write!(start, "{value:?}");
    start.0
}

pub(crate) fn type_name(value: &dyn Debug) -> String {
    start_of_debug(value).chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn this_release_of_datafusion_is_readable() {
        assert!(*super::WINDOWS_ARE_READABLE);
    }
}
