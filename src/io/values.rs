//! Static values as text, and back.

use std::any::Any;
use std::fmt::Debug;

use crate::ir::{DType, sort_by};
use crate::tree::Fixed;

/// In bytes. A longer description is cut off, and ends in a checksum of the whole.
const MAX_DESCRIPTION: usize = 200;

/// A text that is the same for equal parts, in any process.
pub(super) fn describe(part: Fixed) -> String {
    match part {
        Fixed::Form(form) => format!("{form:?}"),
        Fixed::Value(value) => match (value as &dyn Any).downcast_ref::<String>() {
            Some(string) => serde_json::Value::from(string.as_str()).to_string(),
            None => shortened(canonical(value)),
        },
    }
}

/// Sets `value` to what `describe` gave this text for, if its type is one that can be parsed.
pub(super) fn restore(value: &mut dyn Any, text: &str) {
    fn set<T: Any>(value: &mut dyn Any, parse: impl FnOnce() -> Option<T>) {
        if let Some(place) = value.downcast_mut()
            && let Some(parsed) = parse()
        {
            *place = parsed;
        }
    }
    macro_rules! parsed {
        ($($T:ty)*) => { $(set::<$T>(value, || text.parse().ok());)* };
    }
    parsed!(bool i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
    set::<String>(value, || serde_json::from_str(text).ok());
    let dtypes = DType::ALL;
    set(value, || dtypes.into_iter().find(|dtype| canonical(dtype) == text));
}

/// What `{:#?}` prints, which abbreviates no array, on one line and without what differs between processes:
/// the order of a hash map's entries, and the addresses of functions.
fn canonical(value: &dyn Debug) -> String {
    // The items of each bracket that is open, of which the last is unfinished.
    let mut open = vec![vec![String::new()]];
    let extend = |open: &mut Vec<Vec<String>>, text: &str| {
        open.last_mut().and_then(|items| items.last_mut()).expect("the outermost item stays").push_str(text);
    };
    for line in format!("{value:#?}").lines().map(str::trim) {
        if line.starts_with(['}', ']', ')']) && open.len() > 1 {
            let mut items = open.pop().unwrap_or_default();
            if line.starts_with('}') {
                sort_by(&mut items, Ord::cmp);
            }
            extend(&mut open, items.concat().trim_end_matches(", "));
        }
        extend(&mut open, &without_address(line));
        if line.ends_with(['{', '[', '(']) {
            open.push(vec![String::new()]);
        } else if line.ends_with(',') {
            extend(&mut open, " ");
            if let Some(items) = open.last_mut() {
                items.push(String::new());
            }
        }
    }
    open.concat().concat()
}

/// `{:#?}` pads an address with zeros to its full width.
fn without_address(line: &str) -> String {
    let is_address =
        |digits: &str| digits.len() == 2 * size_of::<usize>() && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    match line.trim_end_matches(',').rsplit_once("0x") {
        Some((before, digits)) if is_address(digits) => {
            format!("{before}an address{}", if line.ends_with(',') { "," } else { "" })
        }
        _ => line.into(),
    }
}

fn shortened(text: String) -> String {
    if text.len() <= MAX_DESCRIPTION {
        return text;
    }
    let start = &text[..text.floor_char_boundary(MAX_DESCRIPTION)];
    format!("{start}.. ({} bytes, checksum {:08x})", text.len(), crc32fast::hash(text.as_bytes()))
}
