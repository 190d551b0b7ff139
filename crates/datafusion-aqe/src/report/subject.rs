//! What a decision is about: in words, and as a handle on its node.

use std::fmt;

/// What an operator does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Scan,
    Empty,
    Filter,
    /// A filter that tests another input's keys.
    RuntimeFilter,
    Expressions,
    Join,
    NestedLoop,
    Aggregate,
    Window,
    Sort,
    Shuffle,
    Write,
    /// With the stage's id.
    Stage(usize),
    StageRead(usize),
    Other,
}

/// DataFusion's rules rebuild every node, so a node is known by what they keep of it.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeHandle {
    /// `None` stands for the whole plan.
    pub role: Option<Role>,
    /// The name of an operator of ours that the rule put there.
    pub operator: Option<&'static str>,
    pub tables: Vec<String>,
    pub columns: Vec<String>,
}

/// It is not stored, so it must not tell a report from its copy.
impl PartialEq for NodeHandle {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Subject {
    pub text: String,
    pub node: NodeHandle,
}

impl Subject {
    pub fn new(role: Role, text: String) -> Self {
        Self { text, node: NodeHandle { role: Some(role), ..NodeHandle::default() } }
    }

    pub fn operator(mut self, name: &'static str) -> Self {
        self.node.operator = Some(name);
        self
    }

    pub fn tables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.node.tables.extend(names.into_iter().map(Into::into));
        self
    }

    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.node.columns.extend(names.into_iter().map(Into::into));
        self
    }
}

/// For the whole plan, or a rewrite that is not made and so has no node.
impl From<String> for Subject {
    fn from(text: String) -> Self {
        Self { text, node: NodeHandle::default() }
    }
}

impl From<&Self> for Subject {
    fn from(subject: &Self) -> Self {
        subject.clone()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
