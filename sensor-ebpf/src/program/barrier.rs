//! Keeps the optimiser from knowing more than the verifier can follow.

use core::arch::asm;

/// Hides a value's origin from the optimiser. Otherwise it drops a bounds check that it can
/// prove and the verifier cannot, or checks one register and then uses another.
#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Makes the code that follows read `value` from memory again. The verifier does not track a
/// map's contents, so it then checks that code once, and not once for each way to it.
#[inline(always)]
pub fn reload<T>(value: &mut T) -> &mut T {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", in(reg) &raw mut *value, options(nostack, preserves_flags)) };
    value
}

/// Stops the optimiser from inlining a global's initial value, which the loader replaces.
#[inline(always)]
pub fn opaque_global<T>(global: &'static T) -> &'static T {
    // SAFETY: the address is unchanged, and the value is frozen before the program runs.
    unsafe {
        let address = opaque(core::ptr::from_ref(global).expose_provenance());
        &*core::ptr::with_exposed_provenance(address)
    }
}
