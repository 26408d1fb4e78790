//! Writes DEFLATE blocks (RFC 1951), each in whichever of the three forms is smallest.

use super::huffman::Code;
use super::matcher::Token;

const END_OF_BLOCK: usize = 256;
const LENGTH_CODE_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

pub(super) struct BitWriter {
    pub bytes: Vec<u8>,
    /// How many bits of the last byte are still free.
    free: usize,
}

/// A symbol of some alphabet and the extra bits that follow it.
#[derive(Clone, Copy)]
struct Symbol {
    code: usize,
    extra: usize,
    extra_bits: usize,
}

/// The codes of a dynamic block, and how its header spells them.
struct DynamicCodes {
    literals: Code,
    distances: Code,
    spelling: Vec<Symbol>,
    spelling_code: Code,
}

impl BitWriter {
    pub fn after(bytes: Vec<u8>) -> BitWriter {
        BitWriter { bytes, free: 0 }
    }

    pub fn smallest_block(&mut self, tokens: &[Token], original: Option<&[u8]>) {
        let pairs: Vec<_> = tokens.iter().map(symbols_of).chain([(Symbol::plain(END_OF_BLOCK), None)]).collect();
        let literals = pairs.iter().map(|pair| &pair.0);
        let distances = pairs.iter().flat_map(|pair| &pair.1);
        let extra_bits: usize = literals.clone().chain(distances.clone()).map(|symbol| symbol.extra_bits).sum();
        let literal_counts = count(literals, 286);
        let mut distance_counts = count(distances, 30);
        if distance_counts.iter().all(|count| *count == 0) {
            distance_counts[0] = 1;
        }
        let size = |literals: &Code, distances: &Code| {
            3 + literals.cost(&literal_counts) + distances.cost(&distance_counts) + extra_bits
        };
        let (fixed_literals, fixed_distances) = fixed_codes();
        let dynamic = DynamicCodes::new(&literal_counts, &distance_counts);
        let fixed_size = size(&fixed_literals, &fixed_distances);
        let dynamic_size = size(&dynamic.literals, &dynamic.distances) + dynamic.header_bits();
        match original {
            Some(text) if text.len() <= 0xffff && (text.len() + 5) * 8 < fixed_size.min(dynamic_size) => {
                self.stored_block(text)
            }
            _ if dynamic_size < fixed_size => {
                self.dynamic_header(&dynamic);
                self.body(&pairs, &dynamic.literals, &dynamic.distances);
            }
            _ => {
                self.put(0b010, 3);
                self.body(&pairs, &fixed_literals, &fixed_distances);
            }
        }
    }

    pub fn stored_block(&mut self, text: &[u8]) {
        self.put(0b000, 3);
        self.free = 0;
        self.put(text.len(), 16);
        self.put(!text.len(), 16);
        self.bytes.extend_from_slice(text);
    }

    fn dynamic_header(&mut self, codes: &DynamicCodes) {
        self.put(0b100, 3);
        self.put(codes.literals.used_lengths().len() - 257, 5);
        self.put(codes.distances.used_lengths().len() - 1, 5);
        let lengths = codes.spelling_lengths();
        self.put(lengths.len() - 4, 4);
        lengths.into_iter().for_each(|length| self.put(length.into(), 3));
        codes.spelling.iter().for_each(|symbol| self.symbol(symbol, &codes.spelling_code));
    }

    fn body(&mut self, pairs: &[(Symbol, Option<Symbol>)], literals: &Code, distances: &Code) {
        for (literal, distance) in pairs {
            self.symbol(literal, literals);
            distance.iter().for_each(|distance| self.symbol(distance, distances));
        }
    }

    fn symbol(&mut self, symbol: &Symbol, code: &Code) {
        self.put(code.bits[symbol.code].into(), code.lengths[symbol.code].into());
        self.put(symbol.extra, symbol.extra_bits);
    }

