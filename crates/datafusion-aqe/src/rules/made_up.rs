//! Facts for the rules' tests.

use datafusion::arrow::datatypes::{DataType, Field, Schema};

use crate::stats::estimate::{Certainty, Estimate};

pub(crate) fn made_up(rows: f64, columns: usize) -> Estimate {
    let fields = (0..columns).map(|n| Field::new(format!("c{n}"), DataType::Int64, false));
    Estimate::new(&Schema::new(fields.collect::<Vec<_>>()), rows, Certainty::Informed)
}
