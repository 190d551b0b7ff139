//! Takes a tree of joins, filters and plain projections apart into a [`JoinGraph`].

use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::Column;

use super::graph::{
    Attachment, Class, ColumnId, JoinGraph, KeyPair, Predicate, RelationSet, over_columns,
};
use crate::compat::filter_by_name::filter_by_position;
use crate::plan::join::JoinKey;
use crate::rules::prelude::*;
use crate::rules::selectivity::kept_share;

pub(crate) struct Flattened {
    pub graph: JoinGraph,
    /// The graph's relations, in order.
    pub inputs: Vec<WrittenInput>,
}

pub(crate) struct WrittenInput {
    pub plan: Plan,
    pub columns: Vec<ColumnId>,
}

/// The region whose top is `plan`, if there is one.
pub(crate) fn flatten(plan: &Plan) -> Result<Option<Flattened>> {
    let Some(top_join) = join_beneath(plan) else { return Ok(None) };
    let mut builder =
        Builder { relations: 1, is_fixed: !can_move(&top_join.spec), ..Builder::default() };
    let output = builder.add_subtree(plan)?.columns;
    let Builder { fields, owners, attachments, classes, predicates, written, inputs, .. } = builder;
    let (columns, schema) = (Schema::new(fields), plan.schema());
    let graph = JoinGraph {
        columns,
        owners,
        attachments,
        classes,
        predicates,
        written,
        output,
        schema,
        known_links: Default::default(),
    };
    Ok(Some(Flattened { graph, inputs }))
}

fn plain_columns(plan: &Plan) -> Option<Vec<usize>> {
    bare::<ProjectionExec>(plan)?.expr().iter().map(|p| as_column(&p.expr)).collect()
}

fn movable_predicate(plan: &Plan) -> Option<&Expr> {
    as_plain_filter(plan).map(|filter| filter.predicate()).filter(|predicate| is_movable(predicate))
}

fn join_beneath(mut plan: &Plan) -> Option<JoinNode<'_>> {
    while plain_columns(plan).is_some() || movable_predicate(plan).is_some() {
        plan = only_child(plan)?;
    }
    JoinNode::of(plan)
}

/// Any other join is a region by itself, of two relations.
fn can_move(spec: &JoinSpec) -> bool {
    let matches_nulls = spec.null_equality == NullEquality::NullEqualsNull && !spec.keys.is_empty();
    spec.kind != JoinType::Full
        && !(spec.kind == JoinType::Inner && matches_nulls)
        && spec.filter.as_ref().is_none_or(|filter| is_movable(filter.expression()))
}

#[derive(Default)]
struct Builder {
    fields: Vec<Field>,
    names: HashSet<String>,
    owners: Vec<RelationSet>,
    attachments: Vec<Option<Attachment>>,
    classes: Vec<Class>,
    predicates: Vec<Predicate>,
    written: Vec<RelationSet>,
    inputs: Vec<WrittenInput>,
    /// How many there will be if no further join is taken apart.
    relations: usize,
    is_fixed: bool,
}

struct Subtree {
    set: RelationSet,
    columns: Vec<ColumnId>,
}

impl Builder {
    fn add(&mut self, plan: &Plan) -> Result<Subtree> {
        let has_room = !self.is_fixed && self.relations < RelationSet::CAPACITY;
        match join_beneath(plan) {
            Some(join) if has_room && can_move(&join.spec) => self.add_subtree(plan),
            _ => self.add_relation(plan),
        }
    }

    fn add_subtree(&mut self, plan: &Plan) -> Result<Subtree> {
        let Some(child) = only_child(plan) else {
            return match JoinNode::of(plan) {
                Some(join) => self.add_join(join),
                None => self.add_relation(plan),
            };
        };
        let mut subtree = self.add_subtree(child)?;
        if let Some(kept) = plain_columns(plan) {
            subtree.columns = kept.into_iter().map(|index| subtree.columns[index]).collect();
        } else if let Some(predicate) = movable_predicate(plan) {
            let predicate = self.rebase(predicate, |index| subtree.columns.get(index).copied())?;
            self.add_predicate(&predicate, subtree.set, false)?;
        }
        Ok(subtree)
    }

    fn add_relation(&mut self, plan: &Plan) -> Result<Subtree> {
        let (set, schema) = (RelationSet::of(self.inputs.len()), plan.schema());
        let columns = schema.fields().iter().map(|field| self.add_column(field, set)).collect_vec();
        let fields = columns.iter().map(|id| self.fields[id.0].clone()).collect_vec();
        let named = Schema::new_with_metadata(fields, schema.metadata().clone());
        let plan =
            if named == *schema { Arc::clone(plan) } else { renamed(Arc::clone(plan), &named)? };
        self.inputs.push(WrittenInput { plan, columns: columns.clone() });
        self.attachments.push(None);
        Ok(Subtree { set, columns })
    }

    fn add_column(&mut self, field: &Field, owner: RelationSet) -> ColumnId {
        let mut name = field.name().clone();
        // A mark join gives that name to the column that it adds.
        while name == "mark" || !self.names.insert(name.clone()) {
            name = format!("{name}#{}", owner.first() + 1);
        }
        self.fields.push(field.clone().with_name(name));
        self.owners.push(owner);
        ColumnId(self.fields.len() - 1)
    }

