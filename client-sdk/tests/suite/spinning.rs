//! Threads that spin also work the socket. Small machines never do by default, so these insist.

use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use farwarp_testkit::PATIENCE;

use crate::support::*;

static GATEWAY: LazyLock<Gateway> = LazyLock::new(|| Gateway::with_config(SPIN));

pub fn spinning() -> ContextBuilder {
    builder_for(&GATEWAY).spin(true)
}

fn thread_name() -> Option<String> {
    thread::current().name().map(Into::into)
}

#[test]
fn threads_that_wait_together_each_get_their_own_answers() -> Result {
    let rig = Rig::with(spinning())?;
    let run = |key: u32| {
        let stream = rig.gpu.new_stream()?;
        let mut values = stream.alloc_zeros(LEN)?;
        for step in 1..=200 {
            rig.stir_on(&stream, &mut values, key, 1)?;
            stream.synchronize()?;
            assert_eq!(stream.clone_dtoh(&values)?, [stirred(0, key, step); LEN]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3].map(|key| scope.spawn(move || run(key)));
        (threads.into_iter()).try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn output_is_handled_on_the_sessions_thread_before_the_sync_returns() -> Result {
    let printed = Arc::new(Mutex::new(Vec::new()));
    let sink = printed.clone();
    let handler = move |text: &[u8]| sink.lock().unwrap().push((thread_name(), text.to_vec()));
    let rig = Rig::with(spinning().on_output(handler))?;
    let greet = rig.gpu.load_module(TALK.into())?.load_function("greet")?;
    for half in 0..100 {
        let mut args = rig.stream.launch_builder(&greet);
        args.arg(&(2 * half)).launch(ONE)?;
        rig.stream.synchronize()?;
        let line = format!("hello {} and {half}.0\n", 2 * half);
        assert_eq!(
            std::mem::take(&mut *printed.lock().unwrap()),
            [(Some("farwarp".into()), line.into_bytes())]
        );
    }
    Ok(())
}

#[test]
fn a_waker_is_called_on_the_sessions_thread() -> Result {
    struct Tell(mpsc::Sender<Option<String>>);
    impl Wake for Tell {
        fn wake(self: Arc<Self>) {
            self.0.send(thread_name()).unwrap();
        }
    }
    let (rig, (tell, woken_on)) = (Rig::with(spinning())?, mpsc::channel());
    let waker = Waker::from(Arc::new(Tell(tell)));
    let (mut values, mut wakes) = (rig.zeros()?, 0);
    while wakes < 100 {
        rig.stir(&mut values, 1)?;
        let mut read = pin!(rig.stream.clone_dtoh_async(&values)?);
        let state = read.as_mut().poll(&mut Context::from_waker(&waker));
        rig.value(&values)?;
        if state.is_pending() {
            assert_eq!(woken_on.recv_timeout(PATIENCE), Ok(Some("farwarp".into())));
            wakes += 1;
        }
    }
    Ok(())
}

#[test]
fn a_fault_ends_the_wait_and_the_session() -> Result {
    let rig = Rig::with(spinning())?;
    let store = rig.module.load_function("store")?;
    (0..50).try_for_each(|_| rig.assert_works())?;
    let mut args = rig.stream.launch_builder(&store);
    let (_, line) = (args.arg(&16u64).launch(ONE)?, line!());
    let error = fails(rig.stream.synchronize(), ErrorKind::Fault, &["store"]);
    assert_eq!(error.location().map(|at| at.line()), Some(line));
    fails(rig.gpu.close(), ErrorKind::Fault, &[]);
    Ok(())
}
