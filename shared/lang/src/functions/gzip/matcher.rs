//! Finds repeated text with hash chains and one step of lazy matching, and cuts the result into blocks.

const WINDOW: usize = 1 << 15;
const HASH_BITS: u32 = 17;
const SHORTEST_MATCH: usize = 4;
const LONGEST_MATCH: usize = 258;
/// A match of the shortest length is not worth a greater distance.
const FARTHEST_SHORT_MATCH: usize = 4096;
/// A match this long is taken without trying the next position.
const NO_LAZY_MATCH: usize = 16;
/// A match this long ends the search.
const LONG_ENOUGH: usize = 128;
const CANDIDATES_TRIED: usize = 128;
const TOKENS_PER_BLOCK: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) enum Token {
    Literal(u8),
    Match(Match),
}

#[derive(Clone, Copy)]
pub(super) struct Match {
    pub length: usize,
    pub distance: usize,
}

/// Calls `write` with each block's tokens and, if it is still in the buffer, the text that they stand for.
pub(super) fn for_each_block(data: &[u8], mut write: impl FnMut(&[Token], Option<&[u8]>)) {
    let mut chains = Chains { data, newest: vec![None; 1 << HASH_BITS], older: vec![None; WINDOW], buffer_start: 0 };
    let mut tokens = Vec::new();
    let mut block_start = 0;
    let mut at = 0;
    let mut found = chains.search(0);
    while at < data.len() {
        let next = match found {
            Some(long) if long.length >= NO_LAZY_MATCH => chains.skip(at + 1),
            _ => chains.search(at + 1),
        };
        let taken = found.filter(|found| next.is_none_or(|next| next.length <= found.length));
        tokens.push(taken.map_or(Token::Literal(data[at]), Token::Match));
        let end = at + taken.map_or(1, |taken| taken.length);
        if tokens.len() == TOKENS_PER_BLOCK || end == data.len() {
            write(&tokens, (block_start >= chains.buffer_start).then(|| &data[block_start..end]));
            tokens.clear();
            block_start = end;
        }
        (at + 2..end).for_each(|inside| _ = chains.insert(inside));
        (at, found) = (end, if taken.is_some() { chains.search(end) } else { next });
    }
}

struct Chains<'a> {
    data: &'a [u8],
    /// By hash, the last position that had it.
    newest: Vec<Option<usize>>,
    /// By position within the window, the one before it with the same hash.
    older: Vec<Option<usize>>,
    /// The peers see the text through a buffer of two windows, and forget what has left it.
    buffer_start: usize,
}

impl Chains<'_> {
    fn search(&mut self, at: usize) -> Option<Match> {
        self.slide(at);
        let mut candidate = self.insert(at);
        let ahead = &self.data[at.min(self.data.len())..(at + LONGEST_MATCH).min(self.data.len())];
        let mut best: Option<Match> = None;
        for _ in 0..CANDIDATES_TRIED {
            let Some(start) = candidate.filter(|start| *start >= self.buffer_start && at - start <= WINDOW) else {
                break;
            };
            let length = ahead.iter().zip(&self.data[start..]).take_while(|(a, b)| a == b).count();
            let shortest = SHORTEST_MATCH + usize::from(at - start > FARTHEST_SHORT_MATCH);
            if length >= shortest && best.is_none_or(|best| length > best.length) {
                best = Some(Match { length, distance: at - start });
            }
            if length >= LONG_ENOUGH || at - start == WINDOW {
                break;
            }
            candidate = self.older[start % WINDOW];
        }
        best
    }

    fn skip(&mut self, at: usize) -> Option<Match> {
        self.slide(at);
        self.insert(at);
        None
    }

    fn slide(&mut self, at: usize) {
        let buffer_end = self.buffer_start + 2 * WINDOW;
        if buffer_end < self.data.len() && at + SHORTEST_MATCH + LONGEST_MATCH > buffer_end {
            self.buffer_start += WINDOW;
        }
    }

    /// Returns the last earlier position with the same hash.
    fn insert(&mut self, at: usize) -> Option<usize> {
        let word = u32::from_be_bytes(*self.data.get(at..)?.first_chunk()?);
        let earlier = self.newest[(word.wrapping_mul(0x1e35_a7bd) >> (32 - HASH_BITS)) as usize].replace(at);
        self.older[at % WINDOW] = earlier;
        earlier
    }
}
