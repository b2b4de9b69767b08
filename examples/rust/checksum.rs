#![no_std]

/// Adler-32.
///
/// # Safety
/// `data` must point to `length` bytes.
#[no_mangle]
pub unsafe extern "C" fn checksum(data: *const u8, length: usize) -> u32 {
    let bytes = core::slice::from_raw_parts(data, length);
    let (low, high) = bytes.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u32::from(byte)) % 65521;
        (low, (high + low) % 65521)
    });
    high << 16 | low
}
