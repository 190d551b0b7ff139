//! The integration tests, in one binary, since each binary links all of DataFusion.

#![cfg(test)]

mod generated;
mod sqllogic;
mod support;
