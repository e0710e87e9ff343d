//! Tells the kinds of 32-bit Arm apart, which stable Rust has no `cfg` for.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cortex_m, cortex_m_main, cortex_m_dsp, armv7_linux)");
    let target = std::env::var("TARGET").unwrap_or_default();
    let settings: &[&str] = match target.split('-').next() {
        Some("thumbv6m" | "thumbv8m.base") => &["cortex_m"],
        Some("thumbv7m" | "thumbv8m.main") => &["cortex_m", "cortex_m_main"],
        Some("thumbv7em") => &["cortex_m", "cortex_m_main", "cortex_m_dsp"],
        Some("armv7" | "thumbv7neon") if target.contains("-linux-") && target.ends_with("hf") => &["armv7_linux"],
        _ => &[],
    };
    settings.iter().for_each(|setting| println!("cargo::rustc-cfg={setting}"));
}
