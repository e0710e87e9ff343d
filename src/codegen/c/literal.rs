//! Names from a model, which may hold any character, as text in C.

use std::fmt;

/// Shows text as a C string literal that holds no trigraph, and that can also stand inside a comment.
pub(crate) struct Literal<'a>(pub &'a str);

impl fmt::Display for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        for byte in self.0.bytes() {
            match byte {
                b'"' | b'\\' | b'?' => write!(f, "\\{}", char::from(byte))?,
                b' '..=b'~' if byte != b'*' => write!(f, "{}", char::from(byte))?,
                _ => write!(f, "\\{byte:03o}")?,
            }
        }
        f.write_str("\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_cannot_end_a_comment_or_a_string() {
        assert_eq!(Literal("*/ \"é\\??/\n1").to_string(), r#""\052/ \"\303\251\\\?\?/\0121""#);
    }
}
