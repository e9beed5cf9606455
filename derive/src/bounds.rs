//! The `where` clause of the implementations for a generic type.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{DeriveInput, Generics, parse_quote};

use crate::layout::Variant;

/// Bounds the type of each field that depends on a parameter, which suits associated types too.
/// A recursive field would make that circular, and relies on the bounds of the other fields.
pub fn generics(input: &DeriveInput, variants: &[Variant]) -> Generics {
    let parameters: Vec<&Ident> = input.generics.type_params().map(|parameter| &parameter.ident).collect();
    let mut generics = input.generics.clone();
    let predicates = &mut generics.make_where_clause().predicates;
    for parameter in &parameters {
        predicates.push(parse_quote!(#parameter: ::core::marker::Send + ::core::marker::Sync + 'static));
    }
    for field in variants.iter().flat_map(|variant| &variant.fields) {
        let (ty, bound) = (field.ty, field.bound());
        let names = identifiers(ty.to_token_stream());
        let is_generic = parameters.iter().any(|parameter| names.contains(parameter));
        let is_recursive = names.iter().any(|name| *name == input.ident || name == "Self");
        if is_generic && !is_recursive {
            predicates.push(parse_quote!(#ty: #bound));
        }
    }
    generics
}

fn identifiers(tokens: TokenStream) -> Vec<Ident> {
    let inside = |token| match token {
        TokenTree::Ident(name) => vec![name],
        TokenTree::Group(group) => identifiers(group.stream()),
        TokenTree::Punct(_) | TokenTree::Literal(_) => vec![],
    };
    tokens.into_iter().flat_map(inside).collect()
}
