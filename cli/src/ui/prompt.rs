//! Questions to the user.

use std::io::{self, Write};

use rustix::termios::{self, LocalModes, OptionalActions};

use super::Ui;
use crate::failure::{Result, failed};
use crate::flags::Switch;
use crate::render::BOLD;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    Shown,
    Hidden,
}

impl Ui {
    pub fn may_ask(&self) -> bool {
        self.may_ask
    }

    /// Only `yes` agrees. `flag` is the one that would have spared the question.
    pub async fn confirm(&self, question: &str, explanation: &str, flag: Switch) -> Result<bool> {
        if !self.may_ask {
            let detail = format!("Input is disabled, and this needs an answer: {question}");
            return Err(failed("Cannot ask for approval", detail).hint(format!("{} asks nobody", *flag)));
        }
        let explanation = format!("{explanation}\nOnly 'yes' will be accepted to confirm.");
        Ok(self.ask(question, &explanation, Echo::Shown).await?.is_some_and(|answer| answer.trim() == "yes"))
    }

    /// Gives the user's answer, or none at the end of the input. The caller has checked `may_ask`.
    pub async fn ask(&self, question: &str, explanation: &str, echo: Echo) -> Result<Option<String>> {
        let explanation: String = explanation.lines().map(|line| format!("  {line}\n")).collect();
        let question = self.colour.paint(BOLD, question);
        let request = self.colour.paint(BOLD, "Enter a value:");
        let gap = if explanation.is_empty() { "" } else { "\n" };
        self.prompt(&format!("\n{question}\n{explanation}{gap}  {request} "))?;
        let answer = read_line(self, echo).await;
        self.prompt("\n")?;
        answer
    }

    fn prompt(&self, text: &str) -> Result {
        if self.asks_on_stderr {
            self.write(|_| self.stderr.lock().write_all(text.as_bytes()))
        } else {
            self.print(text)
        }
    }
}

async fn read_line(ui: &Ui, echo: Echo) -> Result<Option<String>> {
    let usual =
        (echo == Echo::Hidden && ui.stdin.is_terminal()).then(|| termios::tcgetattr(io::stdin()).ok()).flatten();
    let set = |settings| termios::tcsetattr(io::stdin(), OptionalActions::Now, &settings);
    if let Some(mut quiet) = usual.clone() {
        quiet.local_modes.remove(LocalModes::ECHO);
        set(quiet).map_err(|error| failed("Cannot hide the answer", error.to_string()))?;
    }
    // Not `spawn_blocking`: the runtime would wait for a line that an interrupted user never types.
    let (sender, line) = tokio::sync::oneshot::channel();
    let stdin = ui.stdin.clone();
    std::thread::spawn(move || sender.send(stdin.next_line()));
    let line = ui.signals.unless_interrupted(line).await;
    usual.map(set);
    let line = line.ok_or_else(|| failed("Interrupted", "Nothing more was changed."))?.unwrap_or_default();
    line.transpose().map_err(|error| failed("Cannot read the answer", error.to_string()))
}
