//! CRC-32, as in zlib and PNG.

#[cfg(feature = "std")]
pub(crate) use crc32fast::hash as crc32;
#[cfg(not(feature = "std"))]
pub(crate) use small_crc32 as crc32;

/// Takes four bits at a time, so that its table costs firmware 64 bytes where crc32fast's costs 16 KB.
#[cfg(any(test, not(feature = "std")))]
pub(crate) fn small_crc32(bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0xedb8_8320;
    static TABLE: [u32; 16] = {
        let mut table = [0; 16];
        let mut nibble = 0;
        while nibble < 16 {
            let mut crc = nibble as u32;
            let mut bit = 0;
            while bit < 4 {
                crc = (crc >> 1) ^ ((crc & 1) * POLYNOMIAL);
                bit += 1;
            }
            table[nibble] = crc;
            nibble += 1;
        }
        table
    };
    let step = |crc: u32| (crc >> 4) ^ TABLE[crc as usize & 15];
    !bytes.iter().fold(!0, |crc, &byte| step(step(crc ^ u32::from(byte))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_implementations_are_crc32() {
        assert_eq!(small_crc32(b"123456789"), 0xcbf4_3926);
        let bytes: [u8; 700] = core::array::from_fn(|i| (i * i / 3) as u8);
        for length in 0..=bytes.len() {
            assert_eq!(small_crc32(&bytes[..length]), crc32(&bytes[..length]));
        }
    }
}
