//! The configuration that a team edits, with every way in which one block can read another.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::Config;
use hectare_model::InstanceAddr;
use rand::Rng;
use rand::rngs::StdRng;

use crate::cloud::TYPES;
use crate::environment;

/// No block has more instances.
pub const MOST_KEYS: usize = 3;

/// Each block reads only earlier ones. The first is never removed, since the provider `sim.other` is configured from it.
#[derive(Clone)]
pub struct Estate(pub Vec<Block>);

#[derive(Clone)]
pub struct Block {
    type_name: &'static str,
    uses_for_each: bool,
    pub uses_other_provider: bool,
    is_eager: bool,
    has_provisioners: bool,
    is_declared: bool,
    is_moved: bool,
    count: usize,
    link: Option<(Link, usize)>,
    pub value: usize,
    trigger: usize,
    /// The block's output holds this number, and the value of its first instance.
    pub output: Option<usize>,
}

/// How a block reads an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// It holds the id and the value of every instance.
    Whole,
    /// It holds the id and the value of one instance, which it names by a literal key.
    Key(usize),
    /// Its `count` or `for_each` follows from the value of the first instance.
    Count,
    DependsOn,
}

impl Estate {
    pub fn random(hot_block: usize, chance: &mut StdRng) -> Estate {
        let blocks = (0..chance.gen_range(3..7)).map(|index| Block {
            type_name: TYPES[chance.gen_range(0..2)],
            uses_for_each: chance.gen_bool(0.25),
            uses_other_provider: index > 0 && chance.gen_bool(0.25),
            is_eager: chance.gen_bool(0.15),
            has_provisioners: chance.gen_bool(0.1),
            is_declared: index == 0 || chance.gen_bool(0.75),
            is_moved: false,
            count: chance.gen_range(1..3),
            link: random_link(index, hot_block, chance).filter(|_| chance.gen_bool(0.7)),
            value: chance.gen_range(0..3),
            trigger: 0,
            output: chance.gen_bool(0.2).then_some(0),
        });
        Estate(blocks.collect())
    }

    /// Changes one block, and gives its index. Values are few, so that edits also bring back earlier ones.
    pub fn edit(&mut self, hot_block: usize, chance: &mut StdRng) -> usize {
        let index = if chance.gen_bool(0.25) { hot_block } else { chance.gen_range(0..self.0.len()) };
        let block = &mut self.0[index];
        match chance.gen_range(0..14) {
            _ if !block.is_declared => block.is_declared = true,
            0 | 9 => block.trigger += 1,
            1 | 2 => block.count = (block.count + chance.gen_range(0..2)) % MOST_KEYS + 1,
            3..=5 if index > 0 => block.link = random_link(index, hot_block, chance),
            6 | 10 if index > 0 => block.is_declared = false,
            7 if !block.is_moved => block.is_moved = true,
            8 => block.output = Some(chance.gen_range(1..100)).filter(|_| chance.gen_bool(0.9)),
            _ => block.value = (block.value + chance.gen_range(1..3)) % 3,
        }
        index
    }

    pub fn load(&self) -> Arc<Config> {
        let provider =
            format!("provider \"sim\" {{\nalias = \"other\"\nendpoint = {}.value\n}}\n", self.instance(0, 0));
        let blocks = (0..self.0.len()).filter(|index| self.0[*index].is_declared).map(|index| self.text(index));
        environment::load(&(provider + &blocks.collect::<String>()))
    }

    /// The link as it is written. There is none to a block that is removed, and a literal key is one that exists.
    pub fn link(&self, index: usize) -> Option<(Link, usize)> {
        let (link, target) = self.0[index].link.filter(|it| self.0[index].is_declared && self.0[it.1].is_declared)?;
        Some(match (link, self.link(target)) {
            (Link::Key(_), Some((Link::Count, _))) => (Link::Key(0), target),
            (Link::Key(key), _) => (Link::Key(key % self.0[target].count), target),
            _ => (link, target),
        })
    }

    /// By the name of a block: the block that it refers to.
    pub fn dependencies(&self) -> BTreeMap<String, String> {
        (0..self.0.len()).filter_map(|index| Some((self.name(index), self.name(self.link(index)?.1)))).collect()
    }

