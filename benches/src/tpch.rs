//! The TPC-H queries of the `tpchgen` crate, with the specification's validation parameters.

use anyhow::{Context, Result, ensure};
use tpchgen::q_and_a::{answers_sf1, queries};

use crate::answer::{Answer, Cell};

pub const QUERIES: std::ops::RangeInclusive<i32> = 1..=22;

fn parameters(number: i32) -> &'static [&'static str] {
    match number {
        1 => &["90"],
        2 => &["15", "BRASS", "EUROPE"],
        3 => &["BUILDING", "1995-03-15"],
        4 => &["1993-07-01"],
        5 => &["ASIA", "1994-01-01"],
        6 => &["1994-01-01", "0.06", "24"],
        7 => &["FRANCE", "GERMANY"],
        8 => &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
        9 => &["green"],
        10 => &["1993-10-01"],
        11 => &["GERMANY"],
        12 => &["MAIL", "SHIP", "1994-01-01"],
        13 => &["special", "requests"],
        14 => &["1995-09-01"],
        15 => &["1996-01-01"],
        16 => &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
        17 => &["Brand#23", "MED BOX"],
        18 => &["300"],
        19 => &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
        20 => &["forest", "1994-01-01", "CANADA"],
        21 => &["SAUDI ARABIA"],
        _ => &["13", "31", "23", "29", "30", "18", "17"],
    }
}

pub fn query(number: i32, scale: f64) -> Result<String> {
    let template =
        queries::query(number).with_context(|| format!("TPC-H has no query {number}"))?;
    let mut sql = template.replace(":s", "0").replace(" day (3)", " day");
    // From the last, so that `:1` does not match the start of `:10`.
    for (index, value) in parameters(number).iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let limited = |rows| format!("{} limit {rows};", sql.trim_end().trim_end_matches(';'));
    Ok(match number {
        2 | 18 | 21 => limited(100),
        3 => limited(10),
        10 => limited(20),
        11 => sql.replace(":2", &format!("{:.12}", 0.0001 / scale)),
        _ => sql,
    })
}

/// Checks an answer at scale 1 against the published one, which is text rounded to two places.
pub fn check_published(number: i32, answer: &Answer) -> Result<()> {
    let published = answers_sf1::answer(number).context("no published answer")?;
    let lines: Vec<_> = published.lines().filter(|line| !line.trim().is_empty()).skip(1).collect();
    ensure!(
        lines.len() == answer.rows.len(),
        "{} rows, but {} are published",
        answer.rows.len(),
        lines.len()
    );
    for (row_number, (line, row)) in lines.iter().zip(&answer.rows).enumerate() {
        for (column, (expected, cell)) in line.split('|').map(str::trim).zip(row).enumerate() {
            let actual = match cell {
                Cell::Null => String::new(),
                Cell::Float(value) => value.to_string(),
                Cell::Text(text) => text.trim().to_owned(),
            };
            let is_right = match (expected.parse::<f64>(), actual.parse::<f64>()) {
                // The crate's copy of this answer has lost the last two digits of each key.
                _ if (number, column) == (11, 0) => actual.starts_with(expected),
                // Q17 is published with the rounding error of a narrower type.
                (Ok(expected), Ok(actual)) => {
                    (expected - actual).abs() <= if number == 17 { 0.05 } else { 0.0101 }
                }
                _ => expected == actual,
            };
            ensure!(
                is_right,
                "row {row_number}, column {column} is {actual}, but {expected} is published"
            );
        }
    }
    Ok(())
}
