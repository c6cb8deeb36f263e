#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lbt_sensor::fuzz::control(input));
