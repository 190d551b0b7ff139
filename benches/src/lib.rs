//! Compares DataFusion with adaptive execution off and on. The tests borrow its data and its
//! check of answers.

pub mod answer;
pub mod case;
pub mod compare;
pub mod data;
pub mod slow_store;
pub mod summary;
pub mod tpch;
pub mod worker;
