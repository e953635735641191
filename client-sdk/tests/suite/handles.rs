//! Waiting, polling and awaiting.

use std::time::Duration;

use farwarp::Pending;
use farwarp::driver::{CudaEvent, CudaView, CudaViewMut, PendingUpload, UploadSet};

use crate::support::*;

#[test]
fn every_handle_is_send_and_sync() {
    fn is_shareable<T: Send + Sync>() -> bool {
        size_of::<T>() > 0
    }
    assert!(is_shareable::<(
        (
            CudaContext,
            CudaStream,
            CudaEvent,
            CudaModule,
            CudaFunction,
            CudaGraph
        ),
        (
            CudaSlice<f32>,
            CudaView<f32>,
            CudaViewMut<f32>,
            UploadSet,
            PendingUpload
        ),
        (
            Pending<Vec<f32>>,
            DriverError,
            ContextBuilder,
            farwarp::pool::JobPool
        ),
        (
            farwarp::graph::GraphBuilder,
            farwarp::graph::Outputs,
            farwarp::graph::Input<f32>
        ),
        (farwarp::cublas::CudaBlas, farwarp::steering::Steering),
    )>());
}

#[test]
fn a_handle_can_be_polled_timed_out_or_dropped() -> Result {
    let rig = Rig::new()?;
    let (mut values, large) = (rig.zeros()?, rig.stream.alloc_zeros::<u8>(3 << 20)?);
    drop(rig.stream.clone_dtoh_async(&large)?);
    rig.stir_on(&rig.stream, &mut values, 1, SLOW)?;
    let mut polled = rig.stream.clone_dtoh_async(&values)?;
    eventually("the read is ready", || polled.is_ready());
    assert_eq!(polled.try_wait()?, Some(vec![stirred(0, 1, SLOW); LEN]));
    fails(polled.try_wait(), ErrorKind::InvalidValue, &["already"]);
    assert_eq!(rig.gpu.counters().round_trips(), 0);

    rig.stir_on(&rig.stream, &mut values, 1, 20 * SLOW)?;
    let mut timed = rig.stream.clone_dtoh_async(&values)?;
    let read = loop {
        if let Some(read) = timed.wait_timeout(Duration::from_micros(200))? {
            break read;
        }
    };
    assert_eq!(read[0], stirred(0, 1, 21 * SLOW));
    assert!(rig.gpu.counters().round_trips() <= 1);
    assert_eq!(
        rig.gpu.synchronize_async()?.wait_timeout(Duration::MAX)?,
        Some(())
    );
    Ok(())
}

#[test]
fn it_all_works_inside_an_async_runtime() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.block_on(async {
        let gpu = builder().connect_async()?.await?;
        let stream = gpu.default_stream();
        gpu.load_module(SCALE.into())?.wait_loaded_async().await?;
        let tasks = (0..50).map(|n| {
            let stream = stream.clone();
            tokio::spawn(async move {
                let buffer = stream.clone_htod(&[n; 1000])?;
                stream.record_event(None)?.synchronize_async()?.await?;
                stream.clone_dtoh_async(&buffer)?.await
            })
        });
        for (n, task) in tasks.collect::<Vec<_>>().into_iter().enumerate() {
            assert_eq!(task.await.unwrap()?, [n as i32; 1000]);
        }
        let (values, mut buffer) = ([4u8; 9], stream.alloc(9)?);
        let mut set = stream.upload_set();
        set.add(&values, &mut buffer)?;
        set.send_async()?.await?;
        assert!(gpu.mem_get_info_async()?.await?.0 > 0);

        // Blocking calls and the last drop do not panic here either.
        assert_eq!(stream.clone_dtoh(&buffer)?, values);
        Rig::new()?.assert_works()?;
        gpu.close_async().await
    })
}
