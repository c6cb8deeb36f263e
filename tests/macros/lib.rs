//! The `#[system_test]` attribute. `macro_rules_attribute` cannot pass arguments to a macro, so
//! it would take a second attribute on every test that has needs.

use proc_macro::TokenStream;

/// Registers a function as the test `module::function`. The arguments are its needs, from
/// `tests/support/needs.rs`: for example `#[system_test(Root, Tool("tshark"))]`.
#[proc_macro_attribute]
pub fn system_test(needs: TokenStream, mut function: TokenStream) -> TokenStream {
    let words = function.clone().into_iter().map(|token| token.to_string());
    let name = words.skip_while(|word| word != "fn").nth(1).expect("a test must be a function");
    let registration = format!(
        "inventory::submit!(crate::support::Tests(|| {{
            use crate::support::needs::{{Need::*, *}};
            vec![crate::support::Test::new(module_path!(), {name:?}, &[{needs}], {name})]
        }}));"
    );
    function.extend(registration.parse::<TokenStream>().expect("the needs must be expressions"));
    function
}
