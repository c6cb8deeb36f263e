//! Sequence numbers, widened to 64 bits so that nothing else has to know that they wrap.

/// Where widening starts: so far from both ends that no run of jumps reaches one.
pub const ORIGIN: u64 = 1 << 62;

/// The number nearest to `near` that ends in these 32 bits.
#[inline]
pub fn widen(sqn: u32, near: u64) -> u64 {
    near.wrapping_add_signed(i64::from(sqn.wrapping_sub(near as u32) as i32))
}
