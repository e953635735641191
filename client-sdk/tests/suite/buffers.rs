//! Buffers, views, copies and kernel arguments.

use farwarp::driver::DeviceRepr;
use farwarp::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use farwarp_protocol::limits::{CHUNK_BYTES, HISTORY_RECORD_BYTES};

use crate::support::*;

/// Bytes whose period divides no chunk, so that a misplaced chunk shows.
pub fn noise(len: usize, seed: u32) -> Vec<u8> {
    let period: Vec<u8> = (0..65_521)
        .map(|i| (fold(fold(seed, i), 0) >> 13) as u8)
        .collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

#[test]
fn transfers_of_any_size_arrive_whole() -> Result {
    let stream = builder().connect()?.default_stream();
    let around = |size: usize| [size - 1, size, size + 1];
    let edges = [HISTORY_RECORD_BYTES, CHUNK_BYTES, 2 * CHUNK_BYTES].map(around);
    for len in [0, 1]
        .into_iter()
        .chain(edges.concat())
        .chain([300_000_000])
    {
        let data = noise(len, len as u32);
        let buffer = stream.clone_htod(&data)?;
        assert!(stream.clone_dtoh(&buffer)? == data, "{len} bytes");
        if len < 1 << 20 {
            let mut longer = vec![0xaa; len + 1];
            stream.memcpy_dtoh(&stream.clone_dtod(&buffer)?, &mut longer)?;
            assert!(longer[..len] == data && longer[len] == 0xaa, "{len} bytes");
        }
    }
    Ok(())
}

#[test]
fn views_reach_only_their_own_elements() -> Result {
    let stream = builder().connect()?.default_stream();
    let mut buffer = stream.clone_htod(&[0u16, 1, 2, 3, 4, 5, 6, 7])?;
    let (front, mut back) = buffer.split_at_mut(4);
    stream.memcpy_dtod(&front.slice(1..=2), &mut back.slice_mut(1..))?;
    stream.memcpy_htod(&[9], &mut buffer.slice_mut(7..))?;
    stream.memset_zeros(&mut buffer.slice_mut(1..2))?;
    stream.fill(&mut buffer.slice_mut(2..4), 0x0102)?;
    assert_eq!(
        stream.clone_dtoh(&buffer)?,
        [0, 0, 0x102, 0x102, 4, 1, 2, 9]
    );

    let view = buffer.as_view();
    let chunks = view.chunks_exact(3).map(|chunk| stream.clone_dtoh(&chunk));
    assert_eq!(
        chunks.collect::<Result<Vec<_>>>()?,
        [[0, 0, 0x102], [0x102, 4, 1]]
    );
    assert_eq!(view.chunks_exact(0).count(), 0);
    assert_eq!(
        stream.clone_dtoh(&view.slice(3..).transmute::<u8>(3).unwrap())?,
        [2, 1, 4]
    );
    assert!(view.transmute::<u64>(3).is_none() && view.transmute::<u64>(usize::MAX).is_none());
    assert!(view.try_slice(..9).is_none() && view.try_split_at(9).is_none());
    assert_eq!(Vec::try_from(buffer.clone())?.len(), 8);

    let bytes = stream.clone_htod(&[0u8, 1, 200, 0])?;
    let truths = stream.clone_dtoh(&bytes.transmute::<[bool; 2]>(2).unwrap())?;
    assert_eq!(
        truths
            .concat()
            .into_iter()
            .map(u8::from)
            .collect::<Vec<_>>(),
        [0, 1, 1, 0]
    );

    let mut pinned = stream.context().alloc_pinned::<u8>(4)?;
    stream.memcpy_dtoh(&bytes, &mut pinned)?;
    assert_eq!(pinned.as_slice()?, [0, 1, 200, 0]);
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Padded {
    small: u8,
    out: u64,
    middle: i16,
    large: f64,
}

// SAFETY: any bytes are valid for each field.
unsafe impl DeviceRepr for Padded {}

#[test]
fn kernels_take_structs_pointers_and_shared_memory() -> Result {
    let Rig { stream, module, .. } = Rig::new()?;
    let mut sum = stream.alloc_zeros::<f64>(1)?;
    let (out, guard) = sum.device_ptr_mut(&stream);
    let padded = Padded {
        small: 20,
        out,
        middle: -300,
        large: 4000.5,
    };
    let unpack = module.load_function("unpack")?;
    stream
        .launch_builder(&unpack)
        .arg(&1i8)
        .arg(&padded)
        .arg(&0.25f32)
        .launch(ONE)?;
    drop(guard);
    assert_eq!(stream.fork()?.clone_dtoh(&sum)?, [3721.75]);
    // Elements of 32 bytes and of 12 straddle no chunk and some chunks.
    assert_eq!(
        stream.clone_dtoh(&stream.clone_htod(&[padded; 3])?)?,
        [padded; 3]
    );
    let triples: Vec<[u32; 3]> = (0..50_000).map(|i| [i, i + 1, i + 2]).collect();
    assert!(stream.clone_dtoh(&stream.clone_htod(&triples)?)? == triples);

    let wide: [u32; 3000] = std::array::from_fn(|i| 1 + i as u32);
    let (pick, mut picked) = (module.load_function("pick")?, stream.alloc::<u32>(1)?);
    stream
        .launch_builder(&pick)
        .arg(&mut picked)
        .arg(&wide)
        .launch(ONE)?;
    assert_eq!(stream.clone_dtoh(&picked)?, [3001]);

    let reverse = module.load_function("reverse")?;
    reverse.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60_000)?;
    for len in [100, 15_000] {
        let mut values = stream.clone_htod(&(0..len).collect::<Vec<u32>>())?;
        let config = LaunchConfig {
            shared_mem_bytes: 4 * len,
            ..threads(64)
        };
        stream
            .launch_builder(&reverse)
            .arg(&mut values)
            .arg(&len)
            .launch(config)?;
        assert!(stream.clone_dtoh(&values)?.into_iter().eq((0..len).rev()));
    }
    Ok(())
}

#[test]
fn freed_memory_is_kept_for_reuse_until_it_is_trimmed() -> Result {
    let Rig { gpu, stream, .. } = Rig::new()?;
    let (free, total) = gpu.mem_get_info()?;
    assert!(free > 0 && free <= total && total <= gpu.total_mem()?);

    let first = address(&stream.alloc::<u8>(40 << 20)?);
    let small: Vec<_> = (1..100)
        .map(|len| stream.alloc::<u8>(len * 777).unwrap())
        .collect();
    assert!(small.iter().all(|buffer| address(buffer) % 256 == 0));
    assert_eq!(address(&stream.alloc::<u8>(39 << 20)?), first);
    drop(small);
    let counters = gpu.counters();
    assert!(counters.memory_in_use() == 0 && counters.memory_mapped() > 40 << 20);

    gpu.trim_memory()?;
    assert_eq!(gpu.counters().memory_mapped(), 0);
    assert_eq!(stream.clone_dtoh(&stream.alloc::<u8>(3)?)?, [0; 3]);
    stream.alloc_zeros::<u8>(5 << 20)?;
    eventually("the idle session gives it back", || {
        gpu.counters().memory_mapped() == 0
    });
    Ok(())
}
