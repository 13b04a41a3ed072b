//! Tips for the slips on the command line that clap's own suggestions miss.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};

pub fn add(mut error: Error, root: &Command) -> Error {
    if let Some(tip) = tip(&error, root) {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn tip(error: &Error, root: &Command) -> Option<String> {
    match error.kind() {
        ErrorKind::UnknownArgument => {
            let word = error.get(ContextKind::InvalidArg)?.to_string();
            word.ends_with(".toml").then(|| "name the config with `-c FILE`".to_owned())
        }
        ErrorKind::InvalidSubcommand => {
            let word = error.get(ContextKind::InvalidSubcommand)?.to_string();
            if word == "init" {
                return Some("`retake demo` writes a config to start from".to_owned());
            }
            if root.find_subcommand(&word).is_some() {
                return Some(format!("did you mean `retake {word}`?"));
            }
            let group = root.get_subcommands().find(|it| it.find_subcommand(&word).is_some())?;
            Some(format!("did you mean `retake {} {word}`?", group.get_name()))
        }
        _ => None,
    }
}
