//! Copies of this program that play one case after another.
//!
//! A command works in its process's current directory, and finds providers through its process's environment. So each
//! thread of the test harness hands its case to a process that plays no other at the same time.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::{env, fmt, fs};

use anyhow::{Context, ensure};
use tempfile::TempDir;

const PLAYER_FLAG: &str = "--play-cases-from-stdin";

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// The case uses the built-in provider alone.
    Nothing,
    RealProviders,
    TestProvider,
}

/// The players that have no case at the moment.
#[derive(Default)]
pub struct Players(Mutex<Vec<Player>>);

struct Player {
    needs: Needs,
    process: Child,
    /// Holds the player's temporary files, so that they go even if it crashes.
    _folder: TempDir,
}

pub fn is_player() -> bool {
    env::args().nth(1).is_some_and(|argument| argument == PLAYER_FLAG)
}

/// Reads the path of a case from each line of the input, and answers with a line that lists its problems.
pub fn serve(judge: fn(&Path) -> anyhow::Result<Vec<String>>) {
    for case in io::stdin().lines().map_while(Result::ok) {
        let problems = judge(Path::new(&case)).unwrap_or_else(|error| vec![format!("{error:#}")]);
        println!("{}", serde_json::json!(problems));
    }
}

impl Players {
    /// Gives the problems of a case.
    pub fn play(&self, needs: Needs, case: &Path) -> anyhow::Result<Vec<String>> {
        let idle = self.0.lock().unwrap().extract_if(.., |player| player.needs == needs).next();
        let mut player = idle.map_or_else(|| Player::start(needs), Ok)?;
        let problems = player.play(case)?;
        self.0.lock().unwrap().push(player);
        Ok(problems)
    }
}

impl Player {
    fn start(needs: Needs) -> anyhow::Result<Player> {
        let folder = TempDir::with_prefix("cases-")?;
        let mut command = Command::new(env::current_exe()?);
        command.arg(PLAYER_FLAG).envs(needs.environment(folder.path())?).env("TMPDIR", folder.path());
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Player { needs, process, _folder: folder })
    }

    fn play(&mut self, case: &Path) -> anyhow::Result<Vec<String>> {
        writeln!(self.process.stdin.as_mut().context("no input")?, "{}", case.display())?;
        let mut answer = String::new();
        BufReader::new(self.process.stdout.as_mut().context("no output")?).read_line(&mut answer)?;
        ensure!(!answer.is_empty(), "the process that played the case has ended: {}", self.process.wait()?);
        serde_json::from_str(&answer).with_context(|| format!("the engine wrote past its own streams: {answer}"))
    }
}

impl Drop for Player {
    /// Waiting closes the player's input, at which it ends.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

impl Needs {
    /// Points the installer at the providers that such cases may have, and at no registry.
    fn environment(self, scratch: &Path) -> anyhow::Result<Vec<(&'static str, OsString)>> {
        match self {
            Needs::Nothing => {
                let mirror = scratch.join("mirror");
                let file = scratch.join("cli.tfrc");
                fs::create_dir(&mirror)?;
                fs::write(&file, format!("provider_installation {{\nfilesystem_mirror {{ path = {mirror:?} }}\n}}\n"))?;
                Ok(vec![("TF_CLI_CONFIG_FILE", file.into())])
            }
            Needs::RealProviders => {
                let file = env::var_os("HECTARE_LAB").and(env::var_os("TF_CLI_CONFIG_FILE"));
                Ok(vec![("TF_CLI_CONFIG_FILE", file.context("the providers are not set up: use tests/run")?)])
            }
            Needs::TestProvider => Ok(hectare_test_provider::environment_for(&test_provider()?)),
        }
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Needs::Nothing => "builtin",
            Needs::RealProviders => "real",
            Needs::TestProvider => "fake",
        })
    }
}

fn test_provider() -> anyhow::Result<PathBuf> {
    let this = env::current_exe()?;
    let path = this.ancestors().nth(2).context("a test lies in target/PROFILE/deps")?.join("terraform-provider-fake");
    ensure!(path.exists(), "{} is not built: use tests/run", path.display());
    Ok(path)
}
