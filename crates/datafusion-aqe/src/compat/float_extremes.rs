//! In a group, a NaN wipes out the `min` or `max` found so far, and no infinity can beat the finite
//! value that it starts from (apache/datafusion#24432). These compare floats as a sort does.

use std::cmp::Ordering;

use datafusion::arrow::array::{ArrowNativeTypeOp, ArrowPrimitiveType};
use datafusion::arrow::datatypes::{Float16Type, Float32Type, Float64Type};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::plan::aggregate::Extreme;
use crate::plan::prelude::*;

pub(super) fn in_total_order(node: &Plan) -> Result<Option<Plan>> {
    let is_at_risk = |call: &AggregateFunctionExpr| {
        Extreme::of(call).is_some() && call.field().data_type().is_floating()
    };
    let grouped = bare::<AggregateExec>(node).filter(|it| !it.group_expr().is_empty());
    let Some(aggregate) = grouped.filter(|it| it.aggr_expr().iter().any(|call| is_at_risk(call)))
    else {
        return Ok(None);
    };
    let calls = aggregate.aggr_expr().iter().map(|call| {
        if !is_at_risk(call) {
            return Ok(Arc::clone(call));
        }
        let function = Arc::new(AggregateUDF::from(FloatExtreme(call.fun().clone())));
        let mended = AggregateExprBuilder::new(function, call.expressions());
        Ok(Arc::new(mended.schema(aggregate.input_schema()).alias(call.name()).build()?))
    });
    Ok(Some(Arc::new(aggregate.with_new_aggr_exprs(calls.collect::<Result<Vec<_>>>()?))))
}

/// DataFusion's `min` or `max`, in all but its accumulator for groups.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FloatExtreme(AggregateUDF);

impl FloatExtreme {
    fn of_type<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let keeping = |wins: Ordering, worst| {
            let keep = move |best: &mut T::Native, new: T::Native| {
                if new.compare(*best) == wins {
                    *best = new;
                }
            };
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(worst)
        };
        Box::new(match self.is_descending() {
            Some(true) => keeping(Ordering::Greater, T::Native::MIN_TOTAL_ORDER),
            _ => keeping(Ordering::Less, T::Native::MAX_TOTAL_ORDER),
        })
    }
}

impl AggregateUDFImpl for FloatExtreme {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn is_descending(&self) -> Option<bool> {
        self.0.is_descending()
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match arguments.return_type() {
            DataType::Float16 => self.of_type::<Float16Type>(),
            DataType::Float32 => self.of_type::<Float32Type>(),
            _ => self.of_type::<Float64Type>(),
        })
    }
}
