//! Keeps the library loaded after `dlclose`, so that a thread of its own never loses its code, and a handle from an
//! earlier load never names a later object.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
