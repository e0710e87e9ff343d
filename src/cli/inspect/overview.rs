//! What `inspect` says of any model, whether or not it compiles: what its file declares, and how to compile it.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use castnet::{DeclaredTensor, Dimension, ImportError, ModelFile};
use serde_json::{Value, json};

use crate::cli::text;
use crate::import::{Failure, Need, Operator, Outline, Proposal, quoted};

/// Old files list every weight as an optional input.
const MOST_OPTIONAL: usize = 8;

pub struct Overview {
    inputs: Vec<(Need, DeclaredTensor)>,
    outputs: Vec<DeclaredTensor>,
    pub signatures: Vec<String>,
    outline: Outline,
    command: Option<String>,
    /// Why there is no command, or why it leaves out a part of the model.
    problem: Option<String>,
    /// What else to know before pasting the command.
    notes: Vec<String>,
}

impl Overview {
    /// For a model that compiles with these `flags`.
    pub fn new(file: &ModelFile, path: &Path, flags: &[String]) -> Self {
        let start = if path.as_os_str().as_encoded_bytes().starts_with(b"-") { "./" } else { "" };
        let flags: String = flags.iter().map(|flag| format!(" {flag}")).collect();
        Self {
            inputs: file.interface(),
            outputs: file.outputs().to_vec(),
            signatures: file.signatures(),
            outline: file.outline(),
            command: Some(format!("castnet compile {start}{}{flags} -o model.o", quoted(path))),
            problem: None,
            notes: Vec::new(),
        }
    }

    /// For a model that cannot be imported with these `flags` alone.
    pub fn proposing(file: &ModelFile, path: &Path, flags: &[String]) -> Self {
        let Proposal { flags: more, has_sizes, cut } = match file.propose() {
            Ok(proposal) => proposal,
            Err(Failure { error, flags, .. }) => {
                let is_guess = !flags.is_empty() && matches!(error, ImportError::Model(_));
                let tried = if is_guess { format!("with {}: ", flags.join(" ")) } else { String::new() };
                return Self::refused(file, path, format!("{tried}{error}"));
            }
        };
        let mut overview = Self::new(file, path, &[flags, &more].concat());
        if has_sizes {
            overview.notes.push(
                "The sizes in it are guesses. Memory is set aside for the greatest, so give your own.".to_owned(),
            );
        }
        if let Some((head, error)) = cut {
            overview.notes.push(format!("That cuts off {}.", head.tail()));
            overview.problem = Some(error.to_string());
        }
        overview
    }

    /// For a model that no command compiles.
    pub fn refused(file: &ModelFile, path: &Path, problem: String) -> Self {
        Self { command: None, problem: Some(problem), ..Self::new(file, path, &[]) }
    }

    /// Whether the inputs say something that those of compiled code do not.
    pub fn has_choices(&self) -> bool {
        let is_open = |shape: &Vec<Dimension>| shape.iter().any(Dimension::is_open);
        self.inputs.iter().any(|(need, input)| *need == Need::Optional || input.shape.as_ref().is_none_or(is_open))
    }

    pub fn write_interface(&self, out: &mut String) -> Result<()> {
        let mut optional = 0;
        let inputs = self.inputs.iter().filter(|(need, _)| {
            optional += usize::from(*need == Need::Optional);
            *need != Need::Optional || optional <= MOST_OPTIONAL
        });
        let tensors =
            inputs.map(|(need, input)| (kind(*need), input)).chain(self.outputs.iter().map(|each| ("output", each)));
        let rows = tensors.map(|(kind, tensor)| [kind.to_owned(), self.type_of(tensor), tensor.name.clone()]);
        *out += &text::table(["declared", "type", "name"], rows);
        if optional > MOST_OPTIONAL {
            writeln!(out, "--json lists all {optional} optional inputs")?;
        }
        Ok(())
    }

    fn element_of(&self, tensor: &DeclaredTensor) -> Option<String> {
        tensor.element.map(|element| element.to_string()).or(self.outline.foreign_types.get(&tensor.name).cloned())
    }

    fn type_of(&self, tensor: &DeclaredTensor) -> String {
        let element = self.element_of(tensor);
        match (&tensor.shape, element) {
            (Some(shape), element) => {
                let axes: Vec<String> = shape.iter().map(|axis| text::short(&axis.to_string())).collect();
                format!("{}[{}]", element.as_deref().unwrap_or("?"), axes.join(", "))
            }
            (None, Some(element)) if tensor.element.is_some() => format!("{element} of unknown rank"),
            (None, element) => element.unwrap_or("?".to_owned()),
        }
    }

    /// All but the interface.
    pub fn write_rest(&self, out: &mut String) -> Result<()> {
        writeln!(out)?;
        self.write_operators(out);
        self.write_command(out)
    }

    fn write_operators(&self, out: &mut String) {
        let row = |(Operator { name, lack }, count): (&Operator, usize)| {
            let mark = match lack {
                Some(lack) if lack == name => "unsupported".to_owned(),
                Some(lack) => format!("unsupported: {lack}"),
                None => String::new(),
            };
            [count.to_string(), text::short(name), mark]
        };
        *out += &text::table([">nodes", "operator", ""], self.outline.operators().into_iter().map(row));
    }

    fn write_command(&self, out: &mut String) -> Result<()> {
        if let Some(problem) = &self.problem {
            let heading =
                if self.command.is_some() { "Only a part of it compiles" } else { "There is no command to paste" };
            writeln!(out, "\n{heading}:")?;
            problem.lines().try_for_each(|line| writeln!(out, "  {}", text::printable(line)))?;
        }
        if let Some(command) = &self.command {
            writeln!(out, "\nTo compile it:\n  {}", text::printable(command))?;
        }
        Ok(self.notes.iter().try_for_each(|note| writeln!(out, "{note}"))?)
    }

    /// Adds its keys to an object.
    pub fn add_json(&self, json: &mut Value) {
        let input = |(need, input): &(Need, DeclaredTensor)| self.tensor_json(kind(*need), input);
        let operator = |(Operator { name, lack }, count): (&Operator, usize)| json!({ "name": name, "count": count, "supported": lack.is_none(), "reason": lack });
        json["signatures"] = json!(self.signatures);
        json["inputs"] = self.inputs.iter().map(input).collect();
        json["outputs"] = self.outputs.iter().map(|output| self.tensor_json("output", output)).collect();
        json["operators"] = self.outline.operators().into_iter().map(operator).collect();
        json["command"] = json!(self.command);
        json["problem"] = json!(self.problem);
    }

    fn tensor_json(&self, kind: &str, tensor: &DeclaredTensor) -> Value {
        let axis = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => json!(extent),
            Dimension::Named(symbol) => json!(symbol),
            Dimension::Unnamed => Value::Null,
        };
        let shape = tensor.shape.as_ref().map(|shape| shape.iter().map(axis).collect::<Value>());
        json!({ "name": tensor.name, "kind": kind, "type": self.element_of(tensor), "shape": shape })
    }
}

fn kind(need: Need) -> &'static str {
    match need {
        Need::Required => "input",
        Need::Optional => "optional",
        Need::State => "state",
    }
}
