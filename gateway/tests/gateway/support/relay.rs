//! A TCP relay that fails at an exact byte, where netsim's link fails at a time.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

#[derive(Debug, Clone, Copy)]
pub struct Cut {
    pub way: Way,
    /// How many more bytes get through first.
    pub after: usize,
    /// Only the client learns of it. The gateway's side stays open and silent.
    pub is_half: bool,
}

#[derive(Default)]
pub struct Rules {
    /// Made one after another.
    pub cuts: VecDeque<Cut>,
    pub cuts_made: usize,
    /// Bytes that go this way wait.
    pub held: Vec<Way>,
    /// The client's bytes wait once the gateway has answered this many times.
    pub most_flights: Option<usize>,
    flights: usize,
    last_way: Option<Way>,
    half_open: Vec<TcpStream>,
    is_stopped: bool,
}

impl Rules {
    fn holds(&self, way: Way) -> bool {
        let is_out_of_flights = self.most_flights.is_some_and(|most| self.flights >= most);
        !self.is_stopped && (self.held.contains(&way) || way == Way::Up && is_out_of_flights)
    }
}

#[derive(Default)]
struct Shared {
    rules: Mutex<Rules>,
    changed: Condvar,
}

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::default(),
        };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !shared.rules.lock().is_stopped) {
                let Ok(gateway) = TcpStream::connect(upstream) else {
                    continue;
                };
                let ends = Arc::new([client, gateway]);
                for way in [Way::Up, Way::Down] {
                    let (shared, ends) = (shared.clone(), ends.clone());
                    thread::spawn(move || carry(&shared, &ends, way));
                }
            }
        });
        relay
    }

    pub fn rules<T>(&self, change: impl FnOnce(&mut Rules) -> T) -> T {
        let result = change(&mut self.shared.rules.lock());
        self.shared.changed.notify_all();
        result
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.rules(|rules| rules.is_stopped = true);
        let _ = TcpStream::connect(self.address);
    }
}

fn carry(shared: &Shared, [client, gateway]: &[TcpStream; 2], way: Way) {
    let (mut from, mut to) = match way {
        Way::Up => (client, gateway),
        Way::Down => (gateway, client),
    };
    to.set_nodelay(true).ok();
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let len = from.read(&mut buffer).unwrap_or(0);
        let mut rules = shared.rules.lock();
        shared
            .changed
            .wait_while(&mut rules, |rules| rules.holds(way));
        let is_same = |open: &TcpStream| open.local_addr().ok() == gateway.local_addr().ok();
        if rules.half_open.iter().any(is_same) {
            return;
        }
        if len == 0 {
            return drop(to.shutdown(Shutdown::Write));
        }
        if rules.last_way.replace(way) == Some(Way::Up) && way == Way::Down {
            rules.flights += 1;
        }
        if let Some(cut) = rules
            .cuts
            .pop_front_if(|cut| cut.way == way && cut.after < len)
        {
            rules.cuts_made += 1;
            rules
                .half_open
                .extend(gateway.try_clone().ok().filter(|_| cut.is_half));
            drop(rules);
            let _ = to.write_all(&buffer[..cut.after]);
            let _ = client.shutdown(Shutdown::Both);
            if !cut.is_half {
                let _ = gateway.shutdown(Shutdown::Both);
            }
            return;
        }
        if let Some(cut) = rules.cuts.front_mut().filter(|cut| cut.way == way) {
            cut.after -= len;
        }
        drop(rules);
        if to.write_all(&buffer[..len]).is_err() {
            return;
        }
    }
}
