//! Turns a finished plan into bytes and back. DataFusion encodes its own nodes, and the user's
//! codec theirs.

use std::cell::RefCell;

use datafusion::common::exec_datafusion_err;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension, to_proto::serialize_physical_expr_with_converter,
};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{
    self, PhysicalExprNode, PhysicalExtensionExprNode, PhysicalExtensionNode, PhysicalPlanNode,
};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::operators::{Settings, put_together, taken_apart};
use super::wire::{from_bytes, to_bytes};
use crate::compat::encodable;
use crate::compat::nested_loop_spill::keep_joins_in_memory;
use crate::operators::{
    AllOfExpr, FastSortExec, FenceExec, IndexJoinExec, IndexPlan, IndexedExpr, KeyFilterExpr,
    NarrowDecimalExpr, OverdraftExec, PerValueExpr, RuntimeFilter, SealedExec, ShortTextExpr,
    StageReadExec, StreamExec, is_passthrough,
};
use crate::plan::prelude::*;
use crate::safety::is_foreign;
use crate::stage::StageStore;
use crate::stats::keys::KeySet;
use crate::write::WriteFilesExec;

/// Starts our extension nodes, to tell them from the user's.
const OURS: &[u8] = b"datafusion-aqe:";
const REFUSAL: &str = "cannot be sent to the cluster";

#[derive(Serialize, Deserialize)]
enum EncodedNode {
    Read { number: usize, partitions: usize, schema: Vec<u8> },
    OrderFence,
    Operator(Settings),
}

#[derive(Serialize, Deserialize)]
enum EncodedExpr {
    Filters(Vec<EncodedFilter>),
    Indexed(IndexPlan),
    AllOf {
        can_fail: Vec<bool>,
    },
    PerValue,
    ShortText {
        views: Vec<u128>,
        is_negated: bool,
        text: String,
    },
    NarrowDecimal,
    #[cfg(feature = "parquet")]
    Hint(crate::operators::Hint),
}

#[derive(Serialize, Deserialize)]
struct EncodedFilter {
    set: usize,
    keys: usize,
    null_passes: bool,
    expected_share: f64,
    may_rest: bool,
    rows_to_judge: usize,
}

/// What an encoded plan refers to by number.
#[derive(Default)]
pub(super) struct Converter<'a> {
    /// Filled by encoding.
    reads: RefCell<Vec<Plan>>,
    key_sets: RefCell<Vec<Arc<KeySet>>>,
    /// Given for decoding.
    task: Option<TaskReads<'a>>,
}

pub(super) struct TaskReads<'a> {
    pub manifests: &'a BTreeMap<usize, Manifest>,
    pub store: &'a StageStore,
}

impl<'a> Converter<'a> {
    pub fn for_task(task: TaskReads<'a>, key_sets: &[Vec<u8>]) -> Result<Self> {
        let key_sets: Vec<_> =
            key_sets.iter().map(|set| from_bytes(set).map(Arc::new)).try_collect()?;
        Ok(Self { task: Some(task), key_sets: key_sets.into(), ..Self::default() })
    }

    pub fn encode(&self, plan: &Plan, codec: &dyn PhysicalExtensionCodec) -> Result<Vec<u8>> {
        Ok(self.execution_plan_to_proto(&without_our_operators(plan)?, codec)?.encode_to_vec())
    }

    pub fn decode(&self, plan: &[u8], ctx: &PhysicalPlanDecodeContext) -> Result<Plan> {
        let decoded = self.proto_to_execution_plan(&parse(plan)?, ctx)?;
        keep_joins_in_memory(IndexJoinExec::put_into(decoded)?)
    }

    pub fn encode_key(&self, key: &Expr, codec: &dyn PhysicalExtensionCodec) -> Result<Vec<u8>> {
        Ok(self.physical_expr_to_proto(key, codec)?.encode_to_vec())
    }

    pub fn decode_key(
        &self,
        key: &[u8],
        schema: &Schema,
        ctx: &PhysicalPlanDecodeContext,
    ) -> Result<Expr> {
        self.proto_to_physical_expr(&parse(key)?, schema, ctx)
    }

    pub fn number_of(&self, read: &Plan) -> usize {
        number_in(&self.reads, read)
    }

    pub fn encode_key_sets(&self) -> Result<Vec<Vec<u8>>> {
        self.key_sets.borrow().iter().map(|set| to_bytes(&**set)).collect()
    }

