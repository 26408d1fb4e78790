//! Boxes and arrows, written for Graphviz or for Mermaid.

use std::collections::{BTreeMap, HashMap};

use crate::render::put;

#[derive(Default)]
pub struct Drawing {
    /// In the order of adding. Those of one group must be added together.
    nodes: Vec<Node>,
    positions: HashMap<String, usize>,
    /// For each pair of positions, whether its arrow is red.
    edges: BTreeMap<(usize, usize), bool>,
}

struct Node {
    name: String,
    label: String,
    /// Empty for none.
    group: String,
}

impl Drawing {
    /// Gives the node's position. A name that is there already adds nothing.
    pub fn add(&mut self, name: String) -> usize {
        self.add_in_group(name.clone(), name, String::new())
    }

    pub fn add_in_group(&mut self, name: String, label: String, group: String) -> usize {
        *self.positions.entry(name.clone()).or_insert_with(|| {
            self.nodes.push(Node { name, label, group });
            self.nodes.len() - 1
        })
    }

    /// Adds the two nodes too, if they are new.
    pub fn connect(&mut self, from: String, to: String) {
        let ends = (self.add(from), self.add(to));
        self.edges.entry(ends).or_default();
    }

    pub fn connect_in_red(&mut self, from: String, to: String) {
        let ends = (self.add(from), self.add(to));
        self.edges.insert(ends, true);
    }

    pub fn dot(&self) -> String {
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let mut text =
            String::from("digraph G {\n  rankdir = \"RL\";\n  node [shape = rect, fontname = \"sans-serif\"];\n");
        for nodes in self.groups() {
            let group = &nodes[0].group;
            let margin = if group.is_empty() { "  " } else { "    " };
            if !group.is_empty() {
                let name = quoted(&format!("cluster_{group}"));
                put!(text, "  subgraph {name} {{\n    label = {}\n    fontname = \"sans-serif\"\n", quoted(group));
            }
            nodes
                .iter()
                .for_each(|node| put!(text, "{margin}{} [label={}];\n", quoted(&node.name), quoted(&node.label)));
            text.push_str(if group.is_empty() { "" } else { "  }\n" });
        }
        for (&(from, to), &is_red) in &self.edges {
            let style = if is_red { " [color = \"red\", penwidth = \"2.0\"]" } else { "" };
            put!(text, "  {} -> {}{style};\n", quoted(&self.nodes[from].name), quoted(&self.nodes[to].name));
        }
        text + "}\n"
    }

    pub fn mermaid(&self) -> String {
        let mut text = String::from("flowchart RL\n");
        for (number, nodes) in self.groups().enumerate() {
            let group = &nodes[0].group;
            let margin = if group.is_empty() { "  " } else { "    " };
            if !group.is_empty() {
                put!(text, "  subgraph g{number} [\"{}\"]\n", with_entities(group));
            }
            for node in nodes {
                put!(text, "{margin}n{}[\"{}\"]\n", self.positions[&node.name], with_entities(&node.label));
            }
            text.push_str(if group.is_empty() { "" } else { "  end\n" });
        }
        for (number, ((from, to), is_red)) in self.edges.iter().enumerate() {
            put!(text, "  n{from} --> n{to}\n");
            if *is_red {
                put!(text, "  linkStyle {number} stroke:red\n");
            }
        }
        text
    }

    fn groups(&self) -> impl Iterator<Item = &[Node]> {
        self.nodes.chunk_by(|one, other| one.group == other.group)
    }
}

/// Mermaid reads HTML and Markdown in a label, and an instance's key may hold any text.
fn with_entities(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " ._-/()[]".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}
