//! Runs statements. `datafusion-cli` parses a statement before any hook sees it, so `EXPLAIN ADAPTIVE`
//! is picked out here, and all else is handed on.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_aqe::{AdaptiveReports, strip_explain_adaptive};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use crate::observer::Observer;
use crate::script::Script;

pub struct Shell {
    pub ctx: SessionContext,
    pub observer: Option<Arc<Observer>>,
    pub print: PrintOptions,
}

impl Shell {
    /// Stops at the first statement that fails.
    pub async fn run(&self, sql: &str) -> Result<()> {
        let statements = self.split(sql);
        let explains =
            statements.iter().any(|statement| strip_explain_adaptive(statement).is_some());
        // `datafusion-cli` runs none of them if one does not parse.
        let parses = || {
            statements.len() < 2 || DFParser::parse_sql_with_dialect(sql, &*self.dialect()).is_ok()
        };
        if !(explains || self.observer.is_some() && parses()) {
            return exec_from_commands(&self.ctx, vec![sql.to_owned()], &self.print).await;
        }
        for statement in statements {
            let _following =
                self.observer.as_ref().map(|it| it.follow(self.without_options(statement)));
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

    fn dialect(&self) -> Box<dyn Dialect> {
        dialect_from_str(self.ctx.copied_config().options().sql_parser.dialect)
            .unwrap_or(Box::new(GenericDialect))
    }

    /// The text for a report. A store's credentials are given in `OPTIONS (...)`, so it ends there.
    fn without_options(&self, statement: &str) -> String {
        let tokens = Tokenizer::new(&*self.dialect(), statement)
            .tokenize_with_location()
            .unwrap_or_default();
        let tokens: Vec<_> =
            tokens.into_iter().filter(|it| !matches!(it.token, Token::Whitespace(_))).collect();
        let is_options =
            |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::OPTIONS);
        let Some(pair) =
            tokens.windows(2).find(|it| is_options(&it[0].token) && it[1].token == Token::LParen)
        else {
            return statement.trim().to_owned();
        };
        let start = pair[0].span.start;
        let mut lines = statement.split_inclusive('\n');
        let before: String = lines.by_ref().take(start.line as usize - 1).collect();
        let same_line: String =
            lines.flat_map(str::chars).take(start.column as usize - 1).collect();
        format!("{before}{same_line}OPTIONS (hidden)").trim().to_owned()
    }

    /// The statements of `sql`, each with its semicolon. Text that has no valid tokens stays whole.
    pub fn split<'a>(&self, sql: &'a str) -> Vec<&'a str> {
        let tokens = Tokenizer::new(&*self.dialect(), sql).tokenize_with_location();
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
