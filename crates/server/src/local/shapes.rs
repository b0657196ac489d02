//! The bodies that initialize `canvas` and `google_cloud`, as tables of Klavis's fields.

use serde_json::{Map, Value};

use self::Shape::{Boolean, Integer, Labels, List, Number, Object, Text};
use super::validation::{Field, Violations};

/// A name that ends in `!` is required.
pub(super) type Members = &'static [(&'static str, Shape)];

pub(super) enum Shape {
    Text,
    Boolean,
    Integer,
    Number,
    /// An object of strings.
    Labels,
    Object(Members),
    List(&'static Shape),
}

const ANY_OBJECT: Shape = Object(&[]);

pub(super) const CANVAS: Members = &[("courses", List(&Object(COURSE)))];
const COURSE: Members = &[
    ("name!", Text),
    ("course_code!", Text),
    ("published", Boolean),
    ("assignments", List(&Object(ASSIGNMENT))),
    ("quizzes", List(&Object(QUIZ))),
    ("enrollments", List(&Object(&[("user_email!", Text), ("role", Text)]))),
    ("announcements", List(&ANY_OBJECT)),
];
const ASSIGNMENT: Members = &[
    ("name!", Text),
    ("description", Text),
    ("points_possible", Number),
    ("due_at", Text),
    ("submission_types", List(&Text)),
    ("published", Boolean),
];
const QUIZ: Members = &[
    ("title!", Text),
    ("description", Text),
    ("quiz_type", Text),
    ("time_limit", Integer),
    ("published", Boolean),
    ("due_at", Text),
    ("questions", List(&Object(QUESTION))),
];
const QUESTION: Members = &[
    ("question_name", Text),
    ("question_text!", Text),
    ("question_type", Text),
    ("points_possible", Number),
    ("answers", List(&ANY_OBJECT)),
];

pub(super) const GOOGLE_CLOUD: Members = &[
    ("datasets", List(&Object(&[("id!", Text), ("description", Text), ("location", Text)]))),
    ("tables", List(&Object(TABLE))),
    ("buckets", List(&Object(BUCKET))),
    ("objects", List(&Object(&[("bucket!", Text), ("name!", Text), ("content_type", Text), ("content", Text)]))),
    ("log_entries", List(&Object(LOG_ENTRY))),
    ("log_sinks", List(&Object(&[("name!", Text), ("filter", Text), ("description", Text)]))),
    ("log_buckets", List(&Object(LOG_BUCKET))),
    ("instances", List(&Object(INSTANCE))),
];
const TABLE: Members =
    &[("dataset_id!", Text), ("id!", Text), ("description", Text), ("fields", List(&Object(COLUMN)))];
/// BigQuery itself checks the columns within a record.
const COLUMN: Members =
    &[("name!", Text), ("type!", Text), ("mode", Text), ("description", Text), ("fields", List(&ANY_OBJECT))];
const BUCKET: Members = &[
    ("name!", Text),
    ("location", Text),
    ("storage_class", Text),
    ("versioning_enabled", Boolean),
    ("lifecycle_rules", List(&Object(LIFECYCLE_RULE))),
];
const LIFECYCLE_RULE: Members = &[
    ("action!", Text),
    ("action_storage_class", Text),
    ("age_days", Integer),
    ("created_before", Text),
    ("is_live", Boolean),
    ("num_newer_versions", Integer),
];
const LOG_ENTRY: Members = &[
    ("log_name!", Text),
    ("message", Text),
    ("json_data", ANY_OBJECT),
    ("severity", Text),
    ("timestamp", Text),
    ("resource_type", Text),
    ("resource_labels", Labels),
];
const LOG_BUCKET: Members = &[("name!", Text), ("location", Text), ("retention_days", Integer), ("description", Text)];
const INSTANCE: Members = &[
    ("name!", Text),
    ("zone!", Text),
    ("machine_type", Text),
    ("status", Text),
    ("description", Text),
    ("labels", Labels),
];

/// The body with the listed fields in their types, and without those that are null. It may be left out.
pub(super) fn check_body(body: &Value, members: Members) -> Result<Value, Violations> {
    let mut violations = Violations::default();
    let checked = check(&Field::root("body", body), &Object(members), &mut violations);
    violations.or_ok(checked.unwrap_or(Value::Object(Map::new())))
}

fn check(field: &Field<'_>, shape: &Shape, violations: &mut Violations) -> Option<Value> {
    match shape {
        Text => field.string(violations).map(Into::into),
        Boolean => field.boolean(violations).map(Into::into),
        Integer => field.integer(violations, 0..=u32::MAX.into()).map(Into::into),
        Number => field.number(violations).map(Into::into),
        List(item) => {
            let items = field.items(violations)?.into_iter();
            Some(items.filter_map(|field| check(&field.required(violations), item, violations)).collect())
        }
        Labels => {
            let labels = field.members(violations)?.into_iter();
            Some(labels.filter_map(|(name, field)| Some((name, field.string(violations)?))).collect())
        }
        Object(members) => {
            field.members(violations)?;
            // Fields that are not listed pass as they are: the guest knows more of them than Klavis does.
            let mut object = field.value()?.as_object()?.clone();
            for (listed, shape) in *members {
                let name = listed.trim_end_matches('!');
                let member = if name == *listed { field.member(name) } else { field.member(name).required(violations) };
                match check(&member, shape, violations) {
                    Some(value) => object.insert(name.into(), value),
                    None => object.remove(name),
                };
            }
            Some(object.into())
        }
    }
}
