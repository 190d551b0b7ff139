//! The read loop: `datafusion-cli`'s editor and commands, but it also accepts `EXPLAIN ADAPTIVE`.

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;

use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::helper::CliHelper;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Editor, Helper};

use crate::Ending;
use crate::interrupt::{Signal, idle, unless_signalled};
use crate::script::Script;
use crate::shell::Shell;

const HISTORY: &str = ".history";

pub async fn run(shell: &mut Shell) -> rustyline::Result<Ending> {
    let dialect = |shell: &Shell| shell.ctx.copied_config().options().sql_parser.dialect;
    let mut editor = Editor::new()?;
    editor.set_helper(Some(AdaptiveHelper(CliHelper::new(&dialect(shell), shell.print.color))));
    let _ = editor.load_history(HISTORY);
    let ending = 'session: loop {
        match idle(|| editor.readline("> ")) {
            Ok(line) if line.starts_with('\\') => {
                editor.add_history_entry(line.trim_end())?;
                if let Break(ending) = run_command(shell, &line[1..]).await {
                    break ending;
                }
            }
            Ok(line) => {
                for statement in shell.split(&line) {
                    editor.add_history_entry(statement.trim())?;
                    if let Break(ending) = attempt(shell.run(statement)).await {
                        break 'session ending;
                    }
                }
            }
            Err(ReadlineError::Interrupted) => println!("^C"),
            Err(ReadlineError::Eof) => {
                println!("\\q");
                break Ending::Done;
            }
            Err(error) => return Err(error),
        }
        if let Some(AdaptiveHelper(helper)) = editor.helper_mut() {
            helper.set_dialect(&dialect(shell));
            helper.reset_hint();
        }
    };
    editor.save_history(HISTORY).map(|()| ending)
}

/// Ctrl-C ends only `work`, and SIGTERM the shell too.
async fn attempt(
    work: impl Future<Output = datafusion::common::Result<()>>,
) -> ControlFlow<Ending> {
    match unless_signalled(work).await {
        Ok(result) => result.unwrap_or_else(|error| eprintln!("{error}")),
        Err(Signal::Interrupt) => println!("^C"),
        Err(signal) => return Break(Ending::Signalled(signal)),
    }
    Continue(())
}

async fn run_command(shell: &mut Shell, text: &str) -> ControlFlow<Ending> {
    let invalid = || {
        eprintln!("'\\{text}' is not a valid command, you can use '\\?' to see all commands");
        Ok(())
    };
    let result = match text.split_whitespace().collect::<Vec<_>>().join(" ").parse() {
        Ok(Command::Quit) => return Break(Ending::Done),
        Ok(Command::Include(Some(file))) => {
            return attempt(async { shell.run_script(&Script::read(Path::new(&file))?).await })
                .await;
        }
        Ok(Command::OutputFormat(Some(format))) => format
            .parse::<OutputFormat>()
            .map_or_else(|()| invalid(), |format| format.execute(&mut shell.print)),
        Ok(Command::OutputFormat(None)) => {
            println!("Output format is {:?}.", shell.print.format);
            Ok(())
        }
        Ok(command) => command.execute(&shell.ctx, &mut shell.print).await,
        Err(()) => invalid(),
    };
    result.unwrap_or_else(|error| eprintln!("{error}"));
    Continue(())
}

struct AdaptiveHelper(CliHelper);

impl Helper for AdaptiveHelper {}

impl Validator for AdaptiveHelper {
    fn validate(&self, ctx: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        // Its parser would refuse the statement. Any real fault is reported when it runs.
        let is_ours = ctx
            .input()
            .split(';')
            .any(|part| datafusion_aqe::strip_explain_adaptive(part).is_some());
        match self.0.validate(ctx)? {
            ValidationResult::Invalid(_) if is_ours => Ok(ValidationResult::Valid(None)),
            verdict => Ok(verdict),
        }
    }
}

impl Completer for AdaptiveHelper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        position: usize,
        ctx: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        self.0.complete(line, position, ctx)
    }
}

impl Hinter for AdaptiveHelper {
    type Hint = String;

    fn hint(&self, line: &str, position: usize, ctx: &Context) -> Option<String> {
        self.0.hint(line, position, ctx)
    }
}

impl Highlighter for AdaptiveHelper {
    fn highlight<'l>(&self, line: &'l str, position: usize) -> Cow<'l, str> {
        self.0.highlight(line, position)
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        self.0.highlight_hint(hint)
    }

    fn highlight_char(&self, line: &str, position: usize, kind: CmdKind) -> bool {
        self.0.highlight_char(line, position, kind)
    }
}