    fn add_join(&mut self, join: JoinNode) -> Result<Subtree> {
        use JoinType::*;
        self.relations += 1;
        let is_mirrored = matches!(join.spec.kind, Right | RightSemi | RightAnti | RightMark);
        let (spec, left, right) = match is_mirrored {
            true => (join.spec.swapped(), join.right, join.left),
            false => (join.spec, join.left, join.right),
        };
        let is_attached = spec.kind != Inner || self.is_fixed;
        let left = self.add(left)?;
        let right = if is_attached { self.add_relation(right)? } else { self.add(right)? };
        let set = left.set | right.set;
        self.written.push(set);

        let pair = |key: &JoinKey| KeyPair {
            left: left.columns[key.left],
            right: right.columns[key.right],
        };
        let keys = spec.keys.iter().map(pair).collect_vec();
        let filter = spec.filter.as_ref().map(|filter| {
            self.rebase(filter.expression(), |index| {
                let from = filter.column_indices().get(index)?;
                let side = if from.side == JoinSide::Left { &left } else { &right };
                side.columns.get(from.index).copied()
            })
        });
        let filter = filter.transpose()?;
        let mark = (spec.kind == LeftMark)
            .then(|| self.add_column(&Field::new("mark", DataType::Boolean, false), right.set));
        if is_attached {
            let is_risky = filter.as_ref().is_some_and(|filter| self.can_fail(filter));
            let read =
                filter.iter().flat_map(columns_of).map(ColumnId).chain(keys.iter().map(|k| k.left));
            let read = read.filter(|column| left.set.contains(self.owners[column.0]));
            let needs = if is_risky { left.set } else { self.needs(read, left.set) };
            let JoinSpec { kind, null_equality, null_aware, .. } = spec;
            let written_first = is_mirrored;
            self.attachments[right.set.first()] = Some(Attachment {
                kind,
                keys,
                filter,
                null_equality,
                null_aware,
                mark,
                needs,
                written_first,
                searched_share: None,
            });
        } else {
            keys.into_iter().for_each(|key| self.equate(key));
            if let Some(filter) = filter {
                self.add_predicate(&filter, set, spec.keys.is_empty())?;
            }
        }
        let columns = match (spec.emits_both_sides(), is_mirrored) {
            (true, false) => [left.columns, right.columns].concat(),
            (true, true) => [right.columns, left.columns].concat(),
            (false, _) => left.columns.into_iter().chain(mark).collect(),
        };
        Ok(Subtree { set, columns })
    }

    /// Merges the two columns' classes, unless that would put two columns of one relation in a class:
    /// no join would compare those.
    fn equate(&mut self, key: KeyPair) {
        let alone =
            |column: ColumnId| Class { columns: vec![column], relations: self.owners[column.0] };
        let positions = [key.left, key.right]
            .map(|c| self.classes.iter().position(|class| class.columns.contains(&c)));
        if positions[0].is_some() && positions[0] == positions[1] {
            return;
        }
        let class_of = |position: Option<usize>, column| {
            position.map_or_else(|| alone(column), |p| self.classes[p].clone())
        };
        let (mut left, mut right) =
            (class_of(positions[0], key.left), class_of(positions[1], key.right));
        if left.relations.overlaps(right.relations) {
            (left, right) = (alone(key.left), alone(key.right));
        } else {
            for position in positions.into_iter().flatten().sorted().rev() {
                self.classes.remove(position);
            }
        }
        let columns = left.columns.into_iter().chain(right.columns).sorted().collect();
        self.classes.push(Class { columns, relations: left.relations | right.relations });
    }

    /// Adds a predicate that was written over the join of `beneath`.
    fn add_predicate(
        &mut self,
        predicate: &Expr,
        beneath: RelationSet,
        is_loop_condition: bool,
    ) -> Result<()> {
        let (risky, safe): (Vec<_>, Vec<_>) =
            split_conjunction(predicate).into_iter().cloned().partition(|c| self.can_fail(c));
        let part = |expr: Expr, needs, can_fail| Predicate {
            kept_share: kept_share(&expr, &[]),
            expr,
            needs,
            can_fail,
            is_loop_condition,
            is_searched: false,
        };
        for expr in safe {
            let read = columns_of(&expr).into_iter().map(ColumnId);
            let needs = if self.is_fixed { beneath } else { self.needs(read, beneath) };
            let Some(relation) = needs.only() else {
                self.predicates.push(part(expr, needs, false));
                continue;
            };
            let WrittenInput { plan, columns } = &mut self.inputs[relation];
            let local = over_columns(&expr, columns, &plan.schema())?;
            *plan = filter_by_position(Arc::clone(plan), local)?;
        }
        // They stay together and in order: one may guard the next.
        self.predicates.extend(conjunction_opt(risky).map(|expr| part(expr, beneath, true)));
        Ok(())
    }

    /// The relations that must be joined before `columns` have their values. Never none.
    fn needs(&self, columns: impl Iterator<Item = ColumnId>, beneath: RelationSet) -> RelationSet {
        let with_its_left_side = |column: ColumnId| {
            let owner = self.owners[column.0];
            self.attachments[owner.first()]
                .as_ref()
                .map_or(owner, |attachment| owner | attachment.needs)
        };
        columns
            .map(with_its_left_side)
            .reduce(|a, b| a | b)
            .unwrap_or(RelationSet::of(beneath.first()))
    }

    fn rebase(&self, expr: &Expr, id_of: impl Fn(usize) -> Option<ColumnId>) -> Result<Expr> {
        substitute(expr, |index| {
            id_of(index).map(|id| Arc::new(Column::new(self.fields[id.0].name(), id.0)) as _)
        })
    }

    fn can_fail(&self, expr: &Expr) -> bool {
        can_fail(expr, &Schema::new(self.fields.clone()))
    }
}
