//! The `#[policy]` attribute. Use it through `retake-sdk`, which documents it.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

#[proc_macro_attribute]
pub fn policy(options: TokenStream, item: TokenStream) -> TokenStream {
    let export = match decider(item.clone()) {
        Some(decider) => {
            let arguments = [group(Delimiter::Parenthesis, decider), options];
            [
                code("::retake_sdk::__export!"),
                group(Delimiter::Brace, arguments.into_iter().collect()),
            ]
            .into_iter()
            .collect()
        }
        None => {
            code(r##"compile_error!("#[policy] goes on a function or on `impl Policy for`");"##)
        }
    };
    [item, export].into_iter().collect()
}

/// An expression for the function that decides: the item itself, or the `decide` of its type.
fn decider(item: TokenStream) -> Option<TokenStream> {
    let mut tokens = item.into_iter();
    let keyword = tokens.find(|token| matches!(token.to_string().as_str(), "fn" | "for"))?;
    if keyword.to_string() == "fn" {
        return tokens.next().map(TokenStream::from);
    }
    let is_body = |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let name = tokens.take_while(|token| !is_body(token)).collect();
    Some([code("::retake_sdk::__private::decide_by::<"), name, code(">")].into_iter().collect())
}

fn code(text: &str) -> TokenStream {
    text.parse().expect("the text is valid Rust")
}

fn group(delimiter: Delimiter, inner: TokenStream) -> TokenStream {
    TokenTree::from(Group::new(delimiter, inner)).into()
}
