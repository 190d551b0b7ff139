//! How a rule that runs nothing gets facts: it returns a request, and what to do with the answer.
//!
//! ```text
//! side.store().then(|side| ...)   =   Step::Ask(Request::Run(..), the rest of the rule)
//! ```
//!
//! The driver answers by running something. A test can answer with made-up numbers.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use tokio::sync::oneshot;

use crate::operators::SharedPlan;
use crate::plan::Plan;
use crate::plan::table_scan::TableRead;
use crate::stage::{Stage, StageOutcome, StageSpec};
use crate::stats::Sample;
use crate::stats::keys::KeySet;

pub(crate) enum Step<T> {
    Done(T),
    /// The rule goes on once the request is answered.
    Ask(Request, Deferred<T>),
}

pub(crate) type Planned<T> = Result<Step<T>>;
pub(crate) type Deferred<T> = Box<dyn FnOnce() -> Planned<T> + Send>;
pub(crate) type Reply<T> = oneshot::Sender<T>;

pub(crate) enum Request {
    /// Make a fragment whose joins are decided ready to run.
    Prepare(Plan, Reply<Plan>),
    Run(StageSpec, Reply<StageOutcome>),
    /// Run a plan here, for its effect alone.
    Execute(Plan, Reply<()>),
    /// Try a plan on a few rows. `None` if that fails, as a part of a group can where the whole would not.
    Sample {
        plan: Plan,
        columns: Vec<usize>,
        reply: Reply<Option<Sample>>,
    },
    /// `None` if there is no room for the set.
    GatherKeys {
        stage: Arc<Stage>,
        columns: Vec<usize>,
        reply: Reply<Option<KeySet>>,
    },
    /// Have a provider plan its scan again. `None` if it refuses.
    Rescan(TableRead, Reply<Option<Plan>>),
    /// Spill this many bytes of the query's stages, but for the one that is `kept`.
    Evict {
        bytes: usize,
        kept: Option<Arc<Stage>>,
        reply: Reply<()>,
    },
    /// Drive each rule as a task, until all have ended or one breaks.
    SideBySide(Vec<Deferred<ControlFlow<()>>>),
    /// Give a shared plan's result, from this rule if no other has been asked for it.
    Share(Arc<SharedPlan>, Deferred<Option<Arc<Stage>>>, Reply<Option<Arc<Stage>>>),
}

pub(crate) fn done<T>(value: T) -> Planned<T> {
    Ok(Step::Done(value))
}

pub(crate) fn ask<T: Send + 'static>(request: impl FnOnce(Reply<T>) -> Request) -> Planned<T> {
    let (reply, mut answer) = oneshot::channel();
    let go_on = move || done(answer.try_recv().map_err(|_| internal_datafusion_err!("no answer"))?);
    Ok(Step::Ask(request(reply), Box::new(go_on)))
}

pub(crate) trait Then<T>: Sized {
    fn then<U>(self, next: impl FnOnce(T) -> Planned<U> + Send + 'static) -> Planned<U>;

    fn map_done<U>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Planned<U> {
        self.then(|value| done(change(value)))
    }
}

impl<T: 'static> Then<T> for Planned<T> {
    fn then<U>(self, next: impl FnOnce(T) -> Planned<U> + Send + 'static) -> Planned<U> {
        match self? {
            Step::Done(value) => next(value),
            Step::Ask(request, go_on) => Ok(Step::Ask(request, Box::new(|| go_on().then(next)))),
        }
    }
}

/// Applies `round` until it breaks, without growing the stack.
pub(crate) fn repeat<S: 'static, T: 'static>(
    mut state: S,
    round: fn(S) -> Planned<ControlFlow<T, S>>,
) -> Planned<T> {
    loop {
        state = match round(state)? {
            Step::Done(ControlFlow::Continue(state)) => state,
            step => {
                return Ok(step).then(move |flow| match flow {
                    ControlFlow::Continue(state) => repeat(state, round),
                    ControlFlow::Break(value) => done(value),
                });
            }
        };
    }
}

/// The rules' results. Each starts when the one before it has ended.
pub(crate) fn in_turn<T: Send + 'static>(
    rules: impl IntoIterator<Item = impl FnOnce() -> Planned<T> + Send + 'static>,
) -> Planned<Vec<T>> {
    repeat((Vec::from_iter(rules).into_iter(), Vec::new()), |(mut rules, mut results)| {
        let Some(rule) = rules.next() else { return done(ControlFlow::Break(results)) };
        rule().map_done(|result| {
            results.push(result);
            ControlFlow::Continue((rules, results))
        })
    })
}

/// The rules' results, in order.
pub(crate) fn side_by_side<T: Send + 'static>(
    rules: impl IntoIterator<Item = impl FnOnce() -> Planned<T> + Send + 'static>,
) -> Planned<Vec<T>> {
    let mut rules = Vec::from_iter(rules);
    match rules.len() {
        0 => done(Vec::new()),
        1 => rules.swap_remove(0)().map_done(|result| vec![result]),
        _ => as_tasks(rules.into_iter().map(|rule| || rule().map_done(ControlFlow::Continue))),
    }
}

/// Drives each rule as a task, on a stack of its own. One that breaks cancels the rest, whose
/// results are then missing.
pub(crate) fn as_tasks<T: Send + 'static>(
    rules: impl IntoIterator<Item = impl FnOnce() -> Planned<ControlFlow<T, T>> + Send + 'static>,
) -> Planned<Vec<T>> {
    let (mut tasks, mut answers) = (Vec::<Deferred<_>>::new(), Vec::new());
    for rule in rules {
        let (reply, answer) = oneshot::channel();
        answers.push(answer);
        tasks.push(Box::new(|| {
            rule().map_done(|flow| {
                let is_last = flow.is_break();
                let (ControlFlow::Continue(result) | ControlFlow::Break(result)) = flow;
                drop(reply.send(result));
                if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })
        }));
    }
    let results = || done(answers.into_iter().filter_map(|mut a| a.try_recv().ok()).collect());
    Ok(Step::Ask(Request::SideBySide(tasks), Box::new(results)))
}