    /// With the expressions that travel inside it. `None` if it is not ours.
    fn our_expr(&self, expr: &Expr) -> Result<Option<(EncodedExpr, Vec<Expr>)>> {
        let mut inputs = expr.children().into_iter().cloned().collect_vec();
        #[cfg(feature = "parquet")]
        if let Some(own) = expr.downcast_ref::<crate::operators::ScanHintExpr>() {
            return Ok(Some((EncodedExpr::Hint(own.hint), inputs)));
        }
        let ours = if let Some(keys) = expr.downcast_ref::<KeyFilterExpr>() {
            self.encode_filters(keys.filters())
        } else if let Some(marker) = expr.downcast_ref::<IndexedExpr>() {
            EncodedExpr::Indexed(marker.plan)
        } else if let Some(own) = expr.downcast_ref::<AllOfExpr>() {
            EncodedExpr::AllOf { can_fail: own.can_fail() }
        } else if let Some(own) = expr.downcast_ref::<PerValueExpr>() {
            inputs.push(own.written()?);
            EncodedExpr::PerValue
        } else if let Some(ShortTextExpr { views, is_negated, text, .. }) = expr.downcast_ref() {
            EncodedExpr::ShortText {
                views: views.clone(),
                is_negated: *is_negated,
                text: text.clone(),
            }
        } else if let Some(own) = expr.downcast_ref::<NarrowDecimalExpr>() {
            inputs = vec![own.written()];
            EncodedExpr::NarrowDecimal
        } else {
            return Ok(None);
        };
        Ok(Some((ours, inputs)))
    }

    fn decode_expr(&self, ours: EncodedExpr, inputs: Vec<Expr>, schema: &Schema) -> Result<Expr> {
        match (ours, &inputs[..]) {
            (EncodedExpr::Filters(filters), _) => self.decode_filters(filters, inputs),
            (EncodedExpr::Indexed(plan), _) => IndexedExpr::try_new(plan, inputs),
            (EncodedExpr::AllOf { can_fail }, _) => {
                AllOfExpr::try_new(inputs.into_iter().zip(can_fail).collect())
            }
            (EncodedExpr::PerValue, [column, written]) => match column.downcast_ref() {
                Some(column) => PerValueExpr::of(written, column),
                None => Ok(Arc::clone(written)),
            },
            (EncodedExpr::ShortText { views, is_negated, text }, [column]) => {
                Ok(Arc::new(ShortTextExpr { column: Arc::clone(column), views, is_negated, text }))
            }
            (EncodedExpr::NarrowDecimal, [written]) => {
                Ok(NarrowDecimalExpr::put_into(written, schema)?.data)
            }
            #[cfg(feature = "parquet")]
            (EncodedExpr::Hint(hint), [condition]) => Ok(hint.by(Arc::clone(condition))),
            _ => exec_err!("an expression in a job's plan has the wrong inputs"),
        }
    }

    fn encode_filters(&self, filters: &[RuntimeFilter]) -> EncodedExpr {
        let filters = filters.iter().map(|filter| EncodedFilter {
            set: number_in(&self.key_sets, &filter.set),
            keys: filter.keys.len(),
            null_passes: filter.null_passes,
            expected_share: filter.expected_share,
            may_rest: filter.may_rest,
            rows_to_judge: filter.rows_to_judge,
        });
        EncodedExpr::Filters(filters.collect())
    }

    fn decode_filters(&self, filters: Vec<EncodedFilter>, keys: Vec<Expr>) -> Result<Expr> {
        let mut keys = keys.into_iter();
        let filters = filters.into_iter().map(|filter| {
            Some(RuntimeFilter {
                set: Arc::clone(self.key_sets.borrow().get(filter.set)?),
                keys: keys.by_ref().take(filter.keys).collect(),
                null_passes: filter.null_passes,
                expected_share: filter.expected_share,
                may_rest: filter.may_rest,
                rows_to_judge: filter.rows_to_judge,
            })
        });
        let filters = filters.collect::<Option<_>>();
        let filters = filters.ok_or_else(|| exec_datafusion_err!("a job lacks a key set"))?;
        Ok(Arc::new(KeyFilterExpr::new(filters)))
    }
}

