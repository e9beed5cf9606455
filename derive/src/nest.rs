//! The type that a derived tree has as the outer tree of a Jacobian.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{Data, DataStruct, DeriveInput, Error, Fields, Result};

use crate::layout::{Role, Variant};

/// The name in `#[tree(blocks = Name)]`.
fn blocks_name(input: &DeriveInput) -> Result<Option<Ident>> {
    let mut name = None;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("tree")) {
        attribute.parse_nested_meta(|meta| {
            if !meta.path.is_ident("blocks") {
                return Err(meta.error("a type takes `#[tree(blocks = Name)]`; `static` and `frozen` go on fields"));
            }
            name = Some(meta.value()?.parse()?);
            Ok(())
        })?;
    }
    Ok(name)
}

/// What is declared beside the type, and the items of its `Nest`.
pub fn nest(input: &DeriveInput, variants: &[Variant]) -> Result<(TokenStream, TokenStream)> {
    let (declaration, of, nest, flags) = match blocks_name(input)? {
        Some(name) => by_name(input, variants, &name)?,
        None => (
            quote!(),
            quote!(::std::vec::Vec<__X>),
            quote!(::gradstack::Tree::leaves(self).iter().map(__block).collect()),
            quote!(__flags.extend(::gradstack::Tree::leaves(self).iter().map(|_| true));),
        ),
    };
    let items = quote! {
        type Of<__X: ::gradstack::Tree> = #of;

        fn nest<__X: ::gradstack::Tree>(&self, __block: &mut dyn ::core::ops::FnMut(&::gradstack::Tensor) -> __X) -> #of {
            #nest
        }

        fn nested_leaves(&self, __flags: &mut ::std::vec::Vec<bool>) {
            #flags
        }
    };
    Ok((declaration, items))
}

/// Rust cannot put another type into a struct's fields, so this declares a second struct with the same ones.
fn by_name(
    input: &DeriveInput,
    variants: &[Variant],
    name: &Ident,
) -> Result<(TokenStream, TokenStream, TokenStream, TokenStream)> {
    let declared = match &input.data {
        Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) if input.generics.params.is_empty() => {
            &fields.named
        }
        _ => {
            return Err(Error::new(name.span(), "`blocks` needs a struct with named fields and no generic parameters"));
        }
    };
    let fields: Vec<_> = variants[0].fields.iter().filter(|field| field.role != Role::Static).collect();
    let members: Vec<_> = fields.iter().map(|field| &field.member).collect();
    let (types, visibilities) =
        (fields.iter().map(|field| field.ty), fields.iter().map(|field| &declared[field.index].vis));
    let (visibility, doc) =
        (&input.vis, format!("The fields of [`{}`], with an `X` in place of each tensor.", input.ident));
    let declaration = quote! {
        #[doc = #doc]
        #[derive(::gradstack::Tree)]
        #[allow(missing_docs)]
        #visibility struct #name<X: ::gradstack::Tree> {
            #(#visibilities #members: <#types as ::gradstack::Nest>::Of<X>,)*
        }
    };
    let nest = quote!(#name { #(#members: ::gradstack::Nest::nest(&self.#members, __block),)* });
    let flags = quote!(#(::gradstack::Nest::nested_leaves(&self.#members, __flags);)*);
    Ok((declaration, quote!(#name<__X>), nest, flags))
}
