//! Reads the fields of a request as Pydantic would, and collects every violation for one 422.

use std::fmt;
use std::ops::RangeInclusive;

use sandlot_api::local::Violation;
use serde_json::Value;

const MAX_VIOLATIONS: usize = 100;
/// A longer input is not echoed.
const MAX_INPUT_BYTES: usize = 4096;

/// What is wrong with a request.
#[derive(Debug, Default)]
pub struct Violations(pub Vec<Violation>);

impl Violations {
    pub fn or_ok<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

/// For a door that has no 422.
impl fmt::Display for Violations {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|violation| {
            let field = violation.loc.iter().rev().find_map(Value::as_str).unwrap_or_default();
            format!("{field} {}: {}", violation.input, violation.msg)
        });
        formatter.write_str(&lines.collect::<Vec<_>>().join("; "))
    }
}

/// A place in a request. Its readers give `None` for an absent or null value, and for a violation, which they record.
#[derive(Clone)]
pub struct Field<'a> {
    place: Vec<Value>,
    parent: &'a Value,
    value: Option<&'a Value>,
}

impl<'a> Field<'a> {
    /// `source` is `body` or `query`.
    pub fn root(source: &str, value: &'a Value) -> Self {
        Self { place: vec![source.into()], parent: value, value: Some(value) }
    }

    pub fn member(&self, name: &str) -> Self {
        self.child(name.into(), self.value.and_then(|value| value.get(name)))
    }

    fn child(&self, step: Value, value: Option<&'a Value>) -> Self {
        let place = self.place.iter().cloned().chain([step]).collect();
        Self { place, parent: self.value.unwrap_or(self.parent), value }
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_none()
    }

    pub fn value(&self) -> Option<&'a Value> {
        self.value.filter(|value| !value.is_null())
    }

    pub fn reject<T>(&self, violations: &mut Violations, kind: &str, message: impl Into<String>) -> Option<T> {
        if violations.0.len() < MAX_VIOLATIONS {
            let input =
                Some(self.value.unwrap_or(self.parent)).filter(|input| input.to_string().len() <= MAX_INPUT_BYTES);
            let input = input.cloned().unwrap_or_default();
            violations.0.push(Violation { kind: kind.into(), loc: self.place.clone(), msg: message.into(), input });
        }
        None
    }

    /// Records the error of a value that the feature's own type has checked.
    pub fn accept<T>(&self, violations: &mut Violations, parsed: sandlot_control::Result<T>) -> Option<T> {
        parsed.map_or_else(
            |error| self.reject(violations, "value_error", format!("Value error, {}", error.message())),
            Some,
        )
    }

    pub fn required(self, violations: &mut Violations) -> Self {
        if self.value().is_none() {
            self.reject::<()>(violations, "missing", "Field required");
        }
        self
    }

    pub fn members(&self, violations: &mut Violations) -> Option<Vec<(&'a str, Self)>> {
        let Value::Object(members) = self.value()? else {
            return self.reject(violations, "dict_type", "Input should be a valid dictionary");
        };
        Some(members.keys().map(|name| (name.as_str(), self.member(name))).collect())
    }

    /// Itself, if it is an object; one that is missing is a violation too.
    pub fn object(self, violations: &mut Violations) -> Option<Self> {
        let this = self.required(violations);
        this.members(violations).map(|_| this)
    }

    pub fn items(&self, violations: &mut Violations) -> Option<Vec<Self>> {
        let Value::Array(items) = self.value()? else {
            return self.reject(violations, "list_type", "Input should be a valid list");
        };
        Some(items.iter().enumerate().map(|(index, item)| self.child(index.into(), Some(item))).collect())
    }

    pub fn string(&self, violations: &mut Violations) -> Option<&'a str> {
        self.value()?.as_str().or_else(|| self.reject(violations, "string_type", "Input should be a valid string"))
    }

    pub fn choice(&self, violations: &mut Violations, choices: &[&str]) -> Option<&'a str> {
        self.value()?.as_str().filter(|text| choices.contains(text)).or_else(|| self.reject_choice(violations, choices))
    }

    pub fn reject_choice<T>(&self, violations: &mut Violations, choices: &[&str]) -> Option<T> {
        let listed = choices.iter().map(|choice| format!("'{choice}'")).collect::<Vec<_>>().join(", ");
        let listed = listed.rsplit_once(", ").map_or(listed.clone(), |(most, last)| format!("{most} or {last}"));
        self.reject(violations, "enum", format!("Input should be {listed}"))
    }

    pub fn integer(&self, violations: &mut Violations, range: RangeInclusive<u64>) -> Option<u64> {
        let number = match self.value()? {
            Value::Number(number) => number.as_f64()?,
            Value::String(text) => {
                text.trim().parse().ok().filter(|number: &f64| number.fract() == 0.0).or_else(|| {
                    self.reject(
                        violations,
                        "int_parsing",
                        "Input should be a valid integer, unable to parse string as an integer",
                    )
                })?
            }
            _ => return self.reject(violations, "int_type", "Input should be a valid integer"),
        };
        let (least, most) = range.into_inner();
        if number.fract() != 0.0 {
            self.reject(
                violations,
                "int_from_float",
                "Input should be a valid integer, got a number with a fractional part",
            )
        } else if number < least as f64 {
            self.reject(violations, "greater_than_equal", format!("Input should be greater than or equal to {least}"))
        } else if number > most as f64 {
            self.reject(violations, "less_than_equal", format!("Input should be less than or equal to {most}"))
        } else {
            Some(number as u64)
        }
    }

    pub fn number(&self, violations: &mut Violations) -> Option<f64> {
        let value = self.value()?;
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite());
        number.or_else(|| self.reject(violations, "float_parsing", "Input should be a valid number"))
    }

    pub fn boolean(&self, violations: &mut Violations) -> Option<bool> {
        let value = self.value()?;
        match value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase).as_str() {
            "true" | "1" | "yes" | "on" | "t" | "y" => Some(true),
            "false" | "0" | "no" | "off" | "f" | "n" => Some(false),
            _ => self.reject(violations, "bool_parsing", "Input should be a valid boolean, unable to interpret input"),
        }
    }
}
