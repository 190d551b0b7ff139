//! An aggregate as DataFusion plans it: a half that makes states, under a half that merges them.

use datafusion::common::cast::as_boolean_array;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::sort_properties::SortProperties;
use datafusion::logical_expr::{AggregateUDF, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::aggregates::AggregateMode;

use super::expr::column_names;
use super::is_wrapper;
use crate::plan::prelude::*;
use crate::report::{Role, Subject};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Extreme {
    Min,
    Max,
}

impl Extreme {
    pub fn of(call: &AggregateFunctionExpr) -> Option<Self> {
        let function = call.fun().inner();
        function.is::<Min>().then_some(Self::Min).or(function.is::<Max>().then_some(Self::Max))
    }
}

/// One aggregate function, with its FILTER.
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    pub filter: Option<Expr>,
}

impl Call {
    pub fn unfiltered(function: AggregateFunctionExpr) -> Self {
        Self { function: Arc::new(function), filter: None }
    }

    /// `function(argument)` over the rows of `input`.
    pub fn builder(
        function: Arc<AggregateUDF>,
        argument: Expr,
        name: &str,
        input: &Plan,
    ) -> AggregateExprBuilder {
        AggregateExprBuilder::new(function, vec![argument]).schema(input.schema()).alias(name)
    }

    pub fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let function = Arc::clone(&self.function);
        if function.groups_accumulator_supported() {
            return function.create_groups_accumulator();
        }
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    /// Adds each row of `batch` to its group, of which there are `count`.
    pub fn update(
        &self,
        accumulator: &mut dyn GroupsAccumulator,
        batch: &RecordBatch,
        groups: &[usize],
        count: usize,
    ) -> Result<()> {
        let (arguments, order) = (self.function.expressions(), self.function.order_bys());
        let inputs = arguments.iter().chain(order.iter().map(|key| &key.expr));
        let filter = evaluate_expressions_to_arrays(&self.filter, batch)?.pop();
        let filter = filter.as_deref().map(as_boolean_array).transpose()?;
        accumulator.update_batch(
            &evaluate_expressions_to_arrays(inputs, batch)?,
            groups,
            filter,
            count,
        )
    }

    pub fn all_of(exec: &AggregateExec) -> Vec<Self> {
        // See `compat/reversed_distinct.rs`.
        let as_written = |own: &Arc<AggregateFunctionExpr>| {
            let turned = (own.is_distinct() && own.is_reversed()).then(|| own.reverse_expr());
            turned.flatten().map_or_else(|| Arc::clone(own), Arc::new)
        };
        let calls = exec.aggr_expr().iter().map(as_written).zip(exec.filter_expr().iter().cloned());
        calls.map(|(function, filter)| Self { function, filter }).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Aggregate {
    pub partial: AggregateExec,
    /// The whole, with the merging half on top.
    pub plan: Plan,
}

impl Aggregate {
    pub fn of(plan: &Plan) -> Option<Self> {
        let merge = as_final_aggregate(plan).filter(|_| !is_wrapper(plan))?;
        let partial = bare::<AggregateExec>(merge.input())?;
        (*partial.mode() == AggregateMode::Partial && partial.limit_options().is_none())
            .then(|| Self { partial: partial.clone(), plan: Arc::clone(plan) })
    }

    pub fn try_new(groups: PhysicalGroupBy, calls: &[Call], input: Plan) -> Result<Self> {
        let functions = calls.iter().map(|call| Arc::clone(&call.function)).collect_vec();
        let filters = calls.iter().map(|call| call.filter.clone()).collect_vec();
        let schema = input.schema();
        let half = |mode, groups: PhysicalGroupBy, input| {
            let (functions, filters) = (functions.clone(), filters.clone());
            AggregateExec::try_new(mode, groups, functions, filters, input, Arc::clone(&schema))
        };
        let merged_by = groups.as_final();
        let mode = match merged_by.is_empty() {
            true => AggregateMode::Final,
            false => AggregateMode::FinalPartitioned,
        };
        let partial = half(AggregateMode::Partial, groups, input)?;
        let plan = Arc::new(half(mode, merged_by, Arc::new(partial.clone()))?);
        Ok(Self { partial, plan })
    }

    pub fn input(&self) -> &Plan {
        self.partial.input()
    }

    pub fn groups(&self) -> &PhysicalGroupBy {
        self.partial.group_expr()
    }

    pub fn keys(&self) -> Vec<Expr> {
        self.groups().input_exprs()
    }

    pub fn calls(&self) -> Vec<Call> {
        Call::all_of(&self.partial)
    }

    /// Its first half, over another input.
    pub fn states_of(&self, input: Plan) -> Result<Plan> {
        with_child(&(Arc::new(self.partial.clone()) as Plan), input)
    }

    /// Its second half, over `states` in the first half's schema.
    pub fn merging(&self, states: Plan) -> Result<Plan> {
        with_child(&self.plan, states)
    }

    /// Such as `aggregate by a, b`.
    pub fn describe(&self) -> Subject {
        let text = match self.groups().expr().iter().map(|(_, name)| name).join(", ") {
            keys if keys.is_empty() => "aggregate without keys".to_owned(),
            keys => format!("aggregate by {keys}"),
        };
        Subject::new(Role::Aggregate, text).columns(column_names(&self.keys()))
    }

    /// Whether a function needs its rows in some order.
    pub fn is_ordered(&self) -> bool {
        self.partial.aggr_expr().iter().any(|call| !call.order_bys().is_empty())
    }

    /// Whether DataFusion keeps only the best groups if a top-k reads it.
    pub fn suits_top_k(&self) -> bool {
        self.groups().expr().len() == 1
            && (self.partial.aggr_expr().is_empty() || self.partial.get_minmax_desc().is_some())
    }

    pub fn state_schema(&self) -> datafusion::arrow::datatypes::SchemaRef {
        self.partial.schema()
    }
}

/// Whether `input` is known to come sorted by some of `keys`, so that their groups need not be held.
pub(crate) fn is_sorted_by(input: &Plan, keys: &[Expr]) -> bool {
    let known = input.equivalence_properties();
    let is_sorted = |key: &Expr| {
        let order = known.get_expr_properties(Arc::clone(key)).sort_properties;
        matches!(order, SortProperties::Ordered(_))
    };
    input
        .output_ordering()
        .is_some_and(|order| keys.contains(&order.first().expr) || keys.iter().any(is_sorted))
}
