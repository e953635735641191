//! The last step of loading: what can be settled only once every function is known.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::builder::{Builder, Entry, place};
use crate::code::Body;
use crate::error::LoadError;
use crate::limits;
use crate::memory::Memory;
use crate::module::{Kernel, Module, SharedLayout};

/// Bounds the walk of the call graph, which is repeated for each kernel.
const MOST_STEPS: usize = 1 << 24;

pub(super) fn link(mut builder: Builder<'_>, memory: &mut Memory) -> Result<Module, LoadError> {
    for (&index, &(line, name)) in &builder.references {
        if builder.program.functions[index as usize].body == Body::Declared {
            let message =
                format!("the function `{name}` is not defined in the module, and not supported");
            return Err(LoadError::new(line, message));
        }
    }
    // Frames lie end to end, so each must keep the next one aligned.
    for function in &mut builder.program.functions {
        function.frame_bytes = function
            .frame_bytes
            .next_multiple_of(builder.frame_align as u32);
    }
    let mut steps = 0;
    let layout = |entry: &Entry<'_>| {
        shared_layout(&builder, entry.function, &mut steps)
            .map_err(|problem| LoadError::new(entry.line, format!("`{}` {problem}", entry.name)))
    };
    let layouts = builder
        .entries
        .iter()
        .map(layout)
        .collect::<Result<Vec<_>, _>>()?;

    if builder.data_bytes > 0 {
        memory
            .insert(builder.data_address, builder.data_bytes.into())
            .and_then(|()| {
                builder
                    .initial_data
                    .iter()
                    .try_for_each(|(at, bytes)| memory.write(*at, bytes))
            })
            .map_err(|error| LoadError::new(builder.line, error.to_string()))?;
    }

    let program = Arc::new(builder.program);
    let kernel = |(entry, shared): (Entry<'_>, SharedLayout)| {
        Arc::new(Kernel {
            name: entry.name.into(),
            program: Arc::clone(&program),
            function: entry.function as usize,
            entry: entry.entry,
            bounds: entry.bounds,
            shared,
        })
    };
    Ok(Module {
        kernels: builder
            .entries
            .into_iter()
            .zip(layouts)
            .map(kernel)
            .collect(),
        globals: builder.globals,
        data_address: builder.data_address,
    })
}

fn shared_layout(
    builder: &Builder<'_>,
    kernel: u32,
    steps: &mut usize,
) -> Result<SharedLayout, String> {
    let mut layout = SharedLayout::default();
    let mut dynamic_align = 16;
    for variable in reachable_shared(builder, kernel, steps).ok_or("has too large a call graph")? {
        let declared = &builder.shared[variable as usize];
        let Some(size) = declared.size else {
            dynamic_align = dynamic_align.max(declared.align as u32);
            continue;
        };
        let limit = limits::STATIC_SHARED_BYTES;
        let span = place(&mut layout.static_bytes, size, declared.align, limit)
            .ok_or_else(|| format!("declares more than {limit} bytes of shared memory"))?;
        layout.offsets.push((variable, span.offset));
    }
    layout.dynamic_offset = layout.static_bytes.next_multiple_of(dynamic_align);
    Ok(layout)
}

fn reachable_shared(
    builder: &Builder<'_>,
    kernel: u32,
    steps: &mut usize,
) -> Option<BTreeSet<u32>> {
    let (mut visited, mut variables) = (BTreeSet::new(), BTreeSet::new());
    let mut pending = vec![kernel];
    let mut may_call_any = false;
    while let Some(function) = pending.pop() {
        if visited.insert(function) {
            let uses = &builder.uses[function as usize];
            pending.extend(&uses.callees);
            if uses.calls_indirectly && !std::mem::replace(&mut may_call_any, true) {
                pending.extend(builder.references.keys());
            }
            variables.extend(&uses.shared);
            *steps += uses.shared.len();
        }
        *steps += 1;
        if *steps > MOST_STEPS {
            return None;
        }
    }
    Some(variables)
}
