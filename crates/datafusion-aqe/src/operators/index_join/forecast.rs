//! What a join's indexes would find, judged by building and searching them on samples.

use super::index::Index;
use super::pairs::{Inputs, Pairs};
use crate::plan::lookup::{Comparison, Lookup};
use crate::plan::prelude::*;

const ENOUGH_PAIRS: usize = 16_384;
const MOST_PAIRS_TO_TEST: usize = 2048;
/// Rows from all over a batch are tried first, since it may be sorted.
const STRIDE: usize = 257;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast {
    /// Of all pairs, the share that the indexes find. A pair counts once for each that finds it. Never none.
    pub found: f64,
    /// The same for the join's own keys alone. `None` if no pair of the samples has equal keys.
    pub with_equal_keys: Option<f64>,
    /// Of the pairs that are found, the share that passes the whole condition.
    pub passing: f64,
}

struct Search {
    found: usize,
    tried: usize,
    some_pairs: Pairs,
}

impl Search {
    fn by(lookup: &Lookup, Inputs { held, streamed }: Inputs) -> Result<Self> {
        let index = Index::try_new(lookup, held)?;
        let mut searches = index.searches(streamed)?.of_rows;
        let (rows, mut tried, mut found, mut some_pairs) = (searches.len(), 0, 0, Pairs::default());
        for row in (0..STRIDE).flat_map(|first| (first..rows).step_by(STRIDE)) {
            if found >= ENOUGH_PAIRS && tried * STRIDE >= rows {
                break;
            }
            for partner in std::iter::from_fn(|| index.entries.next(&mut searches[row])) {
                if found % 7 == 0 && some_pairs.len() < MOST_PAIRS_TO_TEST {
                    some_pairs.push(partner, row as u32);
                }
                found += 1;
            }
            tried += 1;
        }
        Ok(Self { found, tried: tried * held.num_rows(), some_pairs })
    }

    fn share(&self) -> f64 {
        (self.found as f64).max(0.5) / self.tried.max(1) as f64
    }
}

impl Forecast {
    /// `filter` has `held` on its left.
    pub fn of(
        filter: &JoinFilter,
        keys: &[Comparison],
        held: &RecordBatch,
        streamed: &RecordBatch,
    ) -> Result<Self> {
        let (inputs, mut found, mut tested, mut passed) = (Inputs { held, streamed }, 0.0, 0, 0);
        for mut lookup in super::lookups_of(filter, keys.is_empty()) {
            lookup.keys.extend_from_slice(keys);
            let search = Search::by(&lookup, inputs)?;
            found += search.share();
            tested += search.some_pairs.len();
            // The query as written may never meet these pairs, so a failure is no news.
            passed +=
                search.some_pairs.passing(Some(filter), inputs).map_or(0, |pairs| pairs.len());
        }
        let by_keys = Lookup { keys: keys.to_vec(), ..Lookup::default() };
        let with_equal_keys = match keys {
            [] => Some(1.0),
            _ => Some(Search::by(&by_keys, inputs)?).filter(|it| it.found > 0).map(|it| it.share()),
        };
        Ok(Self { found, with_equal_keys, passing: passed as f64 / tested.max(1) as f64 })
    }
}
