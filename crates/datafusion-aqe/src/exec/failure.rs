//! Tells what kind of failure an error is, however it has been wrapped.

use std::error::Error;
use std::io;
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;

use crate::report::FallBackCause;

type Cause<'a> = &'a (dyn Error + 'static);

/// `error`, and then each error that it wraps.
fn causes(error: &DataFusionError) -> impl Iterator<Item = Cause<'_>> {
    std::iter::successors(Some(error as Cause), |&error| {
        // The `source` of these two skips the error that they hold.
        if let Some(shared) = error.downcast_ref::<Arc<DataFusionError>>() {
            return Some(&**shared as Cause);
        }
        match error.downcast_ref::<io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as Cause),
            None => error.source(),
        }
    })
}

pub(super) fn is_store_error(error: &DataFusionError) -> bool {
    causes(error).any(|cause| cause.is::<object_store::Error>())
}

/// The innermost cause that is of a known class decides.
pub(super) fn class_of(error: &DataFusionError) -> FallBackCause {
    let class = |cause: Cause| {
        None.or_else(|| cause.downcast_ref().and_then(class_of_datafusion))
            .or_else(|| cause.downcast_ref().and_then(class_of_arrow))
            .or_else(|| cause.downcast_ref().map(class_of_io))
    };
    causes(error).filter_map(class).last().unwrap_or(FallBackCause::Other)
}

fn class_of_datafusion(error: &DataFusionError) -> Option<FallBackCause> {
    use DataFusionError::*;
    match error {
        ResourcesExhausted(_) => Some(FallBackCause::OutOfResources),
        Execution(_) => Some(FallBackCause::Evaluation),
        Internal(_) | Plan(_) | SchemaError(..) | NotImplemented(_) | ExecutionJoin(_) => {
            Some(FallBackCause::Internal)
        }
        _ => None,
    }
}

fn class_of_arrow(error: &ArrowError) -> Option<FallBackCause> {
    use ArrowError::*;
    match error {
        MemoryError(_) => Some(FallBackCause::OutOfResources),
        CastError(_) | ParseError(_) | ComputeError(_) | DivideByZero | ArithmeticOverflow(_) => {
            Some(FallBackCause::Evaluation)
        }
        SchemaError(_) | NotYetImplemented(_) => Some(FallBackCause::Internal),
        _ => None,
    }
}

fn class_of_io(error: &io::Error) -> FallBackCause {
    use io::ErrorKind::*;
    // Only its text tells DataFusion's own limit on disk space from other errors.
    let is_past_limit = || error.to_string().contains("max_temp_directory_size");
    if matches!(error.kind(), StorageFull | QuotaExceeded | OutOfMemory) || is_past_limit() {
        FallBackCause::OutOfResources
    } else {
        FallBackCause::Io
    }
}
