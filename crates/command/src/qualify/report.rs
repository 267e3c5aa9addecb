//! The report, in Markdown and in JSON. Both are rewritten at each step, so that they outlast a machine that freezes.

use super::censor::Censor;
use crate::watch::Outcome;
use anyhow::{Context, Result};
use ggml_sycl_diagnosis::DeviceReport;
use serde::Serialize;
use serde_json::Value;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The library goes on after these, with right results and less speed, so no comparison of results would notice.
const FAULTS_WORKED_AROUND: [&str; 2] = [" computes wrongly", "the matrix units are turned off"];
const MOST_LIBRARY_MESSAGES: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Unfinished,
    Passed,
    Failed,
    LeftOut,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub outcome: State,
    pub verdict: Vec<String>,
    /// The system, as pairs of a name and a text.
    pub machine: serde_json::Map<String, Value>,
    pub devices: Vec<DeviceReport>,
    pub steps: Vec<Step>,
}

#[derive(Default, Serialize)]
pub struct Step {
    pub title: String,
    pub outcome: State,
    /// Why it failed, or was left out. Of several causes, the first.
    pub cause: Option<String>,
    /// Its lines of the verdict.
    pub findings: Vec<String>,
    pub notes: Vec<String>,
    pub tables: Vec<Table>,
    pub quotes: Vec<Quote>,
    pub library_messages: Vec<String>,
}

#[derive(Serialize)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

#[derive(Serialize)]
pub struct Quote {
    lead: String,
    text: String,
}

/// To three digits, or whole if it has more.
pub fn rounded(number: f64) -> Value {
    let decimals = (2.0 - number.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{number:.decimals$}").parse().unwrap_or(Value::Null)
}

impl State {
    fn in_markdown(self) -> &'static str {
        match self {
            Self::Unfinished => "**did not finish**",
            Self::Passed => "passed",
            Self::Failed => "**FAILED**",
            Self::LeftOut => "left out",
        }
    }
}

impl Step {
    pub fn fail(&mut self, cause: impl Into<String>) {
        if self.outcome != State::Failed {
            (self.outcome, self.cause) = (State::Failed, Some(cause.into()));
        }
    }

    pub fn leave_out(&mut self, cause: impl Into<String>) {
        if self.outcome != State::Failed {
            (self.outcome, self.cause) = (State::LeftOut, Some(cause.into()));
        }
    }

    pub fn add_table(&mut self, columns: &[&str], rows: Vec<Vec<Value>>) {
        self.tables.push(Table { columns: columns.iter().map(ToString::to_string).collect(), rows });
    }

    pub fn quote(&mut self, lead: impl Into<String>, text: String) {
        self.quotes.push(Quote { lead: lead.into(), text });
    }

    /// Keeps what the library has said in a run, and fails if that was a fault.
    pub fn heed(&mut self, outcome: &Outcome) {
        for message in outcome.library_messages() {
            if FAULTS_WORKED_AROUND.iter().any(|fault| message.contains(fault)) {
                self.fail(message);
            }
            let kept = &mut self.library_messages;
            if kept.len() < MOST_LIBRARY_MESSAGES && !kept.iter().any(|known| known == message) {
                kept.push(message.into());
            }
        }
    }

    /// Of the parts that come from other programs.
    pub fn censor(&mut self, censor: &Censor) {
        let quoted = self.quotes.iter_mut().map(|quote| &mut quote.text);
        for text in self.cause.iter_mut().chain(quoted).chain(&mut self.library_messages) {
            *text = censor.apply(text);
        }
    }

    fn in_markdown(&self) -> Vec<String> {
        let block = |lead: &str, text: &str| format!("{lead}\n\n```text\n{text}\n```");
        let mut parts = vec![format!("## {}", self.title)];
        parts.extend(self.cause.iter().map(|cause| format!("Cause: {cause}")));
        parts.extend(self.notes.iter().cloned());
        parts.extend(self.tables.iter().map(|table| markdown_table(&table.columns, table.rows.clone())));
        parts.extend(self.quotes.iter().map(|quote| block(&quote.lead, &quote.text)));
        if !self.library_messages.is_empty() {
            parts.push(block("The library said:", &self.library_messages.join("\n")));
        }
        parts
    }
}

fn markdown_table(columns: &[impl ToString], rows: impl IntoIterator<Item = Vec<Value>>) -> String {
    let cell = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace('|', "\\|").replace('\n', " "),
        other => other.to_string(),
    };
    let heading = [columns.iter().map(ToString::to_string).collect(), vec!["---".into(); columns.len()]];
    let lines = heading.into_iter().chain(rows.into_iter().map(|row| row.into_iter().map(cell).collect()));
    lines.map(|cells: Vec<String>| format!("| {} |", cells.join(" | "))).collect::<Vec<_>>().join("\n")
}

impl Report {
    fn in_markdown(&self) -> String {
        let mut parts = vec![format!("# libggml-sycl qualification: {}", self.outcome.in_markdown())];
        parts.extend(self.verdict.iter().cloned());
        let outcomes = self.steps.iter().map(|step| vec![step.title.clone().into(), step.outcome.in_markdown().into()]);
        parts.push(markdown_table(&["Step", "Outcome"], outcomes));
        let facts = self.machine.iter().map(|(name, text)| vec![name.clone().into(), text.clone()]);
        parts.push(markdown_table(&["This run", ""], facts));
        parts.extend(self.steps.iter().flat_map(Step::in_markdown));
        for DeviceReport { name, profile, .. } in &self.devices {
            parts.push(format!("## The library's numbers for {name}\n\n```text\n{profile}\n```"));
        }
        parts.join("\n\n") + "\n"
    }

    pub fn write(&self, markdown: &Path) -> Result<()> {
        replace(markdown, &self.in_markdown())?;
        replace(&json_beside(markdown), &(serde_json::to_string_pretty(self)? + "\n"))
    }
}

pub fn json_beside(markdown: &Path) -> PathBuf {
    markdown.with_extension("json")
}

/// At any moment the disk has the whole of the old text or of the new.
fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        // Renaming over a link or a device would take its place.
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Ok(fs::write(path, text)?);
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(&folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        // Not every file system can do this for a folder.
        File::open(folder).and_then(|folder| folder.sync_all()).ok();
        Ok(())
    };
    write().with_context(|| format!("{} cannot be written; choose another --output", path.display()))
}
