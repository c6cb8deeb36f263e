//! The parameters `name` and `label`, which select by what the inventory says.

use sensor_core::report::Names;
use serde::Deserialize;

/// `team=trading`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Label {
    name: String,
    value: String,
}

impl TryFrom<String> for Label {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (name, value) = text.split_once('=').ok_or("expected a label like team=trading")?;
        Ok(Label { name: name.to_owned(), value: value.to_owned() })
    }
}

/// Whether one of `parties` has the name, and one has the label. A parameter that is not given
/// selects everything.
pub fn selects<'a>(
    name: &Option<String>,
    label: &Option<Label>,
    parties: impl Iterator<Item = &'a Names> + Clone,
) -> bool {
    let has_label = |it: &Names, label: &Label| it.labels.get(&label.name) == Some(&label.value);
    name.as_ref().is_none_or(|name| parties.clone().any(|it| it.names.contains(name)))
        && label.as_ref().is_none_or(|label| parties.clone().any(|it| has_label(it, label)))
}