    fn put(&mut self, value: usize, bits: usize) {
        for bit in (0..bits).map(|place| (value >> place & 1) as u8) {
            match self.bytes.last_mut() {
                Some(last) if self.free > 0 => *last |= bit << (8 - self.free),
                _ => self.bytes.push(bit),
            }
            self.free = (self.free + 7) % 8;
        }
    }
}

impl DynamicCodes {
    fn new(literal_counts: &[usize], distance_counts: &[usize]) -> DynamicCodes {
        let literals = Code::optimal(literal_counts, 15);
        let distances = Code::optimal(distance_counts, 15);
        let lengths = [literals.used_lengths(), distances.used_lengths()].concat();
        let spelling: Vec<_> =
            lengths.chunk_by(|a, b| a == b).flat_map(|run| spell_run(run[0].into(), run.len())).collect();
        let spelling_code = Code::optimal(&count(spelling.iter(), LENGTH_CODE_ORDER.len()), 7);
        DynamicCodes { literals, distances, spelling, spelling_code }
    }

    fn spelling_lengths(&self) -> Vec<u8> {
        let mut lengths = LENGTH_CODE_ORDER.map(|code| self.spelling_code.lengths[code]).to_vec();
        while lengths.len() > 4 && lengths.pop_if(|length| *length == 0).is_some() {}
        lengths
    }

    fn header_bits(&self) -> usize {
        let spelled =
            self.spelling.iter().map(|symbol| usize::from(self.spelling_code.lengths[symbol.code]) + symbol.extra_bits);
        5 + 5 + 4 + 3 * self.spelling_lengths().len() + spelled.sum::<usize>()
    }
}

impl Symbol {
    fn plain(code: usize) -> Symbol {
        Symbol { code, extra: 0, extra_bits: 0 }
    }

    /// Lengths and distances share a scheme: `2^steps` codes for each further extra bit.
    fn ranged(first_code: usize, steps: usize, offset: usize) -> Symbol {
        let extra_bits = (offset.max(1).ilog2() as usize).saturating_sub(steps);
        Symbol {
            code: first_code + (extra_bits << steps) + (offset >> extra_bits),
            extra: offset % (1 << extra_bits),
            extra_bits,
        }
    }
}

fn symbols_of(token: &Token) -> (Symbol, Option<Symbol>) {
    match token {
        Token::Literal(byte) => (Symbol::plain((*byte).into()), None),
        Token::Match(found) => {
            let length =
                if found.length == 258 { Symbol::plain(285) } else { Symbol::ranged(257, 2, found.length - 3) };
            (length, Some(Symbol::ranged(0, 1, found.distance - 1)))
        }
    }
}

/// `times` code lengths of `length`, with the longest repeats first.
fn spell_run(length: usize, times: usize) -> Vec<Symbol> {
    let mut symbols = if length == 0 { Vec::new() } else { vec![Symbol::plain(length)] };
    let mut left = times - symbols.len();
    while left >= 3 {
        let (code, least, extra_bits) = match (length, left) {
            (0, 11..) => (18, 11, 7),
            (0, _) => (17, 3, 3),
            _ => (16, 3, 2),
        };
        let extra = (left - least).min((1 << extra_bits) - 1);
        symbols.push(Symbol { code, extra, extra_bits });
        left -= least + extra;
    }
    symbols.extend(std::iter::repeat_n(Symbol::plain(length), left));
    symbols
}

fn count<'a>(symbols: impl Iterator<Item = &'a Symbol>, alphabet: usize) -> Vec<usize> {
    let mut counts = vec![0; alphabet];
    symbols.for_each(|symbol| counts[symbol.code] += 1);
    counts
}

fn fixed_codes() -> (Code, Code) {
    (Code::canonical([vec![8; 144], vec![9; 112], vec![7; 24], vec![8; 8]].concat()), Code::canonical(vec![5; 30]))
}
