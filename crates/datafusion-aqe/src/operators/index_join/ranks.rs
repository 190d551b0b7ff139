//! Values as 64-bit integers that compare as the values do in SQL. Nothing is added to them or
//! divided, so no bound can overflow.

use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{
    Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int8Type, Int16Type, UInt8Type,
    UInt16Type, UInt32Type, UInt64Type, i256,
};
use datafusion::common::utils::normalize_float_zero;

use crate::common::*;

/// Wide decimals that differ may have the same rank. A NULL has any.
pub(super) fn ranks_of(values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let values = normalize_float_zero(values);
    macro_rules! each {
        ($type:ty, $rank:expr) => {
            values.as_primitive::<$type>().values().iter().copied().map($rank).collect()
        };
    }
    let data = values.to_data();
    Ok(match (values.data_type(), data.buffers()) {
        (DataType::Int8, _) => each!(Int8Type, i64::from),
        (DataType::Int16, _) => each!(Int16Type, i64::from),
        (DataType::UInt8, _) => each!(UInt8Type, i64::from),
        (DataType::UInt16, _) => each!(UInt16Type, i64::from),
        (DataType::UInt32, _) => each!(UInt32Type, i64::from),
        (DataType::UInt64, _) => each!(UInt64Type, |v| v.cast_signed() ^ i64::MIN),
        (DataType::Float32, _) => {
            each!(Float32Type, |v: f32| of_float_bits(i64::from(v.to_bits()) << 32))
        }
        (DataType::Float64, _) => each!(Float64Type, of_float),
        (DataType::Decimal128(..), _) => each!(Decimal128Type, |v| of_float(v as f64)),
        (DataType::Decimal256(..), _) => each!(Decimal256Type, |v: i256| {
            let limit = if v.is_negative() { i128::MIN } else { i128::MAX };
            of_float(v.to_i128().unwrap_or(limit) as f64)
        }),
        (other, [bytes]) if other.primitive_width() == Some(8) => {
            ScalarBuffer::new(bytes.clone(), data.offset(), data.len())
        }
        (other, [bytes]) if other.primitive_width() == Some(4) => {
            let narrow = ScalarBuffer::<i32>::new(bytes.clone(), data.offset(), data.len());
            narrow.iter().copied().map(i64::from).collect()
        }
        (other, _) => return internal_err!("values of {other} have no rank"),
    })
}

fn of_float(value: f64) -> i64 {
    of_float_bits(value.to_bits().cast_signed())
}

/// The total order of floats, in which NaN is greatest.
fn of_float_bits(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{Date32Array, Float32Array, Float64Array, UInt64Array};

    use super::*;

    #[test]
    fn ranks_rise_with_their_values_up_to_each_types_limits() {
        let floats = [f64::NEG_INFINITY, -1.5, 0.0, 1e-30, f64::INFINITY, f64::NAN];
        let rising: [ArrayRef; 4] = [
            Arc::new(Float64Array::from(floats.to_vec())),
            Arc::new(Float32Array::from(floats.map(|v| v as f32).to_vec())),
            Arc::new(UInt64Array::from(vec![0, 1 << 62, 1 << 63, u64::MAX])),
            Arc::new(Date32Array::from(vec![7, i32::MIN, -1, i32::MAX]).slice(1, 3)),
        ];
        for values in rising {
            assert!(ranks_of(&values).unwrap().is_sorted_by(|a, b| a < b), "{values:?}");
        }
        let zeros = ranks_of(&(Arc::new(Float64Array::from(vec![-0.0, 0.0])) as _)).unwrap();
        assert_eq!(zeros[0], zeros[1]);
    }
}
