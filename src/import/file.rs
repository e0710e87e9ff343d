//! Mapping a file, and recognizing the files that people mistake for a model.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use bytes::Bytes;

/// The contents of a file, which are read only as they are used.
pub(crate) fn map(path: &Path) -> io::Result<Bytes> {
    let kind = fs::metadata(path)?.file_type();
    if !kind.is_file() {
        return Err(io::Error::other(if kind.is_dir() { "it is a folder" } else { "it is not a regular file" }));
    }
    // SAFETY: the mapping is only read, and `ModelFile::open` documents that the file must not change meanwhile.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?) }?))
}

/// What a file that did not parse as a model is, and what to do about it.
pub(super) fn identify(bytes: &[u8]) -> Option<&'static str> {
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let head = &bytes[..bytes.len().min(512)];
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    Some(match bytes {
        [] => "empty (0 bytes): download or export it again",
        _ if is_lfs_pointer(text) => {
            "a Git LFS pointer, not the model that it points to: fetch that with `git lfs pull`"
        }
        _ if at(0, b"PK\x03\x04") => {
            "a zip archive, not an ONNX model: unpack it, or if it is a PyTorch checkpoint use `torch.onnx.export`"
        }
        [0x80, 2..=5, ..] if !at(8, b"{\"") => {
            "a Python pickle, such as a PyTorch checkpoint, not an ONNX model: export one with `torch.onnx.export`"
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "a safetensors file, which holds weights but no graph: export the model to ONNX"
        }
        [0x1f, 0x8b, ..] => "compressed with gzip: unpack it first",
        _ if at(257, b"ustar") => "a tar archive: unpack it first",
        _ if at(0, b"\x89HDF") => "an HDF5 file, such as a Keras model, not an ONNX model: convert it with tf2onnx",
        _ if at(0, b"GGUF") => "a GGUF file, not an ONNX model",
        _ if at(0, b"\x93NUMPY") => "a NumPy array, not an ONNX model",
        _ if at(4, b"ORTM") => "in ONNX Runtime's own format: use the original ONNX model that it was made from",
        _ if text.starts_with(b"<") => "a web page (HTML or XML), not an ONNX model: download the raw file instead",
        _ if head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) => "text, not an ONNX model",
        _ => return None,
    })
}

/// Whether this is the text that Git LFS leaves in the place of a file that it has not fetched.
pub(super) fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs")
}
