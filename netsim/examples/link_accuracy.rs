//! Measures the link beside a direct connection, in about 30 seconds.
//!
//! `cargo run --release -p farwarp-netsim --example link_accuracy`
//!
//! Run it on a quiet machine. It fails if a figure misses its target.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use farwarp_netsim::link::{DEFAULT_WINDOW, LIFTED_WINDOW, Link, LinkConfig};

const MIB: f64 = (1 << 20) as f64;
const FAR: Duration = Duration::from_millis(70);

fn main() -> io::Result<ExitCode> {
    let all_met = delay()? & bandwidth()? & throughput()?;
    Ok(ExitCode::from(u8::from(!all_met)))
}

/// The error is a round trip less the set delay and less a direct round trip. Direct pings follow
/// a pause as long as the delay, so that they too start from sleeping threads.
fn delay() -> io::Result<bool> {
    println!("Delay, in µs");
    println!("     rtt   pings  early  direct  excess   error     p99  target");
    let echo = service(|socket| io::copy(&mut &socket, &mut &socket).map(drop))?;
    let mut all_met = true;
    for (micros, pings, target) in [
        (200, 3000, 150.0),
        (10_000, 150, 250.0),
        (70_000, 60, 250.0),
    ] {
        let rtt = Duration::from_micros(micros);
        let link = Link::start(LinkConfig::with_rtt(rtt), echo)?;
        let (delayed, direct) = (connect(link.local_addr())?, connect(echo)?);
        ping(&delayed)?;
        let (mut excesses, mut directs) = (Vec::new(), Vec::new());
        for _ in 0..pings {
            excesses.push(ping(&delayed)? - micros as f64);
            thread::sleep(rtt);
            directs.push(ping(&direct)?);
        }
        let early = excesses.iter().filter(|&&excess| excess < 0.0).count();
        let (direct, excess) = (percentile(&mut directs, 50), percentile(&mut excesses, 50));
        let (error, p99) = (excess - direct, percentile(&mut excesses, 99) - direct);
        print!(
            "{micros:8}{pings:8}{early:7}{direct:8.0}{excess:8.0}{error:8.0}{p99:8.0}{target:8}"
        );
        all_met &= verdict(early == 0 && error <= target);
    }
    Ok(all_met)
}

fn bandwidth() -> io::Result<bool> {
    println!("\nBandwidth at 70 ms with the window lifted, in Mbit/s; the target is within 2%");
    println!("     set   way  measured   error");
    let mut all_met = true;
    for (megabits, is_up) in [
        (10, true),
        (100, true),
        (100, false),
        (1000, false),
        (2500, true),
    ] {
        let rate = Some(megabits * 1_000_000);
        let config = LinkConfig {
            bandwidth_up: rate.filter(|_| is_up),
            bandwidth_down: rate.filter(|_| !is_up),
            window: LIFTED_WINDOW,
            ..LinkConfig::with_rtt(FAR)
        };
        let measured = stream(Some(config), is_up)? * 8e-6;
        let error = 100.0 * (measured / megabits as f64 - 1.0);
        let way = if is_up { "up" } else { "down" };
        print!("{megabits:8}{way:>6}{measured:10.2}{error:+7.2}%");
        all_met &= verdict(error.abs() <= 2.0);
    }
    Ok(all_met)
}

fn throughput() -> io::Result<bool> {
    println!("\nOne stream with no bandwidth limit, in MiB/s");
    println!("{:32}{:8.0}", "direct", stream(None, true)? / MIB);
    let mut all_met = true;
    for (name, rtt) in [("1 ms", Duration::from_millis(1)), ("70 ms", FAR)] {
        let config = LinkConfig {
            window: LIFTED_WINDOW,
            ..LinkConfig::with_rtt(rtt)
        };
        let rate = stream(Some(config), true)? / MIB;
        print!(
            "{:32}{rate:8.0}  at least 600",
            format!("{name}, window lifted")
        );
        all_met &= verdict(rate >= 600.0);
    }
    let rate = stream(Some(LinkConfig::with_rtt(FAR)), true)? / MIB;
    let expected = DEFAULT_WINDOW as f64 / MIB / FAR.as_secs_f64();
    print!(
        "{:32}{rate:8.1}  window / rtt = {expected:.1}",
        "70 ms, 4 MiB window"
    );
    Ok(all_met & verdict((rate / expected - 1.0).abs() <= 0.05))
}

/// Bytes per second that one saturated connection delivers, once it is flowing.
fn stream(config: Option<LinkConfig>, is_up: bool) -> io::Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let link = config
        .map(|config| Link::start(config, address))
        .transpose()?;
    let client = connect(link.as_ref().map_or(address, Link::local_addr))?;
    let server = listener.accept()?.0;
    let (mut sender, mut receiver) = if is_up {
        (client, server)
    } else {
        (server, client)
    };
    thread::spawn(move || {
        let chunk = vec![1; 1 << 20];
        while sender.write_all(&chunk).is_ok() {}
    });

    let mut buffer = vec![0; 1 << 20];
    receiver.read_exact(&mut buffer[..1])?;
    let start = Instant::now();
    let mut read_until = |mark: Duration| -> io::Result<(f64, Duration)> {
        let mut bytes = 0;
        while start.elapsed() < mark {
            bytes += receiver.read(&mut buffer)?;
        }
        Ok((bytes as f64, start.elapsed()))
    };
    // Both marks fall between bursts, so that a window-limited stream is timed over whole windows.
    let (_, from) = read_until(FAR * 5 / 2)?;
    let (bytes, to) = read_until(FAR * 5 / 2 + FAR * 18)?;
    Ok(bytes / (to - from).as_secs_f64())
}

fn service(handle: fn(TcpStream) -> io::Result<()>) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || socket.set_nodelay(true).and_then(|()| handle(socket)));
        }
    });
    Ok(address)
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// One echo's time in microseconds.
fn ping(mut socket: &TcpStream) -> io::Result<f64> {
    let mut message = [0; 64];
    let start = Instant::now();
    socket.write_all(&message)?;
    socket.read_exact(&mut message)?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) * percent / 100]
}

fn verdict(met: bool) -> bool {
    println!("  {}", if met { "met" } else { "MISSED" });
    met
}
