//! Runs statements. `datafusion-cli` parses a statement before any hook sees it, so `EXPLAIN ADAPTIVE`
//! is picked out here, and all else is handed on.

use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_aqe::{AdaptiveReports, strip_explain_adaptive};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use crate::script::Script;

pub struct Shell {
    pub ctx: SessionContext,
    pub print: PrintOptions,
}

impl Shell {
    /// Stops at the first statement that fails.
    pub async fn run(&self, sql: &str) -> Result<()> {
        let statements = self.split(sql);
        if !statements.iter().any(|statement| strip_explain_adaptive(statement).is_some()) {
            return exec_from_commands(&self.ctx, vec![sql.to_owned()], &self.print).await;
        }
        for statement in statements {
            match strip_explain_adaptive(statement) {
                Some(_) => self.explain_adaptive(statement).await?,
                None => {
                    exec_from_commands(&self.ctx, vec![statement.to_owned()], &self.print).await?
                }
            }
        }
        Ok(())
    }

    /// As in `datafusion-cli`, a command that fails does not stop the script.
    pub async fn run_script(&self, script: &Script) -> Result<()> {
        for command in &script.commands {
            self.run(command).await.unwrap_or_else(|error| eprintln!("{error}"));
            // A command may never wait, and Ctrl-C is seen only when one does.
            tokio::task::yield_now().await;
        }
        self.run(&script.rest).await
    }

    async fn explain_adaptive(&self, statement: &str) -> Result<()> {
        let start = Instant::now();
        let batches = self.ctx.adaptive_sql(statement).await?.collect().await?;
        let lines =
            || batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten();
        match batches.first() {
            Some(first)
                if !matches!(self.print.format, PrintFormat::Automatic | PrintFormat::Table) =>
            {
                let print = PrintOptions { maxrows: MaxRows::Unlimited, ..self.print.clone() };
                let format = self.ctx.copied_config().options().format.clone();
                print.print_batches(first.schema(), &batches, start, lines().count(), &format)?;
            }
            // A table's borders would only make long lines wrap.
            _ => lines().for_each(|line| println!("{line}")),
        }
        Ok(())
    }

    /// The statements of `sql`, each with its semicolon. Text that has no valid tokens stays whole.
    pub fn split<'a>(&self, sql: &'a str) -> Vec<&'a str> {
        let dialect = dialect_from_str(self.ctx.copied_config().options().sql_parser.dialect);
        let tokens = Tokenizer::new(dialect.as_deref().unwrap_or(&GenericDialect), sql)
            .tokenize_with_location();
        let ends =
            tokens.unwrap_or_default().into_iter().filter(|token| token.token == Token::SemiColon);
        let mut ends =
            ends.map(|token| (token.span.start.line, token.span.start.column)).peekable();
        let (mut statements, mut start, mut line, mut column) = (Vec::new(), 0, 1, 1);
        for (offset, character) in sql.char_indices() {
            if ends.next_if_eq(&(line, column)).is_some() {
                statements.push(&sql[start..=offset]);
                start = offset + 1;
            }
            (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
        statements.push(&sql[start..]);
        statements.retain(|statement| !matches!(statement.trim(), "" | ";"));
        statements
    }
}
