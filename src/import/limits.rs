//! How much input an import takes. docs/import.md states each of these.

use super::value::Stop;

pub const FILE_MIB: u64 = 4;
/// For the JSON of a state or a plan.
pub const SHOW_MIB: u64 = 128;
pub const TOTAL_MIB: u64 = 256;
/// Of one value or one file. The YAML parser stops at the same depth.
pub const NESTING: u32 = 64;
pub const CHAINED_OPERATORS: usize = 128;
/// Of one value, where an element or 16 bytes of text weigh 1.
pub const WEIGHT: u64 = 1_000_000;
pub const TEXT_BYTES: usize = WEIGHT as usize * 16;
/// Of one `count` or `for_each`, and of all module calls together.
pub const INSTANCES: usize = 10_000;
pub const MODULE_DEPTH: usize = 32;
/// Of the types that concern capacity.
pub const RESOURCES: usize = 2_000;
/// Of a list that a policy is made from, such as a cluster's queues.
pub const ENTRIES: usize = 500;
/// Expressions that are waiting for another one.
pub const EVALUATION_DEPTH: usize = 2_000;
/// Holds [`EVALUATION_DEPTH`] several times over, in an unoptimized build too.
pub const STACK_BYTES: usize = 256 << 20;
const STEPS: u64 = 10_000_000;

/// The work done so far. Whatever allocates is counted, so this bounds memory too.
#[derive(Default)]
pub struct Work(u64);

impl Work {
    pub fn spend(&mut self, steps: u64) -> Result<(), Stop> {
        self.0 = self.0.saturating_add(steps);
        if self.0 > STEPS {
            return Err(Stop::Limit(format!(
                "evaluating the configuration takes over {STEPS} steps; \
                 import the output of `terraform show -json` instead"
            )));
        }
        Ok(())
    }
}

/// Called before text of this length is built.
pub fn text_fits(bytes: usize) -> Result<(), Stop> {
    if bytes > TEXT_BYTES { Err(too_large()) } else { Ok(()) }
}

pub fn too_large() -> Stop {
    Stop::Limit(format!("a value may hold {WEIGHT} elements or 16 MB of text at most"))
}

pub fn too_deep() -> Stop {
    Stop::Limit(format!("a value may nest {NESTING} levels deep at most"))
}
