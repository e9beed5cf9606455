//! The derive macro for gradstack's `Tree` trait. Use it through the `gradstack` crate.

mod bounds;
mod layout;
mod nest;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DeriveInput, Member, parse_macro_input};

use layout::{Field, Role, Variant};

/// Makes a struct or an enum a tree, whose leaves are those of its fields, in order.
///
/// | Attribute of a field | Meaning |
/// |---|---|
/// | `#[tree(static)]` | Structure, not leaves. It must be `Clone + PartialEq + Debug + Send + Sync + 'static` |
/// | `#[tree(frozen)]` | Its leaves are mapped and traced, but their derivative is zeros |
///
/// On a struct, `#[tree(blocks = Name)]` declares `Name<X>`, which has the same fields with an `X` for each tensor. A
/// Hessian by the struct then has that type, and is read as `hessian.weight.bias`. Without it the outer tree is a `Vec`.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(&parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let variants = layout::variants(input)?;
    let generics = bounds::generics(input, &variants);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let name = &input.ident;
    let visit = variants.iter().map(visit);
    let rebuild = variants.iter().map(rebuild);
    let compare = variants.iter().map(compare);
    let edit = variants.iter().map(edit);
    let other_variant = (variants.len() > 1).then(|| quote!(_ => false,));
    let (blocks, nest) = nest::nest(input, &variants)?;
    Ok(quote! {
        #blocks

        #[automatically_derived]
        impl #parameters ::gradstack::Tree for #name #arguments #bounds {
            fn visit<'__tree>(&'__tree self, __visitor: &mut dyn ::gradstack::__derive::Visitor<'__tree>) {
                match self { #(#visit)* }
            }

            fn rebuild(
                &self,
                __leaf: &mut dyn ::core::ops::FnMut(&::gradstack::Tensor) -> ::gradstack::Tensor,
            ) -> Self {
                match self { #(#rebuild)* }
            }

            fn same_structure(&self, __other: &Self) -> bool {
                match (self, __other) { #(#compare)* #other_variant }
            }

            fn edit_values(&mut self, __edit: &mut dyn ::core::ops::FnMut(&mut dyn ::core::any::Any)) {
                match self { #(#edit)* }
            }
        }

        #[automatically_derived]
        impl #parameters ::gradstack::Nest for #name #arguments #bounds {
            #nest
        }
    })
}

/// `<Type as Trait>`, spanned so that a missing implementation is reported at the field.
fn as_trait(field: &Field) -> TokenStream {
    let (ty, bound) = (field.ty, field.bound());
    quote_spanned!(ty.span()=> <#ty as #bound>)
}

fn visit(variant: &Variant) -> TokenStream {
    let pattern = variant.pattern("this");
    let name = variant.name.iter();
    let count = variant.fields.len();
    let children = variant.fields.iter().map(visit_field);
    quote!(#pattern => {
        #(__visitor.structure(&::core::format_args!("the variant {}", #name));)*
        __visitor.container(#count);
        #(#children)*
    })
}

fn visit_field(field: &Field) -> TokenStream {
    let (index, value, tree) = (field.index, field.binding("this"), as_trait(field));
    let step = match &field.member {
        Member::Named(name) => {
            let name = syn::ext::IdentExt::unraw(name).to_string();
            quote!(Name(#name))
        }
        Member::Unnamed(_) => quote!(Position),
    };
    let contents = match field.role {
        Role::Tree => quote!(#tree::visit(#value, __visitor);),
        Role::Frozen => quote!(__visitor.freeze(); #tree::visit(#value, __visitor); __visitor.thaw();),
        Role::Static => quote!(__visitor.value(#value);),
    };
    quote! {
        __visitor.enter(#index, ::gradstack::__derive::Step::#step);
        #contents
        __visitor.leave();
    }
}

fn rebuild(variant: &Variant) -> TokenStream {
    let (pattern, path) = (variant.pattern("this"), &variant.path);
    let fields = variant.fields.iter().map(|field| {
        let (member, value, tree) = (&field.member, field.binding("this"), as_trait(field));
        match field.role {
            Role::Tree | Role::Frozen => quote!(#member: #tree::rebuild(#value, __leaf)),
            Role::Static => quote_spanned!(field.ty.span()=> #member: ::core::clone::Clone::clone(#value)),
        }
    });
    quote!(#pattern => #path { #(#fields),* },)
}

fn compare(variant: &Variant) -> TokenStream {
    let (this, other) = (variant.pattern("this"), variant.pattern("other"));
    let fields = variant.fields.iter().map(|field| {
        let (a, b, tree) = (field.binding("this"), field.binding("other"), as_trait(field));
        match field.role {
            Role::Tree | Role::Frozen => quote!(#tree::same_structure(#a, #b)),
            Role::Static => quote!(#tree::is_same(#a, #b)),
        }
    });
    quote!((#this, #other) => true #(&& #fields)*,)
}

fn edit(variant: &Variant) -> TokenStream {
    let pattern = variant.pattern("this");
    let fields = variant.fields.iter().map(|field| {
        let (value, tree) = (field.binding("this"), as_trait(field));
        match field.role {
            Role::Tree | Role::Frozen => quote!(#tree::edit_values(#value, __edit);),
            Role::Static => quote!(__edit(#value);),
        }
    });
    quote!(#pattern => { #(#fields)* })
}
