//! The names from other crates that most files use.

pub(crate) use std::collections::{BTreeMap, HashMap, HashSet};
pub(crate) use std::fmt;
pub(crate) use std::ops::{Range, RangeInclusive};
pub(crate) use std::sync::atomic::Ordering::Relaxed;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize};
pub(crate) use std::sync::{Arc, LazyLock, Weak};
pub(crate) use std::time::{Duration, Instant};

pub(crate) use async_trait::async_trait;
pub(crate) use bytes::Bytes;
pub(crate) use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array,
};
pub(crate) use datafusion::arrow::buffer::BooleanBuffer;
pub(crate) use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
pub(crate) use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
pub(crate) use datafusion::common::{
    DataFusionError, JoinSide, JoinType, NullEquality, Result, ScalarValue, exec_err,
    internal_datafusion_err, internal_err,
};
pub(crate) use datafusion::config::ConfigOptions;
pub(crate) use datafusion::datasource::listing::PartitionedFile;
pub(crate) use datafusion::datasource::physical_plan::FileScanConfig;
pub(crate) use datafusion::execution::cache::cache_manager::FileMetadataCache;
pub(crate) use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryPool, MemoryReservation,
};
pub(crate) use datafusion::execution::runtime_env::RuntimeEnv;
pub(crate) use datafusion::execution::{SendableRecordBatchStream, TaskContext};
pub(crate) use datafusion::logical_expr::{LogicalPlan, Operator};
pub(crate) use futures::future::BoxFuture;
pub(crate) use futures::stream::BoxStream;
pub(crate) use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
pub(crate) use itertools::Itertools;
pub(crate) use object_store::{ObjectStore, ObjectStoreExt};
pub(crate) use parking_lot::Mutex;
pub(crate) use url::Url;