    pub fn name(&self, index: usize) -> String {
        format!("{}{index}", if self.0[index].is_moved { 'm' } else { 'b' })
    }

    /// Every address that the block can have an instance at, before and after its move.
    pub fn addresses(&self, index: usize) -> impl Iterator<Item = InstanceAddr> {
        let block = &self.0[index];
        let addr = move |prefix, key| format!("{}.{prefix}{index}{}", block.type_name, block.key(key));
        let texts = ['b', 'm'].into_iter().flat_map(move |prefix| (0..MOST_KEYS).map(move |key| addr(prefix, key)));
        texts.map(|text| text.parse().expect("an address"))
    }

    fn block(&self, index: usize) -> String {
        format!("{}.{}", self.0[index].type_name, self.name(index))
    }

    fn instance(&self, index: usize, key: usize) -> String {
        self.block(index) + &self.0[index].key(key)
    }

    fn text(&self, index: usize) -> String {
        let block = &self.0[index];
        let Block { type_name, value, trigger, is_eager, .. } = block;
        let mut body = format!("value = {value}\ntrigger = {trigger}\n") + &self.references(index);
        let count = match self.link(index) {
            Some((Link::Count, target)) => format!("{}.value + 1", self.instance(target, 0)),
            _ => block.count.to_string(),
        };
        body += &match block.uses_for_each {
            true => format!("for_each = toset([for key in range({count}) : tostring(key)])\n"),
            false => format!("count = {count}\n"),
        };
        if block.uses_other_provider {
            body += "provider = sim.other\n";
        }
        if block.has_provisioners {
            body += "provisioner \"local-exec\" { command = \"1 ${self.id}\" }\n";
        }
        let name = self.name(index);
        let mut text = format!(
            "resource \"{type_name}\" \"{name}\" {{\n{body}lifecycle {{ create_before_destroy = {is_eager} }}\n}}\n"
        );
        if block.is_moved {
            text += &format!("moved {{\nfrom = {type_name}.b{index}\nto = {type_name}.{name}\n}}\n");
        }
        if let Some(number) = block.output {
            text += &format!("output \"o{index}\" {{ value = \"{number} ${{{}.value}}\" }}\n", self.instance(index, 0));
        }
        text
    }

    fn references(&self, index: usize) -> String {
        match self.link(index) {
            Some((Link::Whole, target)) => {
                let all = |name| format!("join(\" \", [for it in {} : it.{name}])", self.block(target));
                format!("parents = {}\ninput = {}\n", all("id"), all("value"))
            }
            Some((Link::Key(key), target)) => {
                format!("parents = {0}.id\ninput = {0}.value\n", self.instance(target, key))
            }
            Some((Link::DependsOn, target)) => format!("depends_on = [{}]\n", self.block(target)),
            Some((Link::Count, _)) | None => String::new(),
        }
    }
}

impl Block {
    fn key(&self, key: usize) -> String {
        if self.uses_for_each { format!("[\"{key}\"]") } else { format!("[{key}]") }
    }
}

/// The index of a block or of its output, by its name.
pub fn index_of(name: &str) -> usize {
    name[1..].parse().expect("a name of this estate")
}

/// The index of an instance's block and the number of its key, which a move leaves as they are.
pub fn slot_of(addr: &InstanceAddr) -> (usize, usize) {
    let key = addr.key.to_string().trim_matches(['[', ']', '"']).parse().expect("a key of this estate");
    (index_of(&addr.resource.name), key)
}

fn random_link(index: usize, hot_block: usize, chance: &mut StdRng) -> Option<(Link, usize)> {
    let key = Link::Key(chance.gen_range(0..MOST_KEYS));
    let link =
        [Link::Whole, Link::Whole, key, key, Link::Count, Link::DependsOn, Link::DependsOn][chance.gen_range(0..7)];
    (index > 0 && chance.gen_bool(0.85))
        .then(|| (link, if hot_block < index && chance.gen_bool(0.6) { hot_block } else { chance.gen_range(0..index) }))
}
