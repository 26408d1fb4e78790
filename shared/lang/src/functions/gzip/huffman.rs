//! Canonical Huffman codes of limited length.

pub(super) struct Code {
    /// By symbol; zero for one that is not used.
    pub lengths: Vec<u8>,
    /// By symbol, with the first bit to be written lowest.
    pub bits: Vec<u16>,
}

impl Code {
    /// The best code with no word longer than `longest`, by package-merge.
    pub fn optimal(counts: &[usize], longest: usize) -> Code {
        let mut symbols: Vec<usize> = (0..counts.len()).filter(|symbol| counts[*symbol] > 0).collect();
        symbols.sort_by_key(|symbol| counts[*symbol]);
        // Each level lists weights and whether they are leaves. Sorting puts a package before a leaf of equal weight.
        let leaves = symbols.iter().map(|symbol| (counts[*symbol], true));
        let mut levels: Vec<Vec<(usize, bool)>> = vec![leaves.clone().collect()];
        for below in 0..longest.min(symbols.len().saturating_sub(1)).saturating_sub(1) {
            let packages = levels[below].chunks_exact(2).map(|pair| (pair[0].0 + pair[1].0, false));
            let mut level: Vec<_> = packages.chain(leaves.clone()).collect();
            level.sort_unstable();
            levels.push(level);
        }
        let mut lengths = vec![0; counts.len()];
        let mut wanted = 2 * symbols.len().max(2) - 2;
        for level in levels.iter().rev() {
            let leaves_taken = level.iter().take(wanted).filter(|(_, is_leaf)| *is_leaf).count();
            symbols[..leaves_taken].iter().for_each(|symbol| lengths[*symbol] += 1);
            wanted = 2 * (wanted - leaves_taken);
        }
        Code::canonical(lengths)
    }

    pub fn canonical(lengths: Vec<u8>) -> Code {
        let mut bits = vec![0; lengths.len()];
        let mut next = 0u32;
        for length in 1..=15 {
            for symbol in (0..lengths.len()).filter(|symbol| lengths[*symbol] == length) {
                bits[symbol] = (next as u16).reverse_bits() >> (16 - length);
                next += 1;
            }
            next <<= 1;
        }
        Code { lengths, bits }
    }

    /// How many bits it takes to write each symbol that many times.
    pub fn cost(&self, counts: &[usize]) -> usize {
        self.lengths.iter().zip(counts).map(|(length, count)| usize::from(*length) * count).sum()
    }

    /// The lengths up to the last symbol that is used.
    pub fn used_lengths(&self) -> &[u8] {
        &self.lengths[..self.lengths.iter().rposition(|length| *length > 0).map_or(0, |last| last + 1)]
    }
}
