//! Which inputs of a join region to run before its order is chosen.
//!
//! An input that is small, or that its filters shrink, is run first: its keys then shrink the
//! others. The input that would cost most to hold is never started, so that it gets every filter
//! and streams. One that nothing has shrunk yet only gains by waiting.

use crate::config::Scale;
use crate::rules::costs::cost_to_hash;
use crate::rules::prelude::*;

/// So little work that running it at once, beside the others, beats waiting for a filter.
const SMALL_WORK: usize = 131_072;
/// An input that keeps more of its rows than this has little to tell the others.
const SHRUNK: f64 = 0.8;
/// A sample decodes whole pages, so that of a smaller input costs nearly as much as running it.
const WORK_WORTH_A_SAMPLE: usize = 300_000;
/// An input is run on a guess if all inputs together take this many times its work.
const WORK_THAT_DWARFS_A_GUESS: f64 = 12.0;
/// One that other filters shrink beyond this is small whatever its own predicates keep.
const MOST_WORK_PER_SAMPLED_ROW: f64 = 200.0;
const MIN_BYTE_LIMIT: usize = 4 << 20;

pub(crate) struct Candidate {
    /// With the filters that it would get now.
    pub estimate: Estimate,
    pub can_run: bool,
    pub can_sample: bool,
    /// Its rows if its own predicates removed none.
    pub most_rows: f64,
    /// The other candidates that share a key with it, and so could filter it.
    pub linked: Vec<usize>,
}

/// Inputs, by their position among the candidates.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Run(Vec<usize>),
    Sample(Vec<usize>),
    ChooseOrder,
}

pub(crate) fn choose(inputs: &[Candidate], demand: Demand, scale: Scale) -> Choice {
    if inputs.len() < 2 {
        return Choice::ChooseOrder;
    }
    let all = || 0..inputs.len();
    let estimate = |input: &usize| &inputs[*input].estimate;
    let cost_to_hold = |input: &usize| match demand {
        Demand::AllRows => cost_to_hash(estimate(input)),
        Demand::FirstRows => cost_to_hash(estimate(input)) + estimate(input).work,
    };
    let streamed = all().max_by(|a, b| cost_to_hold(a).total_cmp(&cost_to_hold(b)));
    let is_small = |input: &usize| estimate(input).work <= scale.of(SMALL_WORK) as f64;
    let is_unknown = |input: &usize| estimate(input).certainty == Certainty::Unknown;
    // Such as an ungrouped aggregate: it costs nothing to hold, and nothing could shrink it.
    let is_independent =
        |input: &usize| inputs[*input].linked.is_empty() && estimate(input).unfiltered_rows <= 1.0;
    let runnable = || all().filter(|&input| inputs[input].can_run);

    // Sources of unknown size race: the one that ends first is the small one.
    let has_large = !all().all(|input| is_small(&input));
    let at_once = runnable().filter(|i| {
        is_unknown(i) || is_independent(i) || is_small(i) && (has_large || Some(*i) != streamed)
    });
    let mut at_once = at_once.collect_vec();
    // But they wait for the keys of a small input, which may spare them most of their rows.
    let is_linked_to_unknown = |input: &usize| inputs[*input].linked.iter().any(is_unknown);
    if at_once.iter().any(|input| !is_unknown(input) && is_linked_to_unknown(input)) {
        at_once.retain(|input| !is_unknown(input));
    }
    if !at_once.is_empty() {
        return Choice::Run(at_once);
    }

    let price = |input: &usize| {
        let estimate = estimate(input);
        (estimate.work + cost_to_hash(estimate)) / (1.0 - estimate.kept_share())
    };
    let shrunk = runnable().filter(|i| Some(*i) != streamed && estimate(i).kept_share() < SHRUNK);
    let shrunk = shrunk.collect_vec();
    let best = shrunk.iter().copied().min_by(|a, b| price(a).total_cmp(&price(b)));
    // A wrong guess about it would cost less than the samples.
    let total_work: f64 = all().map(|input| estimate(&input).work).sum();
    let is_safe_guess =
        best.is_some_and(|best| estimate(&best).work * WORK_THAT_DWARFS_A_GUESS < total_work);
    let unsampled = all()
        .filter(|&i| {
            inputs[i].can_sample
                && inputs[i].most_rows * MOST_WORK_PER_SAMPLED_ROW > estimate(&i).work
        })
        .filter(|i| estimate(i).work > scale.of(WORK_WORTH_A_SAMPLE) as f64)
        .collect_vec();
    match best {
        _ if !is_safe_guess && !unsampled.is_empty() => Choice::Sample(unsampled),
        Some(best) => {
            // Those that none of the others could filter have nothing to wait for.
            let is_free =
                |input: usize| inputs[input].linked.iter().all(|&other| Some(other) == streamed);
            Choice::Run(
                shrunk
                    .into_iter()
                    .filter(|&input| input == best || is_free(input) && unsampled.is_empty())
                    .collect(),
            )
        }
        None => Choice::ChooseOrder,
    }
}

/// Bytes after which an input has proved its estimate wrong, and the choice is made again.
pub(crate) fn byte_limit(estimate: &Estimate, scale: Scale) -> usize {
    let margin = if estimate.certainty == Certainty::Unknown { 2.0 } else { 4.0 };
    ((estimate.bytes() * margin) as usize).max(scale.of(MIN_BYTE_LIMIT))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::made_up::made_up;

    fn input(rows: f64, kept: f64, can_sample: bool) -> Candidate {
        let estimate = Estimate { rows: rows * kept, ..made_up(rows, 2) };
        Candidate { estimate, can_run: true, can_sample, most_rows: rows, linked: vec![0, 1] }
    }

    #[test]
    fn small_inputs_run_side_by_side_and_the_large_one_waits() {
        let inputs = [input(1e3, 1.0, false), input(1e8, 1.0, false), input(5e4, 0.1, true)];
        assert_eq!(choose(&inputs, Demand::AllRows, Scale::FULL), Choice::Run(vec![0, 2]));
    }

    #[test]
    fn a_guess_between_two_large_inputs_is_checked_by_a_sample() {
        let inputs = [input(15e6, 1.0, false), input(6e7, 0.1, true)];
        assert_eq!(choose(&inputs, Demand::AllRows, Scale::FULL), Choice::Sample(vec![1]));
    }

    #[test]
    fn the_larger_table_runs_first_if_its_filter_leaves_less_unless_a_limit_would_stop_it_early() {
        let inputs = [input(1e7, 1.0, false), input(6e7, 0.005, false)];
        assert_eq!(choose(&inputs, Demand::AllRows, Scale::FULL), Choice::Run(vec![1]));
        assert_eq!(choose(&inputs, Demand::FirstRows, Scale::FULL), Choice::ChooseOrder);
    }
}
