//! Looks through JSON before it is built: for its size, and for names that an object has twice.
//!
//! Ignition adds up the two values of a repeated name. Our parser would keep the last, and lose the rest unseen.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{Fault, Result, shown};

/// A value takes many times its text in memory. A bootstrap config has about two thousand.
const MAX_VALUES: usize = 500_000;

/// Text that is not JSON passes, for its parser to describe.
pub fn survey(text: &str) -> Result<()> {
    match (&mut Survey { values: 0 }).deserialize(&mut serde_json::Deserializer::from_str(text)) {
        Err(error) if error.is_data() => Err(Fault::new("", error)),
        _ => Ok(()),
    }
}

struct Survey {
    values: usize,
}

impl<'de> DeserializeSeed<'de> for &mut Survey {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Error::custom(format!("it has more than {MAX_VALUES} values")));
        }
        parser.deserialize_any(self)
    }
}

macro_rules! pass_scalars {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Survey {
    type Value = ();

    pass_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut names = HashSet::new();
        while let Some(name) = fields.next_key::<String>()? {
            if let Some(name) = names.replace(name) {
                return Err(Error::custom(format!("an object has \"{}\" twice; join the two", shown(&name))));
            }
            fields.next_value_seed(&mut *self)?;
        }
        Ok(())
    }
}
