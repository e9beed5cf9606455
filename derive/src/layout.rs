//! The variants and fields of the type, with their attributes read. A struct is one variant.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::{Attribute, Data, DeriveInput, Error, Fields, Member, Result, Type};

pub struct Variant<'a> {
    /// `Self` or `Self::Name`.
    pub path: TokenStream,
    /// `None` for a struct.
    pub name: Option<String>,
    pub fields: Vec<Field<'a>>,
}

pub struct Field<'a> {
    pub index: usize,
    pub member: Member,
    pub ty: &'a Type,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Tree,
    Frozen,
    Static,
}

impl Variant<'_> {
    /// Matches this variant, and gives each field its [`Field::binding`].
    pub fn pattern(&self, side: &str) -> TokenStream {
        let path = &self.path;
        let members = self.fields.iter().map(|field| &field.member);
        let bindings = self.fields.iter().map(|field| field.binding(side));
        quote!(#path { #(#members: #bindings),* })
    }
}

impl Field<'_> {
    pub fn binding(&self, side: &str) -> Ident {
        format_ident!("__{side}_{}", self.index)
    }

    /// The trait that the field's type must have.
    pub fn bound(&self) -> TokenStream {
        match self.role {
            Role::Tree | Role::Frozen => quote!(::gradstack::Tree),
            Role::Static => quote!(::gradstack::__derive::Static),
        }
    }
}

pub fn variants(input: &DeriveInput) -> Result<Vec<Variant<'_>>> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "a tree owns its tensors; clone them, which copies no data"));
    }
    match &input.data {
        Data::Struct(data) => Ok(vec![Variant { path: quote!(Self), name: None, fields: fields(&data.fields)? }]),
        Data::Enum(data) if !data.variants.is_empty() => data.variants.iter().map(variant).collect(),
        _ => Err(Error::new_spanned(&input.ident, "a tree must be a struct, or an enum that has a variant")),
    }
}

fn variant(variant: &syn::Variant) -> Result<Variant<'_>> {
    refuse_attributes(&variant.attrs)?;
    let name = &variant.ident;
    Ok(Variant { path: quote!(Self::#name), name: Some(name.to_string()), fields: fields(&variant.fields)? })
}

fn fields(fields: &Fields) -> Result<Vec<Field<'_>>> {
    let numbered = fields.iter().zip(fields.members()).enumerate();
    numbered
        .map(|(index, (field, member))| Ok(Field { index, member, ty: &field.ty, role: role(&field.attrs)? }))
        .collect()
}

fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("tree"))
}

fn refuse_attributes(attributes: &[Attribute]) -> Result<()> {
    let misplaced = ours(attributes).next();
    misplaced.map_or(Ok(()), |attribute| Err(Error::new_spanned(attribute, "`#[tree(..)]` goes on a field")))
}

fn role(attributes: &[Attribute]) -> Result<Role> {
    let mut role = Role::Tree;
    for attribute in ours(attributes) {
        attribute.parse_nested_meta(|meta| {
            role = match role {
                Role::Tree if meta.path.is_ident("static") => Role::Static,
                Role::Tree if meta.path.is_ident("frozen") => Role::Frozen,
                _ => return Err(meta.error("a field takes either `#[tree(static)]` or `#[tree(frozen)]`")),
            };
            Ok(())
        })?;
    }
    Ok(role)
}
