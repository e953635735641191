//! netsim through real sockets and processes. Times are only ever checked for not being early.

mod link;
mod proxy;
mod support;
