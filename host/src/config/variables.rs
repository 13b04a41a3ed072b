//! `${VAR}` and `${VAR:-default}` in a config's strings.

use super::document::Environment;

#[derive(Debug, thiserror::Error)]
pub(super) enum VariableError {
    #[error("the environment variable {0} is not set")]
    Unset(String),
    #[error("`${{` must be followed by a variable's name and `}}`")]
    Malformed,
}

impl VariableError {
    pub fn hint(&self) -> String {
        match self {
            Self::Unset(name) => format!("set it, or give a default: ${{{name}:-default}}"),
            Self::Malformed => "write `$${` for a literal `${`".to_owned(),
        }
    }
}

/// A variable's value is taken as it is, and never expanded again. `used` is told each name and value.
pub(super) fn expand(
    text: &str,
    environment: Environment<'_>,
    mut used: impl FnMut(&str, &str),
) -> Result<String, VariableError> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(VariableError::Malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(VariableError::Malformed);
        }
        let value = environment(name).filter(|value| !value.is_empty() || default.is_none());
        let value =
            value.as_deref().or(default).ok_or_else(|| VariableError::Unset(name.to_owned()))?;
        used(name, value);
        expanded += value;
        rest = after;
    }
    Ok(expanded + rest)
}
