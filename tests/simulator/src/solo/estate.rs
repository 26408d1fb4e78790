//! Random configurations of `sim_thing`s, and edits to them.

use std::sync::Arc;

use hectare_config::Config;
use rand::Rng;
use rand::rngs::StdRng;

use crate::environment;

/// Each block uses only earlier ones.
pub struct Estate(Vec<Block>);

struct Block {
    count: usize,
    account: &'static str,
    parent: Option<usize>,
    value: u32,
    trigger: u32,
    is_eager: bool,
    has_provisioners: bool,
}

impl Estate {
    pub fn random(chance: &mut StdRng) -> Estate {
        let blocks = (0..chance.gen_range(2..6)).map(|index| Block {
            count: chance.gen_range(1..4),
            account: if chance.r#gen() { "sim" } else { "sim.other" },
            parent: (index > 0 && chance.gen_bool(0.7)).then(|| chance.gen_range(0..index)),
            value: 0,
            trigger: 0,
            is_eager: chance.gen_bool(0.25),
            has_provisioners: chance.gen_bool(0.2),
        });
        Estate(blocks.collect())
    }

    pub fn edit(&mut self, chance: &mut StdRng) {
        for block in &mut self.0 {
            match chance.gen_range(0..4) {
                0 => block.value += 1,
                1 => block.trigger += 1,
                2 => block.count = chance.gen_range(0..4),
                _ => {}
            }
        }
    }

    pub fn load(&self) -> Arc<Config> {
        let blocks: String = self.0.iter().enumerate().map(|(index, block)| block.text(index)).collect();
        environment::load(&format!("provider \"sim\" {{ alias = \"other\" }}\n{blocks}"))
    }
}

impl Block {
    fn text(&self, index: usize) -> String {
        let Block { count, account, value, trigger, is_eager, .. } = self;
        let parents = self.parent.map_or("\"\"".into(), |parent| format!("join(\" \", sim_thing.b{parent}[*].id)"));
        let step = |number| format!("provisioner \"local-exec\" {{ command = \"{number} ${{self.id}}\" }}\n");
        let provisioners = if self.has_provisioners { step(1) + &step(2) } else { String::new() };
        format!(
            "resource \"sim_thing\" \"b{index}\" {{\nprovider = {account}\ncount = {count}\nparents = {parents}\n\
             value = {value}\ntrigger = {trigger}\nlifecycle {{ create_before_destroy = {is_eager} }}\n{provisioners}}}\n"
        )
    }
}
