//! Keeps each function name's meaning when a session is rebuilt.
//!
//! `SessionStateBuilder` registers an existing session's functions again in hash order. A built-in
//! that a user replaced is still there under its aliases, and so may take its name back
//! (apache/datafusion#23697).

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};

use crate::common::*;

/// Gives every function name in `rebuilt` the meaning that it has in `original`.
pub(crate) fn restore(original: &SessionState, rebuilt: &mut SessionState) {
    // Registering with a `SessionState` cannot fail.
    for function in in_order(original.scalar_functions(), ScalarUDF::name, ScalarUDF::aliases) {
        let _ = rebuilt.register_udf(function);
    }
    let aggregates = original.aggregate_functions();
    for function in in_order(aggregates, AggregateUDF::name, AggregateUDF::aliases) {
        let _ = rebuilt.register_udaf(function);
    }
    for function in in_order(original.window_functions(), WindowUDF::name, WindowUDF::aliases) {
        let _ = rebuilt.register_udwf(function);
    }
    let higher_order = original.higher_order_functions();
    for function in in_order(higher_order, HigherOrderUDF::name, HigherOrderUDF::aliases) {
        let _ = rebuilt.register_higher_order_function(function);
    }
}

/// Each function comes before those that have taken one of its names.
fn in_order<F>(
    by_name: &HashMap<String, Arc<F>>,
    name: fn(&F) -> &str,
    aliases: fn(&F) -> &[String],
) -> Vec<Arc<F>> {
    let mut waiting = by_name.values().unique_by(|function| Arc::as_ptr(function)).collect_vec();
    let mut last_first = Vec::new();
    loop {
        let unplaced: HashSet<_> = waiting.iter().map(|function| Arc::as_ptr(function)).collect();
        let can_come_last = |function: &mut &Arc<F>| {
            let names = aliases(function).iter().map(String::as_str).chain([name(function)]);
            let mut holders = names.filter_map(|name| by_name.get(name)).map(Arc::as_ptr);
            holders.all(|holder| holder == Arc::as_ptr(function) || !unplaced.contains(&holder))
        };
        let placed = last_first.len();
        last_first.extend(waiting.extract_if(.., can_come_last).cloned());
        if last_first.len() == placed {
            return last_first.into_iter().rev().collect();
        }
    }
}
