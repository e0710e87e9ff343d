//! Turns programs into one block of position-independent machine code.
//!
//! Cranelift is the complete back end: entry points, control flow, outer loops, and tiles of up to 128 bits. Its
//! vectors end there, so on AVX2 and AVX-512 the tiles go to the wide emitter instead. Callees are placed before their
//! callers and every call is resolved on the spot, so the code needs no relocation.
//!
//! Cranelift has no back end for 32 bits. There all of the code is printed as C, for the user's compiler.

pub(crate) mod c;
mod cranelift;
mod link;
pub(crate) mod protection;
mod selector;
mod tile;
pub(crate) mod toolchain;
mod wide;

use std::collections::HashMap;

pub(crate) use c::{Printer, Source};
use cranelift::Backend;
pub(crate) use link::{Code, Routine};
pub(crate) use selector::{Export, Selector};
use tile::Tile;

use crate::program::{KernelId, Library};
use crate::target::{Emitter, Machine, Target};

/// A fault in code generation, which no input should be able to cause, or in running a C compiler.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct CodegenError(String);

type Result<T> = std::result::Result<T, CodegenError>;

/// Whether an entry point reports its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tracing {
    Off,
    On,
}

/// Generates the code of one level.
pub(crate) struct Generator<'a> {
    machine: &'a Machine,
    library: &'a Library,
    backend: Backend,
    pub code: Code,
    tiles: HashMap<Tile, Routine>,
    kernels: HashMap<KernelId, Routine>,
    dispatcher: Option<Routine>,
    /// The Cranelift IR so far, if it is wanted.
    pub clif: Option<String>,
}

impl<'a> Generator<'a> {
    /// Generates every kernel of `library`. `clif` is where to collect Cranelift's IR.
    pub fn new(target: &Target, machine: &'a Machine, library: &'a Library, clif: Option<String>) -> Result<Self> {
        let backend = Backend::new(target, machine)?;
        let code = Code::default();
        let mut this = Self {
            machine,
            library,
            backend,
            code,
            tiles: HashMap::new(),
            kernels: HashMap::new(),
            dispatcher: None,
            clif,
        };
        for (id, kernel) in library.used() {
            let routine = this.kernel(kernel)?;
            this.kernels.insert(id, routine);
        }
        Ok(this)
    }

    /// The routine for a tile of the kernel `owner`. Equal tiles are generated once.
    fn tile(&mut self, owner: &str, tile: Tile) -> Result<Routine> {
        if let Some(&routine) = self.tiles.get(&tile) {
            return Ok(routine);
        }
        let name = format!("{owner}_tile_{}", self.tiles.len());
        let routine = match self.machine.emitter {
            Emitter::Wide => {
                let encoded =
                    wide::emit(&tile, self.machine).map_err(|error| CodegenError(format!("{name}: {error}")))?;
                self.code.append(name, &encoded.constants, &encoded.code, 64, encoded.stack_size)
            }
            Emitter::Cranelift => self.narrow_tile(name, &tile)?,
            Emitter::C => unreachable!("all of its code is printed"),
        };
        self.tiles.insert(tile, routine);
        Ok(routine)
    }
}
