//! A tool's arguments: one declaration gives both the schema and the check.
//!
//! Schemas are plain enough for the strictest clients: no references, unions or formats. Models often send a number or
//! a list as a string, so a value is converted to its declared type where that has only one meaning.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::{ApiError, ApiResult};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    /// Text that must arrive as text: a client that parsed it has lost its exact bytes.
    Content,
    Choice(&'static [&'static str]),
    /// Zero or more. `control` knows the limits.
    Integer,
    Boolean,
    TextList,
    TextMap,
    Object(&'static [Parameter]),
}

#[derive(Clone, Copy)]
pub(super) struct Parameter {
    name: &'static str,
    kind: Kind,
    is_required: bool,
    description: &'static str,
}

pub(super) const fn required(name: &'static str, kind: Kind, description: &'static str) -> Parameter {
    Parameter { name, kind, is_required: true, description }
}

pub(super) const fn optional(name: &'static str, kind: Kind, description: &'static str) -> Parameter {
    Parameter { name, kind, is_required: false, description }
}

pub(super) fn schema(parameters: &[Parameter]) -> Map<String, Value> {
    let properties = parameters.iter().map(|parameter| {
        let mut property = parameter.kind.schema();
        property["description"] = parameter.description.into();
        (parameter.name.to_owned(), property)
    });
    let required: Vec<_> = parameters.iter().filter(|it| it.is_required).map(|it| it.name).collect();
    let mut schema = Map::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), Value::Object(properties.collect()));
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema.insert("additionalProperties".into(), false.into());
    schema
}

impl Kind {
    fn schema(self) -> Value {
        match self {
            Self::Text | Self::Content => json!({"type": "string"}),
            Self::Choice(choices) => json!({"type": "string", "enum": choices}),
            Self::Integer => json!({"type": "integer"}),
            Self::Boolean => json!({"type": "boolean"}),
            Self::TextList => json!({"type": "array", "items": {"type": "string"}}),
            Self::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}}),
            Self::Object(parameters) => schema(parameters).into(),
        }
    }

    fn convert(self, value: Value) -> Result<Value, String> {
        let value = match (self, value) {
            (Self::Text | Self::Content | Self::Choice(_), value) => value,
            (Self::Boolean, Value::String(text)) => text.trim().to_ascii_lowercase().parse::<bool>().ok().into(),
            (_, Value::String(text)) => serde_json::from_str(&text).unwrap_or_default(),
            (_, value) => value,
        };
        let converted = match (self, value) {
            (Self::Object(parameters), Value::Object(fields)) => return check(parameters, fields).map(Value::Object),
            (Self::Text, value) => text(value),
            (Self::Content, value @ Value::String(_)) | (Self::Boolean, value @ Value::Bool(_)) => Some(value),
            (Self::Choice(choices), Value::String(text)) => {
                let text = text.trim().replace('-', "");
                choices.iter().find(|choice| choice.eq_ignore_ascii_case(&text)).map(|&choice| choice.into())
            }
            (Self::Integer, Value::Number(number)) => {
                let whole = number.as_f64().filter(|float| float.fract() == 0.0 && *float >= 0.0);
                number.as_u64().or(whole.map(|float| float as u64)).map(Value::from)
            }
            (Self::TextList, Value::Array(items)) => items.into_iter().map(text).collect(),
            (Self::TextMap, Value::Object(fields)) => {
                fields.into_iter().map(|(name, value)| Some((name, text(value)?))).collect()
            }
            _ => None,
        };
        converted.ok_or_else(|| format!("expected {}", self.describe()))
    }

    fn describe(self) -> String {
        match self {
            Self::Text => "a string".into(),
            Self::Content => "a string; to write JSON, send it as text".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Integer => "a whole number, 0 or more".into(),
            Self::Boolean => "true or false".into(),
            Self::TextList => r#"an array of strings, such as ["ls", "-l"]"#.into(),
            Self::TextMap => r#"an object of strings, such as {"NAME": "value"}"#.into(),
            Self::Object(_) => "an object".into(),
        }
    }
}

