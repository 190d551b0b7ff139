//! Lets a key set's bounds travel between processes, in DataFusion's encoding of values.

use datafusion::common::ScalarValue;
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::KeyValues;

#[derive(Serialize, Deserialize)]
enum Encoded {
    Unordered,
    Between { min: Vec<u8>, max: Vec<u8> },
    OneOf(Vec<Vec<u8>>),
}

impl Serialize for KeyValues {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let encode = |value: &ScalarValue| {
            let value = protobuf::ScalarValue::try_from(value).map_err(ser::Error::custom)?;
            Ok::<_, S::Error>(value.encode_to_vec())
        };
        match self {
            Self::Unordered => Encoded::Unordered,
            Self::Between { min, max } => Encoded::Between { min: encode(min)?, max: encode(max)? },
            Self::OneOf(all) => Encoded::OneOf(all.iter().map(encode).collect::<Result<_, _>>()?),
        }
        .serialize(to)
    }
}

impl<'de> Deserialize<'de> for KeyValues {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let decode = |bytes: Vec<u8>| -> Result<_, D::Error> {
            let value = protobuf::ScalarValue::decode(&bytes[..]).map_err(de::Error::custom)?;
            ScalarValue::try_from(&value).map_err(de::Error::custom)
        };
        Ok(match Encoded::deserialize(from)? {
            Encoded::Unordered => Self::Unordered,
            Encoded::Between { min, max } => Self::Between { min: decode(min)?, max: decode(max)? },
            Encoded::OneOf(all) => {
                Self::OneOf(all.into_iter().map(decode).collect::<Result<_, _>>()?)
            }
        })
    }
}
