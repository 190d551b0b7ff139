//! Tells what kind of failure an error is, however it has been wrapped.

use std::error::Error;
use std::io;
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;

use crate::report::{Failure, FallBackCause};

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

/// An object store's error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreFailure {
    /// Such as throttling, a timeout or a lost connection.
    MayPass,
    /// Such as a missing object or a refused credential.
    Lasting,
}

impl StoreFailure {
    pub fn of(error: &DataFusionError) -> Option<Self> {
        let typed = causes(error).filter_map(|cause| cause.downcast_ref()).last();
        match typed {
            Some(object_store::Error::Generic { .. }) => Some(Self::MayPass),
            Some(_) => Some(Self::Lasting),
            None => Self::in_text(&causes(error).last()?.to_string()),
        }
    }

    /// Only the text is left of a failure to read a Parquet footer, and of a Parquet error that has
    /// become Arrow's.
    fn in_text(text: &str) -> Option<Self> {
        let wrappers = ["Parquet error: Failed to fetch metadata", "Parquet argument error: "];
        let inner = wrappers.iter().find_map(|wrapper| text.strip_prefix(wrapper))?;
        let marks = ["External: ", "Object Store error: "];
        let (_, cause) = marks.iter().find_map(|mark| inner.split_once(mark))?;
        Some(if cause.starts_with("Generic ") { Self::MayPass } else { Self::Lasting })
    }
}

/// What a report may say of `error`.
pub(crate) fn described(error: &DataFusionError, in_write: bool) -> Failure {
    let of_io = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last();
    let of_store = causes(error).find_map(|cause| match cause.downcast_ref()? {
        object_store::Error::NotFound { .. } => Some(io::ErrorKind::NotFound),
        object_store::Error::PermissionDenied { .. }
        | object_store::Error::Unauthenticated { .. } => Some(io::ErrorKind::PermissionDenied),
        _ => None,
    });
    let kind = of_store.or(of_io.map(io::Error::kind)).filter(|kind| *kind != io::ErrorKind::Other);
    // The CSV and JSON sinks drop the store's error, and only their text tells of it.
    let is_of_target = in_write
        && ["to ObjectStore", "to object store"].iter().any(|it| error.message().contains(it));
    let cause = match class_of(error) {
        _ if is_of_target => FallBackCause::Io,
        FallBackCause::Other if StoreFailure::of(error).is_some() => FallBackCause::Io,
        class => class,
    };
    Failure { cause, io_error: kind.map(|kind| kind.to_string()), in_write }
}

/// The innermost cause that is of a known class decides.
pub(crate) fn class_of(error: &DataFusionError) -> FallBackCause {
    let class = |cause: Cause| {
        cause
            .downcast_ref()
            .and_then(class_of_datafusion)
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

#[cfg(test)]
mod tests {
    use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
    use datafusion::parquet::errors::ParquetError;

    use super::*;

    #[test]
    fn a_store_error_is_found_under_any_wrapper() {
        let wrappers: [fn(object_store::Error) -> DataFusionError; 7] = [
            |e| e.into(),
            |e| ParquetError::from(e).into(),
            |e| ArrowError::from(ParquetError::from(e)).into(),
            |e| ArrowError::from(io::Error::from(e)).into(),
            |e| io::Error::from(DataFusionError::from(e)).into(),
            |e| DataFusionError::External(Box::new(Arc::new(DataFusionError::from(e)))),
            |e| DataFusionError::Shared(Arc::new(DataFusionError::from(e).context("in a join"))),
        ];
        for wrap in wrappers {
            let busy = wrap(object_store::Error::Generic { store: "S3", source: "503".into() });
            assert_eq!(StoreFailure::of(&busy), Some(StoreFailure::MayPass), "{busy:?}");
            let gone = wrap(object_store::Error::NotFound { path: "a".into(), source: "".into() });
            assert_eq!(StoreFailure::of(&gone), Some(StoreFailure::Lasting), "{gone:?}");
        }
        let corrupt = ParquetError::General("Failed to fetch metadata: Corrupt footer".into());
        assert_eq!(StoreFailure::of(&corrupt.into()), None);
    }

    #[test]
    fn the_innermost_known_cause_gives_the_class() {
        let exhausted = || DataFusionError::ResourcesExhausted(String::new());
        let cases = [
            (exhausted().context("in a sort"), FallBackCause::OutOfResources),
            (io::Error::from(exhausted()).into(), FallBackCause::OutOfResources),
            (io::Error::from(io::ErrorKind::StorageFull).into(), FallBackCause::OutOfResources),
            (io::Error::from(io::ErrorKind::PermissionDenied).into(), FallBackCause::Io),
            (ArrowError::DivideByZero.into(), FallBackCause::Evaluation),
            (exec_datafusion_err!("bad date"), FallBackCause::Evaluation),
            (internal_datafusion_err!("bad plan"), FallBackCause::Internal),
            (DataFusionError::External("a user's own".into()), FallBackCause::Other),
        ];
        for (error, class) in cases {
            assert_eq!(class_of(&error), class, "{error:?}");
        }
    }
}