fn text(value: Value) -> Option<Value> {
    match value {
        Value::String(_) => Some(value),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// A null, or an optional argument that is empty, counts as left out, as clients that send every argument mean it.
fn check(parameters: &[Parameter], given: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let mut checked = Map::new();
    for (name, value) in given {
        let Some(parameter) = parameters.iter().find(|parameter| parameter.name == name) else {
            let valid: Vec<_> = parameters.iter().map(|parameter| parameter.name).collect();
            let valid = if valid.is_empty() { "none".to_owned() } else { valid.join(", ") };
            return Err(format!("{name:.100}: there is no such argument; the valid ones are: {valid}"));
        };
        let is_left_out = |value: &Value| value.is_null() || (!parameter.is_required && is_empty(value));
        if !is_left_out(&value) {
            let value = parameter.kind.convert(value).map_err(|problem| format!("{name}: {problem}"))?;
            // Again, because the text `[]` is empty only once it is converted.
            if !is_left_out(&value) {
                checked.insert(name, value);
            }
        }
    }
    match parameters.iter().find(|parameter| parameter.is_required && !checked.contains_key(parameter.name)) {
        Some(missing) => Err(format!("{}: required, as {}", missing.name, missing.kind.describe())),
        None => Ok(checked),
    }
}

/// Arguments that have their declared types. A tool takes some out by name; the rest are the fields of a REST request.
pub(super) struct Arguments(Map<String, Value>);

impl Arguments {
    pub(super) fn check(parameters: &[Parameter], given: Map<String, Value>) -> ApiResult<Self> {
        check(parameters, given).map(Self).map_err(ApiError::invalid)
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> ApiResult<T> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| ApiError::invalid(format!("{name}: {error}")))
    }

    pub(super) fn into_request<T: DeserializeOwned>(self) -> ApiResult<T> {
        serde_path_to_error::deserialize(Value::Object(self.0)).map_err(|error| ApiError::invalid(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARAMETERS: &[Parameter] = &[
        optional("text", Kind::Text, ""),
        optional("content", Kind::Content, ""),
        optional("choice", Kind::Choice(&["utf8", "base64"]), ""),
        optional("number", Kind::Integer, ""),
        optional("flag", Kind::Boolean, ""),
        optional("list", Kind::TextList, ""),
        optional("map", Kind::TextMap, ""),
        optional("inner", Kind::Object(&[required("flag", Kind::Boolean, "")]), ""),
    ];

    fn checked(name: &str, value: Value) -> Result<Value, String> {
        check(PARAMETERS, Map::from_iter([(name.to_owned(), value)])).map(|mut it| it.remove(name).unwrap_or_default())
    }

    #[test]
    fn a_value_is_converted_to_its_declared_type_and_no_other() {
        for (name, given, expected) in [
            ("text", json!(755), json!("755")),
            ("text", json!("[1]"), json!("[1]")),
            ("content", json!(r#"{"a": 1.0}"#), json!(r#"{"a": 1.0}"#)),
            ("choice", json!("UTF-8"), json!("utf8")),
            ("number", json!(" 80 "), json!(80)),
            ("number", json!(80.0), json!(80)),
            ("number", json!(null), json!(null)),
            ("flag", json!("False"), json!(false)),
            ("list", json!(r#"["sleep", 1]"#), json!(["sleep", "1"])),
            ("map", json!(r#"{"PORT": 80}"#), json!({"PORT": "80"})),
            ("inner", json!(r#"{"flag": "true"}"#), json!({"flag": true})),
        ] {
            assert_eq!(checked(name, given), Ok(expected), "{name}");
        }
    }

    #[test]
    fn a_value_with_no_single_meaning_is_refused_by_name() {
        for (name, given) in [
            ("content", json!({"a": 1})),
            ("content", json!(1)),
            ("choice", json!("hex")),
            ("number", json!(1.5)),
            ("number", json!("-1")),
            ("flag", json!("maybe")),
            ("list", json!("ls -l")),
            ("list", json!([["ls"]])),
            ("map", json!({"A": null})),
            ("inner", json!({"flag": null})),
            ("unheard_of", json!(1)),
        ] {
            assert!(checked(name, given).unwrap_err().starts_with(&format!("{name}: ")), "{name}");
        }
    }
}