impl PhysicalProtoConverterExtension for Converter<'_> {
    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        let mut inputs = plan.children().into_iter().cloned().collect_vec();
        let ours = if plan.is::<StageReadExec>() {
            EncodedNode::Read {
                number: self.number_of(plan),
                partitions: plan.output_partitioning().partition_count(),
                schema: encode_schema(&plan.schema())?,
            }
        } else if plan.downcast_ref().is_some_and(FenceExec::hides_order) {
            EncodedNode::OrderFence
        } else if let Some((settings, carrier)) = taken_apart(plan)? {
            inputs = vec![carrier];
            EncodedNode::Operator(settings)
        } else {
            let encode =
                |node| PhysicalPlanNode::try_from_physical_plan_with_converter(node, codec, self);
            let encoded = encodable::node(plan).and_then(encode).and_then(encodable::mend_series);
            return encoded.map_err(|cause| refusal(plan.name(), cause));
        };
        let inputs = inputs.iter().map(|input| self.execution_plan_to_proto(input, codec));
        let node = PhysicalExtensionNode {
            node: [OURS, &to_bytes(&ours)?].concat(),
            inputs: inputs.try_collect()?,
        };
        Ok(PhysicalPlanNode { physical_plan_type: Some(PhysicalPlanType::Extension(node)) })
    }

    fn proto_to_execution_plan(
        &self,
        proto: &PhysicalPlanNode,
        ctx: &PhysicalPlanDecodeContext,
    ) -> Result<Plan> {
        if let Some(PhysicalPlanType::Extension(extension)) = &proto.physical_plan_type
            && let (Some(ours), Some(task)) = (extension.node.strip_prefix(OURS), &self.task)
        {
            return match (from_bytes(ours)?, &extension.inputs[..]) {
                (EncodedNode::Read { number, partitions, schema }, _) => {
                    let unused = Manifest::default();
                    let manifest = task.manifests.get(&number).unwrap_or(&unused);
                    Ok(manifest.read(decode_schema(&schema)?, partitions, task.store)?.into_plan())
                }
                (EncodedNode::OrderFence, [input]) => {
                    self.proto_to_execution_plan(input, ctx).map(FenceExec::hiding_order)
                }
                (EncodedNode::Operator(settings), [carrier]) => {
                    put_together(settings, &self.proto_to_execution_plan(carrier, ctx)?)
                }
                _ => exec_err!("a node in a job's plan needs one input"),
            };
        }
        encodable::mend_sink(self.default_proto_to_execution_plan(proto, ctx)?)
    }

    fn physical_expr_to_proto(
        &self,
        expr: &Expr,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        let Some((ours, inputs)) = self.our_expr(expr)? else {
            return serialize_physical_expr_with_converter(&encodable::expr(expr)?, codec, self);
        };
        let inputs = inputs.iter().map(|it| self.physical_expr_to_proto(it, codec));
        let node = PhysicalExtensionExprNode {
            expr: [OURS, &to_bytes(&ours)?].concat(),
            inputs: inputs.try_collect()?,
        };
        Ok(PhysicalExprNode { expr_id: None, expr_type: Some(ExprType::Extension(node)) })
    }

    fn proto_to_physical_expr(
        &self,
        proto: &PhysicalExprNode,
        schema: &Schema,
        ctx: &PhysicalPlanDecodeContext,
    ) -> Result<Expr> {
        if let Some(ExprType::Extension(extension)) = &proto.expr_type
            && let Some(ours) = extension.expr.strip_prefix(OURS)
        {
            let decode = |key| self.proto_to_physical_expr(key, schema, ctx);
            let inputs = extension.inputs.iter().map(decode).try_collect()?;
            return self.decode_expr(from_bytes(ours)?, inputs, schema);
        }
        self.default_proto_to_physical_expr(proto, schema, ctx)
    }
}

/// Seals and fences hold DataFusion's rules off, and those have run. But an order must stay hidden:
/// a decoded sort or aggregate asks its input again, and does less if that claims to be sorted.
fn without_our_operators(plan: &Plan) -> Result<Plan> {
    if let Some(sealed) = plan.downcast_ref::<SealedExec>() {
        let parts =
            sealed.parts.iter().map(|it| renamed(without_our_operators(it)?, &plan.schema()));
        return UnionExec::try_new(parts.try_collect()?);
    }
    if let Some(join) = plan.downcast_ref::<IndexJoinExec>() {
        return without_our_operators(&join.written);
    }
    if plan.is::<StageReadExec>() || plan.downcast_ref().is_some_and(FenceExec::hides_order) {
        // The inputs of a user's node are encoded without asking us, but theirs are not.
        return Ok(Arc::new(CooperativeExec::new(map_children(plan, without_our_operators)?)));
    }
    if is_foreign(plan) && !plan.is::<WriteFilesExec>() {
        return map_children(plan, |input| {
            let input = without_our_operators(input)?;
            let is_ours = input.is::<StreamExec>() || input.is::<FastSortExec>();
            Ok(if is_ours { Arc::new(CooperativeExec::new(input)) } else { input })
        });
    }
    match only_child(plan).filter(|_| is_passthrough(plan) || plan.is::<OverdraftExec>()) {
        Some(input) => without_our_operators(input),
        None => map_children(plan, without_our_operators),
    }
}

/// Names the innermost node that failed. DataFusion's own message prints all that the node holds.
fn refusal(node: &str, cause: DataFusionError) -> DataFusionError {
    let message = cause.message();
    if message.contains(REFUSAL) {
        return cause;
    }
    let end = [" Plan: ", " Expr: ", "\n"].iter().filter_map(|mark| message.find(mark)).min();
    let reason = &message[..end.unwrap_or(message.len())];
    DataFusionError::Plan(format!("{node} {REFUSAL} without a codec for it: {reason}"))
}

fn number_in<T: ?Sized>(known: &RefCell<Vec<Arc<T>>>, item: &Arc<T>) -> usize {
    let mut known = known.borrow_mut();
    known.iter().position(|other| Arc::ptr_eq(other, item)).unwrap_or_else(|| {
        known.push(Arc::clone(item));
        known.len() - 1
    })
}

pub(super) fn encode_schema(schema: &Schema) -> Result<Vec<u8>> {
    Ok(protobuf::Schema::try_from(schema)?.encode_to_vec())
}

pub(super) fn decode_schema(bytes: &[u8]) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::try_from(&parse::<protobuf::Schema>(bytes)?)?))
}

fn parse<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(|error| exec_datafusion_err!("cannot decode a job's plan: {error}"))
}
