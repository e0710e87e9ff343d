//! The flags for a model as the user gave them, to repeat in another command.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::cli::model::ModelFlags;
use crate::import::option;

/// Each with its value, as a POSIX shell takes it. It adds no flag of its own to a command.
pub struct Spelling(pub Vec<String>);

impl FromArgMatches for Spelling {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Vec::new();
        for argument in ModelFlags::augment_args(Command::new("")).get_arguments() {
            let id = argument.get_id().as_str();
            let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
            let Some(long) = argument.get_long().filter(|long| is_given && !long.starts_with("dump")) else { continue };
            if argument.get_action().takes_values() {
                flags.extend(matches.get_raw(id).into_iter().flatten().map(|value| option(long, value)));
            } else {
                flags.push(format!("--{long}"));
            }
        }
        Ok(Self(flags))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|spelling| *self = spelling)
    }
}

impl Args for Spelling {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
