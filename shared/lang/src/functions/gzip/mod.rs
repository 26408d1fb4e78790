//! gzip with the same bytes as the peers' `base64gzip`.
//!
//! DEFLATE leaves every choice to the compressor, and zlib chooses differently from Go. The result is often a
//! machine's user data, where one different byte replaces the machine. So the choices here are fixed by the recordings.

mod block;
mod huffman;
mod matcher;

use block::BitWriter;

pub(super) fn compress(data: &[u8]) -> Vec<u8> {
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    const EMPTY_FINAL_BLOCK: [u8; 5] = [1, 0, 0, 0xff, 0xff];
    let mut writer = BitWriter::after(HEADER.to_vec());
    matcher::for_each_block(data, |tokens, original| writer.smallest_block(tokens, original));
    // The peers flush before they close.
    writer.stored_block(&[]);
    let mut checksum = flate2::Crc::new();
    checksum.update(data);
    [&writer.bytes[..], &EMPTY_FINAL_BLOCK, &checksum.sum().to_le_bytes(), &checksum.amount().to_le_bytes()].concat()
}
