//! A script's loops and branches, with its nests in line.

use std::sync::Arc;

use super::isa::{Isa, WORD, word};
use super::nest;
use crate::cpu::schedule::Nest;
use crate::kernel::BufferId;
use crate::kernel::{self, Move, Repeat};

pub type Script = kernel::Script<Arc<Nest>>;
type Statement = kernel::Statement<Arc<Nest>>;

struct Emitter<'a> {
    isa: &'a mut dyn Isa,
    script: &'a Script,
    /// The end of what has been used of the workspace.
    end: usize,
}

/// Gives the bytes of workspace that the script needs.
pub fn emit(isa: &mut dyn Isa, script: &Script) -> usize {
    let free = word(script.buffers.len());
    let mut emitter = Emitter { isa, script, end: free };
    emitter.statements(std::slice::from_ref(&script.statement), free);
    emitter.end
}

impl Emitter<'_> {
    fn word_of(&self, buffer: BufferId) -> usize {
        word(self.script.buffers.get_index_of(&buffer).expect("a script lists its buffers"))
    }

    /// They may use the workspace from `free` on.
    fn statements(&mut self, statements: &[Statement], free: usize) {
        self.end = self.end.max(free);
        for statement in statements {
            match *statement {
                Statement::Run(ref nest, ref starts) => {
                    let starts: Vec<_> =
                        starts.iter().map(|start| (self.word_of(start.buffer), start.offset)).collect();
                    self.end = self.end.max(nest::emit(self.isa, nest, &starts, free));
                }
                Statement::Move(Move::Point(cursor, base)) => {
                    self.isa.set_word(self.word_of(cursor), self.word_of(base.buffer), base.offset);
                }
                Statement::Move(Move::Swap(a, b)) => self.isa.swap_words(self.word_of(a), self.word_of(b)),
                Statement::Branch { flag, ref then, ref otherwise } => {
                    let to_otherwise = self.isa.jump_unless(self.word_of(flag.buffer), flag.offset);
                    self.statements(then, free);
                    let to_end = self.isa.jump_forward();
                    self.isa.land(to_otherwise);
                    self.statements(otherwise, free);
                    self.isa.land(to_end);
                }
                Statement::Loop(Repeat::Times(count), ref body) => {
                    self.isa.set_counter(Some(free), count);
                    let top = self.isa.label();
                    self.statements(body, free + WORD);
                    self.isa.count_down(Some(free), top);
                }
                Statement::Loop(Repeat::While(flag), ref body) => {
                    let top = self.isa.label();
                    let to_end = self.isa.jump_unless(self.word_of(flag.buffer), flag.offset);
                    self.statements(body, free);
                    self.isa.jump_back(top);
                    self.isa.land(to_end);
                }
            }
        }
    }
}
